"""Which of a column's shards are finished, and what can be kept of the others."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mv3d.datasets.catalog import Catalog, Shape
from mv3d.datasets.collections import Collection
from mv3d.datasets.columns import Column
from mv3d.datasets.image_names import Views
from mv3d.datasets.receipts import Failure, Receipt, Sample, read_receipts
from mv3d.preprocess.preprocessor import ShapeFile
from mv3d.preprocess.sources import SideFiles, are_unchanged
from mv3d.storage.folder import TEMPORARY, Folder


class Tally(NamedTuple):
    written: int
    receipt: Receipt


@dataclass(frozen=True, kw_only=True)
class SampleTask(ShapeFile):
    shape: Shape
    class_id: int | None


@dataclass(frozen=True)
class ShardPlan:
    name: str
    folder: Folder
    shapes: list[Shape]
    class_ids: list[int | None]
    images: dict[str, Views]
    samples: dict[str, Sample] = field(default_factory=dict)
    """Stored samples whose side files are still right."""
    donors: dict[str, str] = field(default_factory=dict)
    """By key, the shard of each of those that lies in another tar, since the user has moved it to this split."""
    failures: dict[str, Failure] = field(default_factory=dict)
    """Failures that still stand."""

    def is_settled(self, shape: Shape) -> bool:
        entry = self.samples.get(shape.key) or self.failures.get(shape.key)
        return entry is not None and (entry.file_size, entry.file_time) == shape.stamp

    def tasks(self) -> Iterator[SampleTask]:
        for shape, class_id in zip(self.shapes, self.class_ids, strict=True):
            if not self.is_settled(shape):
                sample = self.samples.get(shape.key)
                known, images = sample and sample.source_sha256, self.images.get(shape.key, {})
                yield SampleTask(self.folder, shape.source, shape.stamp, known, images, shape=shape, class_id=class_id)

    @property
    def task_count(self) -> int:
        return sum(not self.is_settled(shape) for shape in self.shapes)


def plan_shards(
    column: Column, catalog: Catalog, shards: list[str], collection: Collection, images: dict[str, Views], retry: bool
) -> tuple[list[Tally], list[ShardPlan]]:
    """The finished shards' tallies, and plans for the others."""

    def holds(sample: Sample, shape: Shape) -> bool:
        if not (shape.key in images if collection.images else shape.source in collection.shapes):
            return True  # its files are out of reach, so this sample is all that there is of it
        if collection.images and set(images[shape.key].values()) != set(sample.side_files):
            return False
        return are_unchanged(sample.side_files, collection.files)

    def usable(samples: list[Sample], shapes: dict[str, Shape]) -> dict[str, Sample]:
        moved = (s._replace(side_files=_moved_along(s, shapes[s.key], collection)) for s in samples if s.key in shapes)
        return {sample.key: sample for sample in moved if holds(sample, shapes[sample.key])}

    tallies, plans = [], []
    unbegun: dict[str, tuple[Shape, ShardPlan]] = {}
    for name, receipt in column.receipts(shards):
        shapes = {shape.key: shape for shape in catalog.shards[name]}
        plan = ShardPlan(
            name,
            collection.folder,
            list(shapes.values()),
            [catalog.class_ids.get(shape.label) for shape in shapes.values()],
            {key: images[key] for key in shapes if key in images},
        )
        if receipt:
            plan.samples.update(usable(receipt.samples, shapes))
            standing = (f for f in receipt.failures if f.key in shapes and f.source == shapes[f.key].source)
            plan.failures.update((f.key, f) for f in standing if not (retry or f.retry))
            if not plan.task_count and receipt.agrees_with(plan.shapes, catalog.class_ids, column.config_digest):
                tallies.append(Tally(0, receipt))
                continue
        else:
            unbegun |= {key: (shape, plan) for key, shape in shapes.items()}
        plans.append(plan)
    homeless = {key: shape for key, (shape, _) in unbegun.items()}
    for name, receipt in read_receipts(column.folder) if unbegun and len(shards) == len(catalog.shards) else ():
        for key, sample in usable(receipt.samples, homeless).items():
            if name != homeless[key].shard and receipt.fingerprint == column.config_digest:
                unbegun[key][1].samples[key], unbegun[key][1].donors[key] = sample, name
    return tallies, sorted(plans, key=lambda plan: not plan.donors)  # while the donors still have their samples


def _moved_along(sample: Sample, shape: Shape, collection: Collection) -> SideFiles:
    """Where a mesh that has moved would now look for them."""
    old, new = posixpath.dirname(sample.source or shape.source), posixpath.dirname(shape.source)
    if old == new or collection.images:
        return sample.side_files
    return {
        posixpath.normpath(posixpath.join(new, posixpath.relpath(f"/{name}", f"/{old}"))): was
        for name, was in sample.side_files.items()
    }


def remove_leftovers(column: Column, ours: set[str], catalog: Catalog | None) -> None:
    """Remove the drafts that killed writers left of our files, and shards whose shapes have all left the catalog."""
    for name in column.folder.children():
        shard = name.partition(".")[0]
        is_draft = name.endswith(TEMPORARY) and (catalog is not None or shard in ours)
        if is_draft or (catalog and re.fullmatch(r"[a-z]+-\d{6}\.(tar|json)", name) and shard not in catalog.shards):
            column.folder.remove(name)
