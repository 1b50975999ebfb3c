"""From settings to all that a run will do: its shapes, its networks and its stages."""

import json
import logging
import math
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from torch import nn

from mv3d.datasets.catalog import Catalog, open_catalog
from mv3d.datasets.columns import Column, find_column, is_imported, recipe_difference, view_positions
from mv3d.datasets.folder import Folder
from mv3d.datasets.index import content_digest
from mv3d.errors import UsageError
from mv3d.models import MODELS, Parts, build_network, find_model
from mv3d.models.base import Network
from mv3d.pipelines.training.devices import Hardware, choose_hardware
from mv3d.pipelines.training.loop import seed_torch
from mv3d.pipelines.training.presets import PRESETS, Task
from mv3d.pipelines.training.runs import Run, read_run
from mv3d.pipelines.training.splits import Division, divide
from mv3d.pipelines.training.stages import Stage
from mv3d.pipelines.training.weights import load_run
from mv3d.settings import PVRNetVariant, TrainSettings, ViewGCNVariant, flag
from mv3d.settings.architecture import Architecture

_FREE_ON_RESUMING = ("data", "out", "device", "workers", "accumulate", "compile")
_LEAST_FOR_A_PROCESS = 8
"""Shapes in a step. Batch statistics are each process's own."""
_FROZEN_EPOCHS = 3
"""How many times as long a head trains on features that were not tuned to its classes."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    run: Run
    columns: dict[str, Column]
    shapes: Division
    catalog: Catalog
    stages: list[Stage]
    networks: dict[str, Network]
    """By model. They share their extractors."""

    def data_digest(self, kinds: Collection[str]) -> list[str]:
        own = [content_digest(entries, kinds) for entries in (self.shapes.training, self.shapes.validation)]
        return [*own, *self.run.classes]

    @property
    def identity(self) -> dict[str, Any]:
        """What must be the same for a checkpoint to be resumed, as JSON."""
        schedule = [[stage.name, stage.epochs] for stage in self.stages]
        return _deciding(self.run.settings) | {"data": self.data_digest(self.columns), "stages": schedule}


def _deciding(settings: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps({flag(name): own for name, own in settings.items() if name not in _FREE_ON_RESUMING}))


def refuse_another(out: Folder, found: dict[str, Any], wanted: dict[str, Any]) -> None:
    for name, value in wanted.items():
        if found.get(name) != value:
            change = f"{name} {found.get(name)}, not {value}" if name.startswith("--") else f"other {name}"
            raise UsageError(f"{out} holds a run with {change}. Choose another --out, or delete it.")


def check_unchanged(settings: TrainSettings) -> None:
    """That the finished run in `out` is the one that these settings would train."""
    run = read_run(out := Folder.at(str(settings.out)))
    _, columns, shapes = _data(settings)
    found, wanted = _deciding(run.settings), _deciding(asdict(settings))
    refuse_another(out, found | {"data": run.trained_on}, wanted | {"data": content_digest(shapes.training, columns)})


def check_same_recipe(settings: TrainSettings) -> None:
    """That the preset still means what it meant when the finished run in `out` was trained. This builds the model."""

    def recipe(run: Run) -> str:
        return json.dumps([[asdict(Stage(**stage)) for stage in run.stages], run.architecture.unit_embedding])

    out = Folder.at(str(settings.out))
    if recipe(read_run(out)) != recipe(make_plan(settings, choose_hardware("cpu")).run):
        raise UsageError(
            f"{out} holds a run with another release's {settings.preset} recipe, so new runs could not share a table "
            "with it. Choose another --out, or delete it."
        )


def _data(settings: TrainSettings) -> tuple[Catalog, dict[str, Column], Division]:
    dataset = Folder.at(settings.data)
    catalog = open_catalog(dataset)
    columns = {kind: find_column(dataset, kind, getattr(settings, kind)) for kind in find_model(settings.model).inputs}
    return catalog, columns, divide(catalog, columns, PRESETS[settings.preset].validate, settings)


def variant_of(settings: TrainSettings) -> dict[str, Any]:
    published = vars(ViewGCNVariant()) | vars(PVRNetVariant())
    return {name: getattr(settings, name) for name, value in published.items() if getattr(settings, name) != value}


def make_plan(settings: TrainSettings, hardware: Hardware) -> Plan:
    model, (catalog, columns, shapes) = find_model(settings.model), _data(settings)
    if shapes.refused:
        log.warning("%d training shapes were refused when the dataset was made. See mv3d inspect.", shapes.refused)
    receipt = next(columns["views"].receipts([shapes.training[0].shard]))[1] if "views" in columns else None
    run = Run(
        model=settings.model,
        classes=list(catalog.classes),
        architecture=_architecture(settings, columns, len(catalog.classes)),
        settings=asdict(settings),
        stages=[],
        dataset=str(Folder.at(settings.data)),
        columns={kind: column.name for kind, column in columns.items()},
        recipes={kind: column.recipe for kind, column in columns.items()},
        validation_keys=[entry.key for entry in shapes.validation],
        fold_keys=[entry.key for entry in shapes.fold],
        backend=receipt.backend if receipt else None,
        hardware=str(hardware),
        trained_on=content_digest(shapes.training, columns),
    )
    parts, (taken, losses) = Parts(run.architecture, settings.pretrained), _earlier_extractors(settings, run)
    run = replace(run, extractor_losses=losses)
    for kind in model.inputs:
        seed_torch(settings.seed, kind)
        setattr(parts, kind, taken[kind] if kind in taken else getattr(parts, kind))
    task = Task(run.model, model.inputs)
    if run.architecture.cameras:
        views, backbone = len(run.architecture.cameras), parts.views
        task = Task(run.model, model.inputs, views, settings.pretrained, backbone.is_transformer)
        run = replace(run, architecture=replace(run.architecture, backbone=backbone.architecture))
    stages = _needed(PRESETS[settings.preset].stages(task), settings, set(taken))
    stages = [_sized(stage, settings, len(shapes.training), hardware.team.size) for stage in stages]
    are_photos, is_posed = "views" in columns and is_imported(columns["views"].recipe), catalog.rotate != "none"
    stages = [
        replace(s, augment=True) if s.extractor_rate and (are_photos or (is_posed and s.turn)) else s for s in stages
    ]
    networks = {}
    for name in dict.fromkeys(stage.model for stage in stages):
        seed_torch(settings.seed, name)
        networks[name] = build_network(name, parts)
    return Plan(replace(run, stages=[asdict(s) for s in stages]), columns, shapes, catalog, stages, networks)


def _architecture(settings: TrainSettings, columns: Mapping[str, Column], classes: int) -> Architecture:
    preset = PRESETS[settings.preset]

    def size(kind: str, stored_as: str, setting: str) -> int | None:
        if kind not in columns:
            return None
        stored, asked = columns[kind].recipe[stored_as], getattr(settings, setting)
        if kind == "points" and (asked or 0) > stored:
            raise UsageError(f"{flag(setting)} is {asked:,}, but {columns[kind].name} has {stored:,} points a cloud.")
        return asked or min(stored, getattr(preset, setting) or stored)

    views = columns.get("views")
    return Architecture(
        classes=classes,
        backbone=(settings.backbone or preset.backbone(settings.model)) if views else None,
        image_size=size("views", "size", "image_size"),
        cameras=view_positions(views.recipe).tolist() if views else None,
        point_count=size("points", "points", "point_count"),
        variant=variant_of(settings),
        unit_embedding=preset.unit_embedding,
    )


def _needed(stages: list[Stage], settings: TrainSettings, taken: set[str]) -> list[Stage]:
    """Without the stages that train what is given or frozen."""
    fixed = taken | {"views"} if settings.freeze else taken
    own = [stage for stage in stages if stage.model == settings.model and stage.name != "backbone"]
    earlier = [stage for stage in stages if stage not in own and not fixed.issuperset(MODELS[stage.model].inputs)]
    if not settings.freeze:
        return earlier + own
    if not earlier and not fixed.issuperset(MODELS[settings.model].inputs):
        raise UsageError(f"{settings.model} has no pretrained weights to freeze. Give --start-from a run.")
    head, longer = own[0], _FROZEN_EPOCHS if settings.preset != "paper" else 1
    return [*earlier, replace(head, extractor_rate=0, epochs=head.epochs * longer, min_steps=head.min_steps * longer)]


def _sized(stage: Stage, settings: TrainSettings, shapes: int, ranks: int) -> Stage:
    """With a batch that the processes can share equally, and the epochs that this dataset needs."""
    least = 2 if settings.batch_size else min(_LEAST_FOR_A_PROCESS, stage.batch_size)
    each = min(max(least, -(-(settings.batch_size or stage.batch_size) // ranks)), shapes // ranks)
    if each < 2:
        raise UsageError(f"{shapes} training shapes are too few for {ranks} processes. Each needs two.")
    epochs = settings.epochs or max(stage.epochs, math.ceil(stage.min_steps / (shapes // (each * ranks))))
    return replace(stage, batch_size=each * ranks, epochs=epochs)


def _earlier_extractors(settings: TrainSettings, run: Run) -> tuple[dict[str, nn.Module], dict[str, float]]:
    """By kind, and their training losses where those are known."""
    extractors: dict[str, nn.Module] = {}
    losses: dict[str, float | None] = {}
    for location in settings.start_from:
        earlier, network = load_run(Folder.at(location))
        if problem := _why_not_reusable(earlier, run):
            raise UsageError(
                f"{location} cannot start this run: {problem}. Train it with this run's data and settings."
            )
        extractors |= dict(network.extractors.items())
        losses |= {kind: earlier.extractor_losses.get(kind) for kind in network.extractors}
    return extractors, {kind: loss for kind, loss in losses.items() if loss is not None}


def _why_not_reusable(earlier: Run, run: Run) -> str | None:
    if earlier.classes != run.classes:
        return "it has other classes"
    if not set(run.validation_keys) <= set(earlier.validation_keys):
        return "it was trained on shapes that this run holds out for validation"
    if set(run.fold_keys) != set(earlier.fold_keys):
        return "it holds out another fold"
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
