"""Bringing one column up to date with a collection."""

import logging
import re
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import PurePosixPath

from mv3d.datasets.building.execution import Executor
from mv3d.datasets.building.plan import Tally, plan_shards, remove_leftovers
from mv3d.datasets.catalog import Catalog, canonical_path, open_catalog, read_catalog
from mv3d.datasets.collections import Collection
from mv3d.datasets.columns import Column, begin_column, default_name
from mv3d.datasets.following import check_same_files
from mv3d.datasets.image_names import Views
from mv3d.datasets.scanning import check_dataset_settings, update_catalog
from mv3d.errors import UsageError
from mv3d.preprocess.config import ColumnConfig
from mv3d.preprocess.preprocessor import Refusal
from mv3d.reports.wording import some
from mv3d.settings import (
    CatalogSettings,
    ColumnSettings,
)
from mv3d.storage.folder import Folder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ColumnResult:
    dataset: str
    column: str
    written: int
    skipped: int
    """Shapes whose samples were there already."""
    failed: int
    failures: list[Refusal]
    warnings: list[Refusal]
    """About shapes that were made: lost textures, stray fragments, nearly empty views."""
    passed_over: dict[str, int]


def dataset_folder(settings: CatalogSettings, collection: Collection) -> Folder:
    return Folder.at(settings.out or f"{collection.folder.name}-mv3d")


def fill_column(
    settings: ColumnSettings, collection: Collection, config: ColumnConfig, backend: str | None = None
) -> ColumnResult:
    dataset, share = dataset_folder(settings, collection), _parse_slice(settings.shard_slice or "0/1")
    name = settings.column or default_name(config)
    joins_meshes = collection.images and (old := read_catalog(dataset)) and old.content == "meshes"
    if (joins_meshes or settings.shard_slice) and (settings.labels or settings.prune):
        raise UsageError("This command leaves the catalog as it is. Give --labels and --prune to mv3d scan.")
    with ExitStack() as stack:
        executor = stack.enter_context(closing(Executor(collection, settings, config, backend, dataset / name)))
        if not (joins_meshes or settings.shard_slice):
            update_catalog(collection, dataset, settings, executor.identify, executor.poll)
        if not settings.shard_slice:
            stack.enter_context(dataset.lock("column-" + re.sub(r"\W", "-", name)))
        catalog = open_catalog(dataset)  # under the lock: the command that we waited for may have added shards
        check_dataset_settings(catalog, settings, dataset)
        if settings.shard_slice and not joins_meshes:
            check_same_files(catalog, dataset, collection)
        splits = ", ".join(f"{count:,} {split}" for split, count in catalog.splits.items())
        log.info("%s: %s, %d classes, %s", collection.folder.name, catalog.layout, len(catalog.classes), splits)
        images = _images_by_key(collection, catalog)
        column = begin_column(dataset, name, config | ({} if images else {"normalisation": catalog.normalisation}))
        shards = list(catalog.shards)[share]
        tallies, plans = plan_shards(column, catalog, shards, collection, images, settings.retry_failed)
        tallies += executor.build(catalog, column, plans) if plans else []
        remove_leftovers(column, set(shards), None if settings.shard_slice else catalog)
    return _result(column, tallies, collection)


def _result(column: Column, tallies: list[Tally], collection: Collection) -> ColumnResult:
    samples = [sample for tally in tallies for sample in tally.receipt.samples]
    failures = sorted(Refusal(failure.source, failure.cause) for tally in tallies for failure in tally.receipt.failures)
    warnings = sorted(Refusal(str(sample.source), clause) for sample in samples for clause in sample.warnings)
    if warnings:
        log.warning("%s", some([f"{warning.source}: {warning.cause}." for warning in warnings], "\n"))
    written = sum(tally.written for tally in tallies)
    counts = written, len(samples) - written, len(failures)
    return ColumnResult(str(column.dataset), column.name, *counts, failures, warnings, collection.passed_over)


def _parse_slice(text: str) -> slice:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise UsageError(f"--shard-slice is {text!r}. Give I/N with I from 0 to N-1, such as 0/8.")
    return slice(int(match[1]), None, int(match[2]))


def _images_by_key(collection: Collection, catalog: Catalog) -> dict[str, Views]:
    """A mesh takes the images that have its path or, where only one mesh and one set have it, its stem."""
    if not collection.images or catalog.content == "pictures":
        return {s.key: collection.images[s.source] for s in catalog.shapes if s.source in collection.images}
    paths = {shape.key: PurePosixPath(canonical_path(shape.source)).with_suffix("") for shape in catalog.shapes}
    sets = {PurePosixPath(canonical_path(source)): source for source in collection.images}
    meshes_called, sets_called = Counter(p.name for p in set(paths.values())), Counter(p.name for p in sets)
    by_stem = {p.name: source for p, source in sets.items() if meshes_called[p.name] == sets_called[p.name] == 1}
    matched = {key: source for key, path in paths.items() if (source := sets.get(path) or by_stem.get(path.name))}
    if not matched:
        raise UsageError(
            f"No images in {collection.folder} have the name of a mesh of the dataset. Choose another --out."
        )
    if others := sorted(collection.images.keys() - set(matched.values())):
        log.warning("%d sets of images match no mesh of the dataset, and are left out: %s.", len(others), some(others))
    return {key: collection.images[source] for key, source in matched.items()}
