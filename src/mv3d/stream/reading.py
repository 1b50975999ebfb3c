"""Samples out of tars, through webdataset, in the order that a plan gives."""

import io
from collections.abc import Iterator
from typing import Any
from zlib import crc32

from webdataset.tariterators import group_by_keys, tar_file_iterator

from mv3d.datasets.columns import Column
from mv3d.errors import Mv3dError
from mv3d.stream.index import Entry

_BYTES_A_READ = 8 * 2**20


def read_samples(column: Column, entries: list[Entry]) -> Iterator[dict[str, Any]]:
    """Each entry's members, by suffix, still encoded. Each is checked against its receipt."""
    kind = column.recipe["kind"]
    for stretch in _stretches(entries, kind):
        name, samples = f"{stretch[0].shard}.tar", [entry.samples[kind] for entry in stretch]
        start = samples[0].offset
        data = memoryview(column.folder.read(name, start, samples[-1].offset + samples[-1].length - start))
        pieces = [data[sample.offset - start :][: sample.length] for sample in samples]
        if any(crc32(piece) != sample.crc32 for piece, sample in zip(pieces, samples, strict=True)):
            raise Mv3dError(
                f"{column.folder / name} is damaged, or was rebuilt while in use. Delete it, and make it again with: "
                f"{column.command}"
            )
        members = tar_file_iterator(io.BytesIO(b"".join(pieces)))
        yield from group_by_keys(member | {"__url__": name} for member in members)


def _stretches(entries: list[Entry], kind: str) -> Iterator[list[Entry]]:
    """Neighbours in one tar, few enough to fetch in one request."""
    stretch: list[Entry] = []
    for entry in entries:
        if stretch and not (
            entry.shard == stretch[0].shard
            and stretch[-1].samples[kind].offset < entry.samples[kind].offset
            and entry.samples[kind].offset - stretch[0].samples[kind].offset < _BYTES_A_READ
        ):
            yield stretch
            stretch = []
        stretch.append(entry)
    if stretch:
        yield stretch
