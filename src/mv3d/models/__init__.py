"""Networks: tensors in, tensors out, no files."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import torch

from mv3d.errors import UsageError
from mv3d.models.backbones import Backbone
from mv3d.models.base import Network
from mv3d.models.dgcnn import DGCNN, PointEncoder
from mv3d.models.mvcnn import MVCNN, MeanPool
from mv3d.models.pvrnet import LateFusion, PVRNet
from mv3d.models.view_gcn import ViewGCN
from mv3d.settings import PVRNetVariant, ViewGCNVariant, flag
from mv3d.settings.architecture import Architecture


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
    variants: tuple[str, ...] = ()
    has_fixed_cameras: bool = False


def _view_gcn(parts: Parts) -> Network:
    cameras = torch.tensor(parts.architecture.cameras)
    return ViewGCN(parts.views, parts.classes, cameras, variant=ViewGCNVariant(**parts.architecture.variant))


def _pvrnet(parts: Parts) -> Network:
    variant = PVRNetVariant(**parts.architecture.variant)
    if variant.fusion == "late":
        return LateFusion(parts.views, parts.points, parts.classes)
    return PVRNet(parts.views, parts.points, parts.classes, variant.largest_set)


MODELS = {
    "view-gcn": Model(("views",), _view_gcn, tuple(vars(ViewGCNVariant())), has_fixed_cameras=True),
    "pvrnet": Model(("views", "points"), _pvrnet, tuple(vars(PVRNetVariant()))),
    "mvcnn": Model(("views",), lambda parts: MVCNN(parts.views, parts.classes)),
    "mean-pool": Model(("views",), lambda parts: MeanPool(parts.views, parts.classes)),
    "dgcnn": Model(("points",), lambda parts: DGCNN(parts.points, parts.classes)),
}
_OWN = frozenset(MODELS)


def find_model(name: str, variant: Sequence[str] = ()) -> Model:
    if name not in MODELS:
        raise UsageError(
            f"There is no model called {name!r}. Choose from: {', '.join(MODELS)}. A model of your own needs "
            "mv3d.register_model in the same program."
        )
    if foreign := [setting for setting in variant if setting not in MODELS[name].variants]:
        raise UsageError(f"{flag(foreign[0])} is no setting of {name}. Leave it out.")
    return MODELS[name]


def build_network(name: str, parts: Parts) -> Network:
    network = find_model(name).build(parts)
    network.unit_embedding = parts.architecture.unit_embedding
    return network


def register_model(
    name: str, build: Callable[[Parts], Network], inputs: Sequence[str] = ("views",), has_fixed_cameras: bool = False
) -> None:
    """Let `train`, `evaluate`, `sweep` and `load` use a model of your own, which reads views, points or both.

    One that `has_fixed_cameras` is never scored on another rig.
    """
    if name in _OWN or not inputs or not set(inputs) <= {"views", "points"}:
        raise UsageError(f"A new model needs a name other than {', '.join(sorted(_OWN))}, and views or points to read.")
    MODELS[name] = Model(tuple(kind for kind in ("views", "points") if kind in inputs), build, (), has_fixed_cameras)
