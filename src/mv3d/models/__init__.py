"""Networks: tensors in, tensors out, no files."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch

from mv3d.models.backbones import Backbone
from mv3d.models.base import Network
from mv3d.models.dgcnn import DGCNN, PointEncoder
from mv3d.models.mvcnn import MVCNN, MeanPool
from mv3d.models.pvrnet import PVRNet
from mv3d.models.view_gcn import ViewGCN


@dataclass(frozen=True)
class Architecture:
    """With a model's name, all that is needed to build it again. What a model does not read is None."""

    classes: int
    backbone: str | None = None
    image_size: int | None = None
    cameras: list[list[float]] | None = None
    """(V, 3) positions."""
    point_count: int | None = None


class Parts:
    """Makes each extractor once, so that networks built from the same parts share its weights."""

    def __init__(self, architecture: Architecture, pretrained: bool = False) -> None:
        self.architecture, self.classes, self._pretrained = architecture, architecture.classes, pretrained

    @cached_property
    def views(self) -> Backbone:
        assert self.architecture.backbone and self.architecture.image_size
        return Backbone(self.architecture.backbone, self.architecture.image_size, self._pretrained)

    @cached_property
    def points(self) -> PointEncoder:
        return PointEncoder()


class Model(NamedTuple):
    inputs: tuple[str, ...]
    """The kinds of column that it reads."""
    build: Callable[[Parts], Network]


MODELS = {
    "view-gcn": Model(("views",), lambda p: ViewGCN(p.views, p.classes, torch.tensor(p.architecture.cameras))),
    "pvrnet": Model(("views", "points"), lambda p: PVRNet(p.views, p.points, p.classes)),
    "mvcnn": Model(("views",), lambda p: MVCNN(p.views, p.classes)),
    "mean-pool": Model(("views",), lambda p: MeanPool(p.views, p.classes)),
    "dgcnn": Model(("points",), lambda p: DGCNN(p.points, p.classes)),
}
