"""Batches of uint8 views and float32 points, for one epoch."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from webdataset.filters import shuffle

from mv3d.datasets.columns import POINTS_MEMBER, Column, view_count, view_member
from mv3d.datasets.index import Entry
from mv3d.errors import Mv3dError
from mv3d.stream.plan import plan_epoch
from mv3d.stream.reading import read_samples

SHUFFLE_SHAPES = 1000
"""Each reader holds this many encoded shapes."""


class Batch(NamedTuple):
    inputs: dict[str, Tensor]
    """views: (B, V, 1 or 4, H, W) uint8; points: (B, N, 3) float32."""
    labels: Tensor


class _Row(NamedTuple):
    label: int
    views: list[bytes]
    points: bytes | None


@dataclass(frozen=True, eq=False)
class Epoch(IterableDataset[Batch | Exception]):
    columns: Mapping[str, Column]
    entries: list[Entry]
    batch_size: int
    """In shapes."""
    seed: tuple[int, ...] | None = None
    """Shuffles, for training. Without it, every shape comes once."""
    views_per_shape: int | None = None
    """Take only so many views of each shape: at random in training, and otherwise evenly spaced."""
    single_views: bool = False
    """Make each view a row of its own, so that a batch mixes the views of many shapes."""

    def __iter__(self) -> Iterator[Batch | Exception]:
        worker = get_worker_info()
        reader, readers = (worker.id, worker.num_workers) if worker else (0, 1)
        random = Random(str((self.seed, reader)))
        rows = self._rows(plan_epoch(self.entries, self.batch_size, readers, self.seed)[reader], random)
        rows_a_shape = self._view_count() if self.single_views else 1
        if self.seed is not None:
            rows = shuffle(SHUFFLE_SHAPES * rows_a_shape, initial=SHUFFLE_SHAPES * rows_a_shape, rng=random)(rows)
        try:
            while batch := list(islice(rows, self.batch_size * rows_a_shape)):
                yield _decode(batch)
        except (Mv3dError, OSError) as error:
            yield error  # raised here, it would reach the user wrapped in the worker's traceback

    def _rig_size(self) -> int:
        return view_count(self.columns["views"].recipe) if "views" in self.columns else 0

    def _view_count(self) -> int:
        return min(self._rig_size(), self.views_per_shape or self._rig_size())

    def _rows(self, run: list[Entry], random: Random) -> Iterator[_Row]:
        total, count = self._rig_size(), self._view_count()
        streams = [read_samples(column, run) for column in self.columns.values()]
        for entry, *samples in zip(run, *streams, strict=True):
            members: dict[str, Any] = {suffix: data for sample in samples for suffix, data in sample.items()}
            chosen = random.sample(range(total), count) if self.seed else [i * total // count for i in range(count)]
            views = [members[view_member(view)] for view in sorted(chosen)]
            for group in ([view] for view in views) if self.single_views else [views]:
                yield _Row(entry.label, group, members.get(POINTS_MEMBER))


def _decode(rows: list[_Row]) -> Batch:
    inputs = {}
    if rows[0].views:
        views = np.empty((len(rows), len(rows[0].views), *imagecodecs.png_decode(rows[0].views[0]).shape), np.uint8)
        for row, pictures in zip(rows, views, strict=True):
            for png, picture in zip(row.views, pictures, strict=True):
                imagecodecs.png_decode(png, out=picture)
        inputs["views"] = torch.from_numpy(views.reshape(*views.shape[:4], -1)).movedim(-1, 2)
    clouds = [np.load(io.BytesIO(row.points), allow_pickle=False) for row in rows if row.points]
    if clouds:
        inputs["points"] = torch.from_numpy(np.stack(clouds))
    return Batch(inputs, torch.tensor([row.label for row in rows]))


def batches(epoch: Epoch, device: torch.device, workers: int) -> Iterator[Batch]:
    """The epoch's batches, on `device`."""
    workers = min(workers, len(epoch.entries) // (2 * epoch.batch_size))
    loader = DataLoader(epoch, batch_size=None, num_workers=workers, pin_memory=device.type == "cuda")
    for batch in loader:
        if isinstance(batch, Exception):
            raise batch
        pinned = device.type == "cuda"
        inputs = {kind: tensor.to(device, non_blocking=pinned) for kind, tensor in batch.inputs.items()}
        yield Batch(inputs, batch.labels.to(device, non_blocking=pinned))
