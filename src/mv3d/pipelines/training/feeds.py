"""What a network is fed: a stream's inputs or, where its encoders are fixed, their features, computed once."""

import hashlib
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from numpy.lib import format as npy
from torch import nn

from mv3d.datasets.catalog import digest
from mv3d.datasets.folder import Folder
from mv3d.datasets.index import content_digest
from mv3d.models.base import Network, Tensors
from mv3d.models.structure import structure
from mv3d.pipelines.training.devices import Hardware
from mv3d.reports.progress import progress
from mv3d.settings.architecture import Architecture
from mv3d.stream.loader import Batch, Stream, epochs
from mv3d.stream.plan import Seed, rank_share
from mv3d.stream.transforms import model_inputs


@dataclass(frozen=True)
class InputFeed:
    stream: Stream
    architecture: Architecture
    hardware: Hardware
    change: Callable[[Tensors], Tensors] = lambda inputs: inputs
    is_extracted: ClassVar = False

    def epochs(self, seeds: Sequence[Seed] = (None,)) -> Generator[Iterator[Batch]]:
        sizes = self.architecture.image_size, self.architecture.point_count
        for batches in epochs(replace(self.stream, seeds=seeds), self.hardware.device, self.hardware.workers):
            yield (batch._replace(inputs=self.change(model_inputs(batch.inputs, *sizes))) for batch in batches)


class FeatureFeed:
    """Features lie in files in `store`, named by all that decides them, so memory does not grow with the dataset.

    Each rank computes, keeps and trains on its own share of the shapes.
    """

    is_extracted: ClassVar = True

    def __init__(self, network: Network, inputs: InputFeed, store: Path) -> None:
        self.stream, self._device = inputs.stream, inputs.hardware.device
        self._share = rank_share(len(self.stream.entries), self.stream.rank, self.stream.ranks)
        self._labels = torch.tensor([entry.label for entry in self.stream.entries])
        self._features = {
            kind: _stored_features(kind, encoder.eval(), inputs, self._share, Folder.at(store))
            for kind, encoder in network.extractors.items()
            if self._share
        }

    def epochs(self, seeds: Sequence[Seed] = (None,)) -> Generator[Iterator[Batch]]:
        size = self.stream.batch_size
        for seed in seeds:
            order = np.arange(len(self._share))
            if seed:
                order = np.random.default_rng((*seed, self.stream.rank)).permutation(order)
            yield (self._batch(order[step * size :][:size]) for step in range(self.stream.steps(seed)))

    def _batch(self, own: np.ndarray) -> Batch:
        features = {kind: torch.from_numpy(values[own]) for kind, values in self._features.items()}
        rows = torch.from_numpy(own + self._share.start)
        return Batch(features, self._labels[rows], rows).to(self._device)


Feed = InputFeed | FeatureFeed


def weights_digest(module: nn.Module) -> str:
    checksum = hashlib.sha256()
    for value in module.state_dict().values():
        checksum.update(value.cpu().contiguous().numpy().data)
    return checksum.hexdigest()[:20]


def module_digest(module: nn.Module) -> str:
    """Of all that decides its output."""
    builders = [vars(layer).get("_built_by") for layer in module.modules()]
    return digest([weights_digest(module), structure(module), builders])


def _stored_features(kind: str, encoder: nn.Module, feed: InputFeed, share: range, store: Folder) -> np.ndarray:
    stream, hardware = feed.stream, feed.hardware
    size = feed.architecture.input_size(kind)
    source = content_digest(stream.entries[share.start : share.stop], [kind]), stream.columns[kind].fingerprint
    name = f"{kind}-{digest([module_digest(encoder), source, size, str(hardware.half), stream.rank])}.npy"
    if store.stamp(name) is None:
        own = replace(
            stream,
            columns={kind: stream.columns[kind]},
            entries=stream.entries[share.start : share.stop],
            batch_size=min(stream.batch_size, hardware.inference_batch),
            rank=0,
            ranks=1,
        )
        with store.draft(name) as file, progress(f"features of {kind}", len(share)) as advance:
            start = 0
            for batches in replace(feed, stream=own).epochs():
                for inputs, _, rows in batches:
                    with hardware.inference():
                        values = encoder(inputs[kind]).float().cpu().contiguous().numpy()
                    if not start:
                        shape = (len(share), *values.shape[1:])
                        npy.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
                        start = file.tell()
                    file.seek(start + int(rows[0]) * values[0].nbytes)
                    file.write(values.data)
                    advance(len(rows))
            store.commit(file, name)
    return np.load(Path(store.location, name), mmap_mode="r")
