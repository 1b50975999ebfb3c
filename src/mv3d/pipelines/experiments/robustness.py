"""robustness: a run's scores, without retraining, on fewer views, on fewer points and on random poses."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import torch

from mv3d.datasets.catalog import digest
from mv3d.datasets.columns import Recipe, view_count, view_positions
from mv3d.datasets.folder import Folder
from mv3d.datasets.receipts import Failure
from mv3d.errors import Mv3dError
from mv3d.geometry.rigs import rig_cameras
from mv3d.metrics.classification import class_accuracy, wilson_interval
from mv3d.models import find_model
from mv3d.pipelines.inference.engine import Engine
from mv3d.pipelines.prepare.making import Task
from mv3d.pipelines.prepare.recipes import camera_recipe
from mv3d.pipelines.scoring.subjects import find_subjects
from mv3d.pipelines.training.runs import Run
from mv3d.settings import EvalSettings, RobustnessSettings, Rotation, WorkerSettings

VIEW_COUNTS, POINT_COUNTS = (4, 8, 10, 12), range(128, 1025, 128)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Condition:
    name: str
    recipes: dict[str, Recipe]
    point_count: int | None


@dataclass(frozen=True)
class ConditionScores:
    condition: str
    accuracy: float
    accuracy_interval: tuple[float, float]
    class_accuracy: float


@dataclass(frozen=True)
class RobustnessResult:
    model: str
    scored: int
    rows: list[ConditionScores]


def robustness(settings: RobustnessSettings) -> RobustnessResult:
    """Each condition is rendered or sampled as such from the split's meshes. Nothing is added to the dataset."""
    engine = Engine.load(Folder.at(settings.run), settings.device)
    engine.job()  # refuses a run that cannot read meshes
    subjects = find_subjects(engine.run, EvalSettings(run=settings.run, data=settings.data, split=settings.split))
    shapes = {shape.key: shape for shape in subjects.catalog.shapes}
    tasks = [Task(shapes[entry.key], None, None, {}, Folder.at(settings.mesh_dir)) for entry in subjects.entries]
    labels, features, rows = np.array([entry.label for entry in subjects.entries]), {}, []
    for condition in (conditions := _conditions(engine.run)):
        log.info("%s", condition.name)
        own = {}
        for kind, recipe in condition.recipes.items():
            count = condition.point_count if kind == "points" else None
            shared, views = _with_all_cameras(recipe, conditions) if kind == "views" else (recipe, slice(None))
            if (name := digest([shared, count])) not in features:
                features[name] = _features(engine, kind, shared, count, tasks)
            own[kind] = features[name][:, views]
        parts = ({kind: x[start : start + 32] for kind, x in own.items()} for start in range(0, len(labels), 32))
        guesses = np.concatenate([engine.outputs(part)["logits"] for part in parts]).argmax(axis=1)
        right = int((guesses == labels).sum())
        interval = wilson_interval(right, len(labels))
        rows.append(ConditionScores(condition.name, right / len(labels), interval, class_accuracy(guesses, labels)))
    return RobustnessResult(engine.run.model, len(labels), rows)


def _with_all_cameras(recipe: Recipe, conditions: list[Condition]) -> tuple[Recipe, list[int]]:
    """Rings share cameras. One recipe with each camera of this pose once, and where this recipe's are among them."""

    def cameras(views: Recipe) -> list[tuple[list, list]]:
        return list(zip(views["cameras"]["world_to_camera"], views["cameras"]["intrinsics"], strict=True))

    alike = (own.recipes["views"] for own in conditions)
    listed = [c for views in alike if views["normalisation"] == recipe["normalisation"] for c in cameras(views)]
    distinct = [camera for number, camera in enumerate(listed) if camera not in listed[:number]]
    poses, intrinsics = map(list, zip(*distinct, strict=True))
    shared = recipe | {"cameras": {"world_to_camera": poses, "intrinsics": intrinsics}}
    return shared, [distinct.index(camera) for camera in cameras(recipe)]


def _features(engine: Engine, kind: str, recipe: Recipe, point_count: int | None, tasks: list[Task]) -> torch.Tensor:
    run = replace(
        engine.run, recipes={kind: recipe}, architecture=replace(engine.run.architecture, point_count=point_count)
    )
    rows = []
    for task, outcome in replace(engine, run=run).features(tasks, WorkerSettings()):
        if isinstance(outcome, Failure):
            raise Mv3dError(
                f"{task.shape.source}: {outcome.cause} Is --mesh-dir the folder that the dataset came from?"
            )
        assert outcome
        rows.append(outcome.features[kind])
    return torch.cat(rows)


def _conditions(run: Run) -> list[Condition]:
    trained = Condition("as trained", run.recipes, run.architecture.point_count)
    conditions = [trained]
    if (views := run.recipes.get("views")) and not find_model(run.model).has_fixed_cameras:
        positions = view_positions(views)
        heights = np.degrees(np.arcsin(positions[:, 2] / np.linalg.norm(positions, axis=1))).round(4)
        elevation = heights[0] if view_count(views) > 1 and len(set(heights)) == 1 else 30
        for count in VIEW_COUNTS:
            ring = views | camera_recipe(rig_cameras(f"ring-{count}-{elevation:g}", views["size"]))
            conditions.append(replace(trained, name=f"{count} views", recipes=run.recipes | {"views": ring}))
    stored = run.recipes.get("points", {}).get("points", 0)
    conditions += [replace(trained, name=f"{n:,} points", point_count=n) for n in POINT_COUNTS if n <= stored]
    poses: dict[Rotation, str] = {"upright": "turned about the up axis", "any": "in any pose"}
    for pose, name in poses.items():
        posed = {kind: r | {"normalisation": r["normalisation"] | {"rotate": pose}} for kind, r in run.recipes.items()}
        conditions.append(replace(trained, name=name, recipes=posed))
    return conditions
