"""The conditions under which a model's robustness is measured."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from mv3d.errors import Mv3dError
from mv3d.evaluation.metrics.classification import class_accuracy, wilson_interval
from mv3d.geometry.rigs import rig_cameras
from mv3d.inference.engine import Engine
from mv3d.models import find_model
from mv3d.models.base import Network
from mv3d.preprocess.config import ColumnConfig, camera_config, view_count, view_positions
from mv3d.preprocess.preprocessor import Fault, ShapeFile
from mv3d.runs.record import ModelSpec
from mv3d.settings import POINTS, VIEWS, Rotation, WorkerSettings
from mv3d.storage.records import digest

VIEW_COUNTS, POINT_COUNTS = (4, 8, 10, 12), range(128, 1025, 128)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Condition:
    name: str
    column_configs: dict[str, ColumnConfig]
    point_count: int | None


@dataclass(frozen=True)
class ConditionScores:
    condition: str
    accuracy: float
    accuracy_interval: tuple[float, float]
    class_accuracy: float


def score_conditions(engine: Engine, files: list[ShapeFile], labels: NDArray[np.int64]) -> Iterator[ConditionScores]:
    features = {}
    for condition in (conditions := _conditions(engine.spec)):
        log.info("%s", condition.name)
        chosen = {}
        for kind, config in condition.column_configs.items():
            count = condition.point_count if kind == POINTS else None
            shared, views = _with_all_cameras(config, conditions) if kind == VIEWS else (config, slice(None))
            if (name := digest([shared, count])) not in features:
                features[name] = _features(engine, shared, count, files)
            chosen[kind] = features[name][:, views]
        parts = ({kind: x[start : start + 32] for kind, x in chosen.items()} for start in range(0, len(labels), 32))
        predicted = np.concatenate([engine.outputs(part)["logits"] for part in parts]).argmax(axis=1)
        right = int((predicted == labels).sum())
        interval = wilson_interval(right, len(labels))
        yield ConditionScores(condition.name, right / len(labels), interval, class_accuracy(predicted, labels))


def _features(engine: Engine, config: ColumnConfig, point_count: int | None, files: list[ShapeFile]) -> torch.Tensor:
    kind, architecture, rows = config["kind"], replace(engine.spec.architecture, point_count=point_count), []
    spec = replace(engine.spec, architecture=architecture, column_configs={kind: config})
    alone = replace(engine, spec=spec, network=Network(**{kind: engine.network.encoders[kind]}))
    for file, outcome in zip(files, alone.features(files, WorkerSettings()), strict=True):
        if isinstance(outcome, Fault):
            raise Mv3dError(f"{file.source}: {outcome.cause} Is --mesh-dir the folder that the dataset came from?")
        rows.append(outcome.features[kind])
    return torch.cat(rows)


def _with_all_cameras(config: ColumnConfig, conditions: list[Condition]) -> tuple[ColumnConfig, list[int]]:
    """Rings share cameras. One config with each camera of this pose once, and where this config's are among them."""

    def cameras(views: ColumnConfig) -> list[tuple[list, list]]:
        return list(zip(views["cameras"]["world_to_camera"], views["cameras"]["intrinsics"], strict=True))

    alike = (condition.column_configs[VIEWS] for condition in conditions)
    listed = [c for views in alike if views["normalisation"] == config["normalisation"] for c in cameras(views)]
    distinct = [camera for number, camera in enumerate(listed) if camera not in listed[:number]]
    poses, intrinsics = map(list, zip(*distinct, strict=True))
    shared = config | {"cameras": {"world_to_camera": poses, "intrinsics": intrinsics}}
    return shared, [distinct.index(camera) for camera in cameras(config)]


def _conditions(spec: ModelSpec) -> list[Condition]:
    trained = Condition("as trained", spec.column_configs, spec.architecture.point_count)
    conditions = [trained]
    if (views := spec.column_configs.get(VIEWS)) and not find_model(spec.model).has_fixed_cameras:
        positions = view_positions(views)
        heights = np.degrees(np.arcsin(positions[:, 2] / np.linalg.norm(positions, axis=1))).round(4)
        elevation = heights[0] if view_count(views) > 1 and len(set(heights)) == 1 else 30
        for count in VIEW_COUNTS:
            ring = views | camera_config(rig_cameras(f"ring-{count}-{elevation:g}", views["size"]))
            conditions.append(
                replace(trained, name=f"{count} views", column_configs=spec.column_configs | {VIEWS: ring})
            )
    stored = spec.column_configs.get(POINTS, {}).get("points", 0)
    conditions += [replace(trained, name=f"{n:,} points", point_count=n) for n in POINT_COUNTS if n <= stored]
    poses: dict[Rotation, str] = {"upright": "turned about the up axis", "any": "in any pose"}
    for pose, name in poses.items():
        posed = {
            kind: r | {"normalisation": r["normalisation"] | {"rotate": pose}}
            for kind, r in spec.column_configs.items()
        }
        conditions.append(replace(trained, name=name, column_configs=posed))
    return conditions
