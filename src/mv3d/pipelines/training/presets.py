"""Each preset's input sizes, and its stages for a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from mv3d.pipelines.training.stages import Stage


class Task(NamedTuple):
    model: str
    inputs: tuple[str, ...]
    views: int = 1
    """In the rig."""
    is_pretrained: bool = True
    is_transformer: bool = False


@dataclass(frozen=True)
class Preset:
    stages: Callable[[Task], list[Stage]]
    backbone: Callable[[str], str]
    """By model."""
    image_size: int | None = None
    point_count: int | None = None
    """Sizes are upper limits; None takes what the column holds."""
    validate: bool = True
    """Without validation, all of train is used and each stage ends with its last epoch."""
    unit_embedding: bool = True


def paper_stages(task: Task) -> list[Stage]:
    """A model of neither paper gets the schedule of the published one that reads the same inputs."""

    def sgd(name: str, model: str, batch_size: int = 20, **settings: Any) -> Stage:
        return Stage(name=name, model=model, optimizer="sgd", batch_size=batch_size, **settings)

    shapes = max(2, 400 // task.views)
    single = sgd(
        "single-views", "mvcnn", epochs=30, batch_size=shapes, learning_rate=1e-2, weight_decay=1e-2, decay=(0.5, 10),
        single_views=True,
    )  # fmt: skip
    gcn = sgd(
        task.model, task.model, epochs=15, batch_size=32 if task.views == 12 else shapes, learning_rate=1e-3,
        weight_decay=1e-2, decay="quarter-cosine", warmup_epochs=1,
    )  # fmt: skip
    mvcnn = sgd("mvcnn", "mvcnn", epochs=40, learning_rate=1e-3, weight_decay=1e-4, decay=(0.5, 5))
    dgcnn = Stage(
        name="dgcnn", model="dgcnn", epochs=250, batch_size=32, optimizer="adam", learning_rate=1e-3, weight_decay=0,
        decay=(0.7, 20), augment=True,
    )  # fmt: skip
    fusion = sgd(
        "fusion", task.model, epochs=10, learning_rate=1e-2, weight_decay=1e-5, decay=(0.3, 6), extractor_rate=0
    )
    if task.inputs == ("views",):
        return [mvcnn] if task.model == "mvcnn" else [single, gcn]
    if task.inputs == ("points",):
        return [replace(dgcnn, name=task.model, model=task.model)]
    return [mvcnn, dgcnn, fusion, replace(fusion, name=task.model, epochs=90, learning_rate=9e-4, extractor_rate=1)]


def tuned_stages(task: Task, backbone_epochs: int, point_epochs: int, head_epochs: int) -> list[Stage]:
    """Each extractor is trained alone, and then the model's head on their fixed features."""
    stage = partial(Stage, warmup_epochs=0.5, label_smoothing=0.1, balance_classes=True)
    # A pretrained transformer is spoilt by the rate that a convolutional network needs, and its start is best kept.
    rate, frozen = (1e-3, 0.0) if not task.is_pretrained else (1e-4, 0.67) if task.is_transformer else (3e-4, 0.0)
    extractors = {
        "views": stage(
            name="backbone", model="mean-pool", epochs=backbone_epochs, min_steps=30 * backbone_epochs, batch_size=16,
            learning_rate=1e-3, extractor_rate=rate / 1e-3, frozen_start=frozen, views_per_shape=4, turn=True,
            augment=not task.is_transformer,
        ),
        "points": stage(
            name="dgcnn", model="dgcnn", epochs=point_epochs, min_steps=30 * point_epochs, batch_size=32,
            learning_rate=2e-3, augment=True, turn=True,
        ),
    }  # fmt: skip
    head = stage(
        name="head", model=task.model, epochs=head_epochs, min_steps=30 * head_epochs, batch_size=32,
        learning_rate=2e-3 if task.model in ("mvcnn", "mean-pool") else 5e-4, extractor_rate=0,
        swapped_clouds=0.5 if len(task.inputs) > 1 else 0.0,
    )  # fmt: skip
    stages = [extractors[kind] for kind in task.inputs]
    return stages if task.model == "dgcnn" else [*stages, head]


PRESETS = {
    "paper": Preset(
        paper_stages,
        lambda model: "alexnet" if model in ("mvcnn", "pvrnet") else "resnet18.tv_in1k",
        validate=False,
        unit_embedding=False,
    ),
    "default": Preset(
        partial(tuned_stages, backbone_epochs=6, point_epochs=12, head_epochs=6),
        lambda model: "vit_small_patch14_dinov2.lvd142m",
        image_size=112,
        point_count=256,
    ),
    "quick": Preset(
        partial(tuned_stages, backbone_epochs=6, point_epochs=5, head_epochs=4),
        lambda model: "convnext_atto.d2_in1k",
        image_size=128,
        point_count=256,
    ),
}
