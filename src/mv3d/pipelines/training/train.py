"""train: all the stages of a model, from a dataset to a run folder."""

import logging
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mv3d.datasets.catalog import open_catalog
from mv3d.datasets.columns import Column, find_column, recipe_difference
from mv3d.datasets.folder import Folder
from mv3d.datasets.index import Entry
from mv3d.errors import Mv3dError, UsageError
from mv3d.geometry.cameras import camera_positions
from mv3d.models import MODELS, Architecture, Parts
from mv3d.pipelines.training.devices import choose_hardware
from mv3d.pipelines.training.feeds import CachedFeed, Feed
from mv3d.pipelines.training.loop import EpochMetrics, fit
from mv3d.pipelines.training.presets import PRESETS, Preset, Stage
from mv3d.pipelines.training.runs import Run, load_run, new_run, on_disk, save_run
from mv3d.pipelines.training.splits import training_shapes
from mv3d.settings import TrainSettings, flag

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
    run: str
    shapes_per_second: float
    """In the last stage, without its first epoch where it has more."""
    val_accuracy: float | None
    seconds: float


def train(settings: TrainSettings) -> TrainResult:
    """Train a model through all of its stages, and write its run folder."""
    start, dataset = time.perf_counter(), Folder.at(settings.data)
    out = Folder.at(settings.out or f"{dataset.name}-{settings.model}")
    catalog, hardware = open_catalog(dataset), choose_hardware(settings.device, settings.workers)
    columns = {kind: find_column(dataset, kind, getattr(settings, kind)) for kind in MODELS[settings.model].inputs}
    preset = PRESETS[settings.preset](settings.model, len(_camera_positions(columns) or [None]))
    training, validation = training_shapes(catalog, columns, preset.validate)
    listed = sum(shape.split == "train" and shape.label is not None for shape in catalog.shapes)
    if refused := listed - len(training) - len(validation) * ("val" not in catalog.splits):
        log.warning(
            "%d of %d training shapes were refused when the dataset was made. See mv3d inspect.", refused, listed
        )
    run = Run(
        model=settings.model,
        classes=list(catalog.classes),
        architecture=_architecture(settings, preset, columns, len(catalog.classes)),
        settings=asdict(settings) | {"start_from": [str(earlier) for earlier in settings.start_from]},
        stages=[],
        dataset=str(dataset),
        columns={kind: column.name for kind, column in columns.items()},
        recipes={kind: column.recipe for kind, column in columns.items()},
        validation_keys=[entry.key for entry in validation],
    )

    with on_disk(out) as folder, new_run(folder) as record:
        torch.manual_seed(settings.seed)
        parts, stages = _parts_and_stages(settings, preset, run)
        networks = {name: MODELS[name].build(parts) for name in dict.fromkeys(stage.model for stage in stages)}
        log.info(
            "%s on %s: %s shapes, %s to validate", run.model, hardware, f"{len(training):,}", f"{len(validation):,}"
        )
        for number, stage in enumerate(stages):
            network = networks[stage.model].to(hardware.device)
            if "views" in network.extractors:
                parts.views.freeze_start(stage.frozen_start if settings.pretrained else 0)
            feed = Feed(
                network, run.architecture, columns, training, hardware, min(stage.batch_size, len(training)), stage
            )
            kept, speed = _train_stage(stage, feed, validation, (settings.seed, number), Path(folder.location), record)
        architecture = replace(run.architecture, backbone=parts.views.architecture if "views" in columns else None)
        save_run(folder, replace(run, architecture=architecture, stages=[asdict(stage) for stage in stages]), network)
    return TrainResult(str(out), speed, kept.val_accuracy, time.perf_counter() - start)


