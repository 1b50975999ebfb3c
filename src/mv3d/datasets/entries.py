"""Where each shape's samples lie, learnt from receipts before any tar is read; and reading them, checked."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from zlib import crc32

from mv3d.datasets.catalog import Catalog
from mv3d.datasets.columns import Column
from mv3d.datasets.members import by_kind
from mv3d.datasets.receipts import Sample
from mv3d.datasets.shards import unpack
from mv3d.errors import Mv3dError
from mv3d.preprocess.config import is_imported
from mv3d.storage.records import digest

_BYTES_A_READ = 8 * 2**20
_BYTES_TO_SKIP = 2**19
"""Up to this, reading over unwanted samples is quicker than a new request."""


class Entry(NamedTuple):
    key: str
    shard: str
    label: int
    """-1 for an unlabelled shape."""
    samples: dict[str, Sample]
    """By kind of column."""


def index_shards(catalog: Catalog, columns: Mapping[str, Column], shards: list[str]) -> Iterator[list[Entry]]:
    """For each shard, the shapes that every column holds, in the order of the tars. Columns must be finished."""
    rendered = [kind for kind, column in columns.items() if not is_imported(column.config)]
    for name, *receipts in zip(shards, *(column.receipts(shards) for column in columns.values()), strict=True):
        samples = {}
        for (kind, column), (_, receipt) in zip(columns.items(), receipts, strict=True):
            if receipt is None or not receipt.agrees_with(
                catalog.shards[name], catalog.class_ids, column.config_digest
            ):
                raise Mv3dError(
                    f"{column.folder / name}.tar is missing, cut short or behind the catalog. Finish the column with: "
                    f"{column.command}"
                )
            samples[kind] = {sample.key: sample for sample in receipt.samples}
        entries = []
        for shape in catalog.shards[name]:
            if all(shape.key in found for found in samples.values()):
                by_column = {kind: found[shape.key] for kind, found in samples.items()}
                if len({by_column[kind].source_sha256 for kind in rendered}) > 1:
                    raise Mv3dError(f"{shape.source} changed between rendering and sampling. Run both commands again.")
                entries.append(Entry(shape.key, name, catalog.class_ids.get(shape.label, -1), by_column))
        yield entries


def index_split(catalog: Catalog, columns: Mapping[str, Column], *splits: str) -> list[Entry]:
    """The labelled shapes of the splits."""
    shards = [name for name, shapes in catalog.shards.items() if shapes[0].split in splits]
    return [entry for entries in index_shards(catalog, columns, shards) for entry in entries if entry.label >= 0]


def content_digest(entries: list[Entry], kinds: Iterable[str]) -> str:
    """Changes with the shapes, their labels, and their samples of these kinds."""
    content = [[(entry.key, entry.label, entry.samples[kind].crc32) for entry in entries] for kind in kinds]
    return digest(content)


def read_packed(column: Column, entries: list[Entry]) -> Iterator[memoryview]:
    """Each entry's tar members, checked against its receipt."""
    kind = column.kind
    for chunk in _chunks(entries, kind):
        name, samples = f"{chunk[0].shard}.tar", [entry.samples[kind] for entry in chunk]
        start = samples[0].offset
        data = memoryview(column.folder.read(name, start, _end(samples[-1]) - start))
        for sample in samples:
            packed = data[sample.offset - start :][: sample.length]
            if crc32(packed) != sample.crc32:
                raise Mv3dError(
                    f"{column.folder / name} is damaged, or was rebuilt while in use. Delete it, and make it again "
                    f"with: {column.command}"
                )
            yield packed


def _end(sample: Sample) -> int:
    return sample.offset + sample.length


def _chunks(entries: list[Entry], kind: str) -> Iterator[list[Entry]]:
    """Neighbours in one tar, few enough to fetch in one request."""
    chunk: list[Entry] = []
    for entry in entries:
        if chunk and not (
            entry.shard == chunk[0].shard
            and 0 <= entry.samples[kind].offset - _end(chunk[-1].samples[kind]) < _BYTES_TO_SKIP
            and entry.samples[kind].offset - chunk[0].samples[kind].offset < _BYTES_A_READ
        ):
            yield chunk
            chunk = []
        chunk.append(entry)
    if chunk:
        yield chunk


def read_encoded(column: Column, entries: list[Entry]) -> Iterator[list[bytes]]:
    """Each entry's members that hold its array."""
    return (by_kind(unpack(packed))[column.kind] for packed in read_packed(column, entries))
