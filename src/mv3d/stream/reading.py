"""Samples out of tars, through webdataset, in the order that a plan gives."""

import io
from collections.abc import Iterator
from typing import Any

from webdataset.tariterators import group_by_keys, tar_file_iterator

from mv3d.datasets.columns import Column
from mv3d.datasets.index import Entry, read_packed


def read_samples(column: Column, entries: list[Entry]) -> Iterator[dict[str, Any]]:
    """Each entry's members, by suffix, still encoded."""
    for packed in read_packed(column, entries):
        yield from group_by_keys(member | {"__url__": column.name} for member in tar_file_iterator(io.BytesIO(packed)))