def _train_stage(
    stage: Stage,
    feed: Feed,
    validation: list[Entry],
    seed: tuple[int, int],
    scratch: Path,
    record: Callable[[EpochMetrics], None],
) -> tuple[EpochMetrics, float]:
    """Returns the epoch that is kept, and the steady shapes a second."""
    speeds = []

    def report(metrics: EpochMetrics) -> None:
        speeds.append(metrics.shapes_per_second)
        record(metrics)

    def feed_of(entries: list[Entry]) -> Feed | CachedFeed:
        fresh = replace(feed, entries=entries)
        return fresh if stage.extractor_rate else CachedFeed(fresh, scratch)

    weights = (
        _class_weights(feed.entries, feed.architecture.classes).to(feed.hardware.device)
        if stage.balance_classes
        else None
    )
    try:
        feeds = feed_of(feed.entries), feed_of(validation) if validation else None
        kept = fit(feed.network, stage, *feeds, feed.hardware, weights, seed, report)
    except torch.OutOfMemoryError as error:
        raise Mv3dError(f"{stage.name} ran out of GPU memory. Give a --batch-size below {feed.batch_size}.") from error
    return kept, statistics.median(speeds[1:] or speeds)


def _camera_positions(columns: Mapping[str, Column]) -> list[list[float]] | None:
    if "views" not in columns:
        return None
    return camera_positions(np.array(columns["views"].recipe["cameras"]["world_to_camera"])).tolist()


def _architecture(settings: TrainSettings, preset: Preset, columns: Mapping[str, Column], classes: int) -> Architecture:
    def size(kind: str, stored_as: str, setting: str) -> int | None:
        if kind not in columns:
            return None
        stored, asked = columns[kind].recipe[stored_as], getattr(settings, setting)
        if kind == "points" and (asked or 0) > stored:
            raise UsageError(f"{flag(setting)} is {asked:,}, but {columns[kind].name} has {stored:,} points a cloud.")
        return asked or min(stored, getattr(preset, setting) or stored)

    return Architecture(
        classes=classes,
        backbone=(settings.backbone or preset.backbone) if "views" in columns else None,
        image_size=size("views", "size", "image_size"),
        cameras=_camera_positions(columns),
        point_count=size("points", "points", "point_count"),
    )


def _parts_and_stages(settings: TrainSettings, preset: Preset, run: Run) -> tuple[Parts, list[Stage]]:
    """The extractors, new or from earlier runs, and the stages that remain to be trained."""
    parts, taken = Parts(run.architecture, settings.pretrained), set()
    for location in settings.start_from:
        earlier, network = load_run(Folder.at(location))
        if problem := _why_not_reusable(earlier, run):
            raise UsageError(
                f"{location} cannot start this run: {problem}. Train it with this run's data and settings."
            )
        for kind, extractor in network.extractors.items():
            setattr(parts, kind, extractor)
            taken.add(kind)
    stages = preset.stages[run.model]
    stages = [stage for stage in stages if stage.model == run.model or not taken.issuperset(MODELS[stage.model].inputs)]
    return parts, [
        replace(stage, epochs=settings.epochs or stage.epochs, batch_size=settings.batch_size or stage.batch_size)
        for stage in stages
    ]


def _why_not_reusable(earlier: Run, run: Run) -> str | None:
    if earlier.classes != run.classes:
        return "it has other classes"
    if not set(run.validation_keys) <= set(earlier.validation_keys):
        return "it was trained on shapes that this run holds out for validation"
    for kind, recipe in earlier.recipes.items():
        if kind not in run.recipes:
            return f"{run.model} reads no {kind}"
        if difference := recipe_difference(recipe, run.recipes[kind]):
            return f"its {kind} were made with {difference}"
    for setting in ("image_size", "point_count"):
        have, want = getattr(earlier.architecture, setting), getattr(run.architecture, setting)
        if have not in (None, want):
            return f"it has {flag(setting)} {have}, not {want}"
    return None


def _class_weights(entries: list[Entry], classes: int) -> Tensor:
    counts = torch.bincount(torch.tensor([entry.label for entry in entries]), minlength=classes)
    return len(entries) / (counts.count_nonzero() * counts.clamp(min=1))
