"""Where each shape's samples lie, learnt from receipts before any tar is read."""

from collections.abc import Mapping
from typing import NamedTuple

from mv3d.datasets.catalog import Catalog
from mv3d.datasets.columns import Column
from mv3d.datasets.receipts import Sample
from mv3d.errors import Mv3dError


class Entry(NamedTuple):
    key: str
    shard: str
    label: int
    samples: dict[str, Sample]
    """By kind of column."""


def index_split(
    catalog: Catalog, columns: Mapping[str, Column], split: str, class_ids: Mapping[str | None, int]
) -> list[Entry]:
    """The split's labelled shapes that every column holds, in the order of the tars. Columns must be finished."""
    shards = {name: shapes for name, shapes in catalog.shards.items() if shapes[0].split == split}
    samples: dict[str, dict[str, Sample]] = {kind: {} for kind in columns}
    for kind, column in columns.items():
        for name, receipt in column.receipts(shards):
            if receipt is None or not receipt.agrees_with(shards[name], catalog.class_ids, column.fingerprint):
                raise Mv3dError(
                    f"{column.folder / name}.tar is missing, cut short or behind the catalog. Finish the column with: "
                    f"{column.command}"
                )
            samples[kind].update((sample.key, sample) for sample in receipt.samples)
    entries = []
    for shape in (shape for shapes in shards.values() for shape in shapes):
        if shape.label is not None and all(shape.key in found for found in samples.values()):
            own = {kind: found[shape.key] for kind, found in samples.items()}
            if len({sample.source_sha256 for sample in own.values()}) > 1:
                raise Mv3dError(f"{shape.source} changed between rendering and sampling. Run both commands again.")
            entries.append(Entry(shape.key, shape.shard, class_ids[shape.label], own))
    return entries
