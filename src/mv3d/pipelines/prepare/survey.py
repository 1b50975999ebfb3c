"""Which of a column's shards are finished, and what can be kept of the others."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mv3d.datasets.catalog import Catalog, Shape
from mv3d.datasets.collections import Collection, Views
from mv3d.datasets.columns import Column
from mv3d.datasets.folder import TEMPORARY
from mv3d.datasets.receipts import Failure, Sample, are_unchanged
from mv3d.pipelines.prepare.making import Task


class Tally(NamedTuple):
    written: int
    skipped: int
    failures: list[Failure]


@dataclass(frozen=True)
class ShardPlan:
    name: str
    shapes: list[Shape]
    class_ids: list[int | None]
    pictures: dict[str, Views]
    samples: dict[str, Sample] = field(default_factory=dict)
    """Samples of the present tar whose class and side files are still right."""
    failures: dict[str, Failure] = field(default_factory=dict)
    """Failures that still stand."""

    def is_settled(self, shape: Shape) -> bool:
        entry = self.samples.get(shape.key) or self.failures.get(shape.key)
        return entry is not None and (entry.file_size, entry.file_time) == shape.stamp

    def tasks(self) -> Iterator[Task]:
        for shape, class_id in zip(self.shapes, self.class_ids, strict=True):
            if not self.is_settled(shape):
                sample = self.samples.get(shape.key)
                yield Task(shape, class_id, sample.source_sha256 if sample else None, self.pictures.get(shape.key, {}))

    @property
    def task_count(self) -> int:
        return sum(not self.is_settled(shape) for shape in self.shapes)


def survey(
    column: Column, catalog: Catalog, shards: list[str], collection: Collection, pictures: dict[str, Views], retry: bool
) -> tuple[list[Tally], list[ShardPlan], str | None]:
    """The finished shards' tallies, plans for the others, and the backend that the column began with."""

    def holds(sample: Sample, shape: Shape | None) -> bool:
        if shape is None or sample.class_id != catalog.class_ids.get(shape.label):
            return False
        if not (shape.key in pictures if collection.pictures else shape.source in collection.shapes):
            return True  # its files are out of reach, so this sample is all that there is of it
        if collection.pictures and set(pictures[shape.key].values()) != set(sample.side_files):
            return False
        return are_unchanged(sample.side_files, collection.files)

    tallies, plans, begun_with = [], [], None
    for name, receipt in column.receipts(shards):
        shapes = {shape.key: shape for shape in catalog.shards[name]}
        plan = ShardPlan(
            name,
            list(shapes.values()),
            [catalog.class_ids.get(shape.label) for shape in shapes.values()],
            {key: pictures[key] for key in shapes if key in pictures},
        )
        if receipt:
            begun_with = begun_with or receipt.backend
            plan.samples.update((s.key, s) for s in receipt.samples if holds(s, shapes.get(s.key)))
            plan.failures.update((f.key, f) for f in receipt.failures if not (retry or f.retry))
            if not plan.task_count and receipt.agrees_with(plan.shapes, catalog.class_ids, column.fingerprint):
                tallies.append(Tally(0, len(receipt.samples), receipt.failures))
                continue
        plans.append(plan)
    return tallies, plans, begun_with


def sweep(column: Column, ours: set[str], catalog: Catalog | None) -> None:
    """Remove the drafts that killed writers left of our files, and shards whose shapes have all left the catalog."""
    for name in column.folder.children():
        shard = name.partition(".")[0]
        is_draft = name.endswith(TEMPORARY) and (catalog is not None or shard in ours)
        if is_draft or (catalog and re.fullmatch(r"[a-z]+-\d{6}\.(tar|json)", name) and shard not in catalog.shards):
            column.folder.remove(name)
