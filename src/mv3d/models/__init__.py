"""Networks: tensors in, tensors out, no files."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from mv3d.errors import UsageError
from mv3d.models.backbones import Backbone
from mv3d.models.base import Network
from mv3d.models.dgcnn import DGCNN, PointEncoder
from mv3d.models.mvcnn import MVCNN, MeanPool
from mv3d.models.pvrnet import LateFusion, PVRNet
from mv3d.models.seeding import seed_torch
from mv3d.models.view_gcn import ViewGCN
from mv3d.plugins import Registry
from mv3d.settings import PVRNetVariant, ViewGCNVariant, flag
from mv3d.settings.architecture import Architecture

BACKBONE_INPUT = "views"


class Parts:
    """Makes each encoder once, when it is first asked for, so that networks built from the same parts share it."""

    def __init__(self, architecture: Architecture, pretrained: bool = False, seed: int | None = None) -> None:
        self.architecture, self.classes = architecture, architecture.classes
        self.pretrained, self.seed = pretrained, seed
        self.encoders: dict[str, Any] = {}
        self.backbone: Backbone | None = None
        """Once it is made."""
        self._registered = dict(architecture.encoders)

    @property
    def views(self) -> Backbone:
        return self.encoder("views")

    @property
    def points(self) -> PointEncoder:
        return self.encoder("points")

    def encoder(self, kind: str) -> Any:
        if kind not in self.encoders:
            with torch.random.fork_rng([], enabled=self.seed is not None):
                self.reseed(kind)
                # Taken off the list first, so that a registered encoder can ask for the built-in one and wrap it.
                if name := self._registered.pop(kind, None):
                    self.encoders[kind] = _with_width(ENCODERS.find(name).build(self), name)
                else:
                    self.encoders[kind] = _BUILT_IN_ENCODERS[kind](self)
        return self.encoders[kind]

    def has(self, encoder: nn.Module) -> bool:
        return any(encoder is own for own in self.encoders.values())

    def reseed(self, name: str) -> None:
        if self.seed is not None:
            seed_torch(self.seed, name)


def _backbone(parts: Parts) -> Backbone:
    assert parts.architecture.backbone and parts.architecture.image_size
    parts.backbone = Backbone(parts.architecture.backbone, parts.architecture.image_size, parts.pretrained)
    return parts.backbone


def _with_width(encoder: nn.Module, name: str) -> nn.Module:
    if not isinstance(getattr(encoder, "width", None), int):
        raise UsageError(f"The encoder {name} has no `width`. Set that attribute to the length of its features.")
    return _named(encoder, name)


def _named(encoder: nn.Module, name: str) -> nn.Module:
    """Two builders can make equal layers that compute different things, so caches need to know who built them."""
    vars(encoder)["_built_by"] = name
    return encoder


_BUILT_IN_ENCODERS: dict[str, Callable[[Parts], nn.Module]] = {"views": _backbone, "points": lambda _: PointEncoder()}


class Encoder(NamedTuple):
    input: str
    build: Callable[[Parts], nn.Module]


ENCODERS = Registry[Encoder]("encoder", {})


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


MODELS = Registry[Model]("model", {
    "view-gcn": Model(("views",), _view_gcn, tuple(vars(ViewGCNVariant())), has_fixed_cameras=True),
    "pvrnet": Model(("views", "points"), _pvrnet, tuple(vars(PVRNetVariant()))),
    "mvcnn": Model(("views",), lambda parts: MVCNN(parts.views, parts.classes)),
    "mean-pool": Model(("views",), lambda parts: MeanPool(parts.views, parts.classes)),
    "dgcnn": Model(("points",), lambda parts: DGCNN(parts.points, parts.classes)),
})  # fmt: skip


def find_model(name: str, variant: Sequence[str] = ()) -> Model:
    model = MODELS.find(name)
    if foreign := [setting for setting in variant if setting not in model.variants]:
        raise UsageError(f"{flag(foreign[0])} is no setting of {name}. Leave it out.")
    return model


def build_network(name: str, parts: Parts) -> Network:
    model = find_model(name)
    parts.reseed(name)
    network = model.build(parts)
    if set(network.extractors) != set(model.inputs):
        raise UsageError(
            f"{name} is registered to read {' and '.join(model.inputs)}, but has encoders of "
            f"{' and '.join(network.extractors) or 'nothing'}. Give Network.__init__ one for each input, by its name."
        )
    for encoder in network.extractors.values():
        if not parts.has(encoder):
            _named(encoder, name)
    network.unit_embedding = parts.architecture.unit_embedding
    return network


def register_model(
    name: str, build: Callable[[Parts], Network], inputs: Sequence[str] = ("views",), has_fixed_cameras: bool = False
) -> None:
    """Let every command use a model of your own, which reads views, points or both.

    One that `has_fixed_cameras` is never scored on another rig.
    """
    MODELS.add(name, Model(_known_inputs(inputs, name), build, (), has_fixed_cameras))


def register_encoder(name: str, build: Callable[[Parts], nn.Module], input: str = "views") -> None:
    """Let `--encoder NAME` replace any model's encoder of this input. It needs a `width`: its features' length."""
    ENCODERS.add(name, Encoder(_known_inputs([input], name)[0], build))


def _known_inputs(inputs: Sequence[str], name: str) -> tuple[str, ...]:
    if not inputs or not set(inputs) <= set(_BUILT_IN_ENCODERS):
        raise UsageError(f"{name} cannot read {inputs!r}. Give a list of any of: {', '.join(_BUILT_IN_ENCODERS)}.")
    return tuple(kind for kind in _BUILT_IN_ENCODERS if kind in inputs)
