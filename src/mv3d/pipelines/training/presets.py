"""Each model's stages under each preset."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

RESNET = "resnet18.tv_in1k"


@dataclass(frozen=True, kw_only=True)
class Stage:
    name: str
    model: str
    """The network that is trained. It takes over the extractors from the stages before it."""
    epochs: int
    batch_size: int
    """In shapes."""
    learning_rate: float
    optimizer: Literal["sgd", "adam", "adamw"] = "adamw"
    weight_decay: float = 0.05
    decay: Literal["cosine", "quarter-cosine"] | tuple[float, int] = "cosine"
    """How the rate falls after the warm-up: to zero, or by a factor every so many epochs."""
    warmup_epochs: float = 0.0
    extractor_rate: float = 1.0
    """The extractors' learning rate, as a share of the head's. Zero fixes them, their statistics included."""
    frozen_start: float = 0.0
    """The share of a pretrained backbone's weights, from its start, that is left as it is."""
    single_views: bool = False
    views_per_shape: int | None = None
    augment: bool = False
    mirror: bool = False
    label_smoothing: float = 0.0
    balance_classes: bool = False

    def rate_factor(self, epoch: float, step: float) -> float:
        """The share of `learning_rate` for the step that lasts from `epoch` to `epoch + step`."""
        warmup = min(self.warmup_epochs, self.epochs / 2)
        if epoch < warmup:
            return min(1.0, (epoch + step) / warmup)
        if isinstance(self.decay, tuple):
            return self.decay[0] ** (int(epoch) // self.decay[1])
        done = (epoch - warmup) / (self.epochs - warmup)
        return math.cos(done * math.pi / 2) ** (2 if self.decay == "cosine" else 1)


@dataclass(frozen=True, kw_only=True)
class Preset:
    stages: dict[str, list[Stage]]
    """By model."""
    backbone: str = RESNET
    image_size: int | None = None
    point_count: int | None = None
    """Sizes are upper limits; None takes what the column holds."""
    validate: bool = True
    """Without validation, all of train is used and each stage ends with its last epoch."""


def paper(model: str, views: int) -> Preset:
    def sgd(name: str, model: str, **settings: object) -> Stage:
        return Stage(name=name, model=model, optimizer="sgd", **{"batch_size": 20} | settings)  # type: ignore[arg-type]

    single = sgd(
        "single-views", "mvcnn", epochs=30, batch_size=max(2, 400 // views), learning_rate=1e-2, weight_decay=1e-2,
        decay=(0.5, 10), single_views=True,
    )  # fmt: skip
    gcn = sgd(
        "view-gcn", "view-gcn", epochs=15, batch_size=32 if views == 12 else max(2, 400 // views), learning_rate=1e-3,
        weight_decay=1e-2, decay="quarter-cosine", warmup_epochs=1,
    )  # fmt: skip
    mvcnn = sgd("mvcnn", "mvcnn", epochs=40, learning_rate=1e-3, weight_decay=1e-4, decay=(0.5, 5))
    dgcnn = Stage(
        name="dgcnn", model="dgcnn", epochs=250, batch_size=32, optimizer="adam", learning_rate=1e-3, weight_decay=0,
        decay=(0.7, 20), augment=True,
    )  # fmt: skip
    fusion = sgd("fusion", "pvrnet", epochs=10, learning_rate=1e-2, weight_decay=1e-5, decay=(0.3, 6), extractor_rate=0)
    whole = replace(fusion, name="pvrnet", epochs=90, learning_rate=9e-4, extractor_rate=1)
    return Preset(
        stages={"view-gcn": [single, gcn], "mvcnn": [mvcnn], "dgcnn": [dgcnn], "pvrnet": [mvcnn, dgcnn, fusion, whole]},
        backbone=RESNET if model == "view-gcn" else "alexnet",
        validate=False,
    )


def _modern(name: str, model: str, epochs: int, batch_size: int, learning_rate: float, **settings: object) -> Stage:
    """AdamW, a short warm-up, cosine decay, label smoothing, and the same weight for every class."""
    stage = Stage(
        name=name, model=model, epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, warmup_epochs=0.5,
        label_smoothing=0.1, balance_classes=True,
    )  # fmt: skip
    return replace(stage, **settings)  # type: ignore[arg-type]


def default(model: str, views: int) -> Preset:
    single = _modern(
        "single-views", "mvcnn", 10, max(2, 256 // views), 5e-4, single_views=True, augment=True, mirror=True
    )
    dgcnn = _modern("dgcnn", "dgcnn", 100, 32, 1e-3, augment=True)

    def head_then_all(name: str) -> list[Stage]:
        return [
            _modern("head", name, 5, 32, 5e-4, extractor_rate=0),
            _modern(name, name, 10, 20, 2e-4, extractor_rate=0.25, augment=True),
        ]

    return Preset(
        stages={name: [single, *head_then_all(name)] for name in ("view-gcn", "mvcnn")}
        | {"dgcnn": [dgcnn], "pvrnet": [single, dgcnn, *head_then_all("pvrnet")]}
    )


def quick(model: str, views: int) -> Preset:
    tune = _modern(
        "backbone", "mean-pool", 5, 16, 5e-4, views_per_shape=4, frozen_start=0.015, augment=True, mirror=True
    )
    dgcnn = _modern("dgcnn", "dgcnn", 5, 32, 2e-3, augment=True)
    heads = {name: _modern("head", name, 4, 32, 5e-4, extractor_rate=0) for name in ("view-gcn", "mvcnn", "pvrnet")}
    return Preset(
        stages={name: [tune, heads[name]] for name in ("view-gcn", "mvcnn")}
        | {"dgcnn": [dgcnn], "pvrnet": [tune, dgcnn, heads["pvrnet"]]},
        image_size=112,
        point_count=256,
    )


PRESETS: dict[str, Callable[[str, int], Preset]] = {"paper": paper, "default": default, "quick": quick}
"""From a model's name and the number of views in the rig."""
