"""What a stage's head is fed: features fresh from the extractors or, where those are fixed, computed once."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from mv3d.datasets.columns import Column
from mv3d.datasets.index import Entry
from mv3d.models import Architecture
from mv3d.models.base import Network
from mv3d.pipelines.training.devices import Hardware
from mv3d.pipelines.training.presets import Stage
from mv3d.reports.progress import progress
from mv3d.stream.loader import Batch, Epoch, batches
from mv3d.stream.transforms import augment, model_inputs

Seed = tuple[int, ...] | None
"""A seed gives a shuffled training epoch of whole batches; None gives every shape once, unchanged."""


@dataclass(frozen=True)
class Feed:
    network: Network
    architecture: Architecture
    columns: Mapping[str, Column]
    entries: list[Entry]
    hardware: Hardware
    batch_size: int
    stage: Stage | None = None

    def epoch(self, seed: Seed = None) -> Iterator[Batch]:
        stage = self.stage
        epoch = Epoch(
            {kind: self.columns[kind] for kind in self.network.extractors}, self.entries, self.batch_size, seed
        )
        if stage:
            epoch = replace(
                epoch, views_per_shape=stage.views_per_shape, single_views=stage.single_views and bool(seed)
            )
        for stored, labels in batches(epoch, self.hardware.device, self.hardware.workers):
            inputs = model_inputs(stored, self.architecture.image_size, self.architecture.point_count)
            if stage and stage.augment and seed:
                inputs = augment(inputs, stage.mirror)
            with self.hardware.autocast():
                features = self.network.extract(inputs)
            yield Batch(features, labels)


class CachedFeed:
    """Keeps the features in a nameless file in `scratch`, so that memory does not grow with the dataset."""

    @torch.no_grad()
    def __init__(self, feed: Feed, scratch: Path) -> None:
        self.entries, self.batch_size, self._device = feed.entries, feed.batch_size, feed.hardware.device
        self._features: dict[str, np.ndarray] = {}
        self._labels = np.empty(len(feed.entries), np.int64)
        feed.network.eval()
        done = 0
        with progress("features", len(feed.entries)) as advance:
            for features, labels in feed.epoch():
                rows = slice(done, done := done + len(labels))
                self._labels[rows] = labels.cpu().numpy()
                for kind, values in features.items():
                    if kind not in self._features:
                        with tempfile.TemporaryFile(dir=scratch) as file:
                            self._features[kind] = np.memmap(
                                file, np.float32, "w+", shape=(len(feed.entries), *values.shape[1:])
                            )
                    self._features[kind][rows] = values.float().cpu().numpy()
                advance(len(labels))

    def epoch(self, seed: Seed = None) -> Iterator[Batch]:
        order = np.arange(len(self._labels))
        if seed:
            order = np.random.default_rng(seed).permutation(order)[len(order) % self.batch_size :]
        for start in range(0, len(order), self.batch_size):
            rows = order[start : start + self.batch_size]
            features = {
                kind: torch.from_numpy(values[rows]).to(self._device) for kind, values in self._features.items()
            }
            yield Batch(features, torch.from_numpy(self._labels[rows]).to(self._device))
