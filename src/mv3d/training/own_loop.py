"""A DataLoader and a bare network, for a training loop of one's own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from mv3d.datasets.catalog import open_catalog
from mv3d.datasets.columns import chosen_names, find_columns
from mv3d.datasets.entries import index_split
from mv3d.errors import UsageError
from mv3d.geometry.rigs import rig_cameras
from mv3d.models import Parts, build_network, find_model
from mv3d.models.base import Network, Tensors
from mv3d.runs.distributed import rank_and_size
from mv3d.settings import Location
from mv3d.settings.architecture import Architecture
from mv3d.storage.folder import Folder
from mv3d.stream.loader import Stream, epochs
from mv3d.stream.transforms import model_inputs
from mv3d.training.request import encoders_by_kind


class ShapeLoader(DataLoader):
    """Yields (inputs, labels), with inputs as the networks take them. Each pass is a new epoch."""

    dataset: Stream

    def __init__(
        self, stream: Stream, classes: list[str], sizes: tuple[int | None, int | None], workers: int, distributed: bool
    ) -> None:
        super().__init__(stream, batch_size=None, num_workers=workers)
        self.classes = classes
        """Their names, by label."""
        self._sizes, self._is_distributed, self._epoch = sizes, distributed, 0
        vars(self.sampler)["set_epoch"] = self.set_epoch  # where Lightning and DDP loops look for it

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, counted from 0, as after resuming."""
        self._epoch = epoch

    def __len__(self) -> int:
        return self._rank_stream().steps(self.dataset.seeds[0])

    def __iter__(self) -> Iterator[tuple[Tensors, Tensor]]:  # type: ignore[override]
        seed, self._epoch = self.dataset.seeds[0], self._epoch + 1
        stream = replace(self._rank_stream(), seeds=[seed and (*seed, self._epoch)])
        for batch in chain.from_iterable(epochs(stream, torch.device("cpu"), self.num_workers)):
            yield model_inputs(batch.inputs, *self._sizes), batch.labels

    def _rank_stream(self) -> Stream:
        """Decided at each use, because a framework may start its processes after the loader is made."""
        (rank, ranks), stream = rank_and_size() if self._is_distributed else (0, 1), self.dataset
        if stream.seeds[0] and len(stream.entries) < ranks:
            raise UsageError(f"{len(stream.entries)} shapes are too few for {ranks} processes. Each needs one.")
        batch_size = min(stream.batch_size, max(1, len(stream.entries) // ranks))
        return replace(stream, rank=rank, ranks=ranks, batch_size=batch_size)


def data_loader(
    dataset: Location,
    split: str = "train",
    batch_size: int = 32,
    *,
    views: str | None = None,
    points: str | None = None,
    inputs: Sequence[str] = (),
    image_size: int | None = None,
    point_count: int | None = None,
    shuffle: bool | None = None,
    seed: int = 0,
    workers: int = 0,
    distributed: bool = True,
) -> ShapeLoader:
    """Over the named columns and kinds of `inputs`, or else over every kind. Only train is shuffled unless you say.

    Under DDP, each process gets its own shapes, `batch_size` at a time, unless `distributed` is False.
    """
    folder, names = Folder.at(dataset), chosen_names(views, points)
    catalog, columns = open_catalog(folder), find_columns(folder, names, [*names, *inputs])
    if not (entries := index_split(catalog, columns, split)):
        raise UsageError(f"{folder} has no labelled shapes in {split}. Its splits: {', '.join(catalog.splits)}.")
    is_shuffled = split == "train" if shuffle is None else shuffle
    stream = Stream(columns, entries, batch_size, [(seed,) if is_shuffled else None])
    return ShapeLoader(stream, list(catalog.classes), (image_size, point_count), workers, distributed)


def build_model(
    model: str,
    classes: int,
    *,
    backbone: str = "resnet18.tv_in1k",
    pretrained: bool = True,
    config: str = "dodecahedron",
    image_size: int = 224,
    encoder: Sequence[str] = (),
    **variant: Any,
) -> Network:
    """A bare nn.Module. `config` is view-GCN's rig, and `variant` takes train's settings for the model."""
    cameras = rig_cameras(config, image_size).positions.tolist()
    encoders = encoders_by_kind((encoder,) if isinstance(encoder, str) else tuple(encoder), model)
    architecture = Architecture(classes, backbone, image_size, cameras, variant=variant, encoders=encoders)
    find_model(model, list(variant))
    return build_network(model, Parts(architecture, pretrained))
