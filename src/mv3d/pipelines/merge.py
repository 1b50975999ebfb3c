"""merge: a dataset's columns, joined into single tars for other loaders."""

from dataclasses import dataclass

from mv3d.datasets.catalog import open_catalog
from mv3d.datasets.columns import chosen_names, find_columns
from mv3d.datasets.entries import index_shards, read_packed
from mv3d.datasets.shards import TAR_END, pack, unpack
from mv3d.reports.progress import progress
from mv3d.settings import MergeSettings
from mv3d.settings.keywords import with_keywords
from mv3d.storage.folder import Folder
from mv3d.storage.ownership import MERGED, claim_folder, is_draft, is_shard
from mv3d.storage.records import dump_json

_ABOUT = "merged.json"


@dataclass(frozen=True)
class MergeResult:
    folder: str
    columns: list[str]
    written: int
    left_out: int
    """Shapes that a column refused."""


@with_keywords(MergeSettings)
def merge(settings: MergeSettings) -> MergeResult:
    """Write a tar for each shard, with every member of the shapes that all the chosen columns hold."""
    dataset, out = Folder.at(settings.dataset), Folder.at(settings.out)
    catalog = open_catalog(dataset)
    columns = find_columns(dataset, chosen_names(settings.views, settings.points))
    claim_folder(out, MERGED)
    for _ in index_shards(catalog, columns, list(catalog.shards)):  # refuse before anything is replaced
        pass

    for name in out.children():
        if is_shard(name) or is_draft(name):
            out.remove(name)
    out.write(_ABOUT, dump_json({"classes": catalog.classes, "recipes": {c.name: c.config for c in columns.values()}}))
    written = 0
    with progress("merge", len(catalog.shapes)) as advance:
        for entries in filter(None, index_shards(catalog, columns, list(catalog.shards))):
            with out.draft(name := f"{entries[0].shard}.tar") as tar:
                for entry, *samples in zip(entries, *(read_packed(c, entries) for c in columns.values()), strict=True):
                    tar.write(
                        pack(entry.key, {suffix: data for sample in samples for suffix, data in unpack(sample).items()})
                    )
                tar.write(TAR_END)
                out.commit(tar, name)
            written += len(entries)
            advance(len(entries))
    return MergeResult(str(out), [column.name for column in columns.values()], written, len(catalog.shapes) - written)
