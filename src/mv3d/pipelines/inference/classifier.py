"""predict, and the object that `mv3d.load` gives."""

import os
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mv3d.datasets.collections import mesh_collection
from mv3d.datasets.folder import Folder, Stamp
from mv3d.datasets.receipts import Failure
from mv3d.errors import UsageError
from mv3d.geometry.readers import CLOUD_FORMATS
from mv3d.metrics.classification import softmax
from mv3d.models.base import Network, Tensors
from mv3d.pipelines.inference.engine import Engine
from mv3d.pipelines.inference.shapes import ShapeLike
from mv3d.pipelines.prepare.commands import Refusal
from mv3d.pipelines.prepare.making import Task, file_task
from mv3d.pipelines.training.outputs import Outputs
from mv3d.pipelines.training.runs import read_familiarity
from mv3d.settings import Axis, Location, PredictSettings


@dataclass(frozen=True)
class Guess:
    label: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    source: str | None
    label: str
    probability: float
    top: list[Guess]
    unfamiliar: bool | None
    """Whether it is unlike anything in training. None for a run that held no shapes out."""
    novelty: float | None
    """Its distance to the nearest training shape. 99% of ordinary shapes stay below 1."""


class Classifier:
    """A finished run, ready for shapes: paths, trimesh objects, (vertices, faces), triangles or points."""

    def __init__(self, run: Location, device: str | None = None, up: Axis | None = None) -> None:
        PredictSettings(run=run, meshes=(), up=up)
        self._engine, self._familiarity = Engine.load(Folder.at(run), device, up), read_familiarity(Folder.at(run))
        self.classes: list[str] = self._engine.run.classes
        self.network: Network = self._engine.network

    def predict(self, shape: ShapeLike, top: int = 3) -> Prediction | list[Prediction]:
        """A list of shapes gives a list."""
        if isinstance(shape, list):
            return [self._predict_one(own, top) for own in shape]
        return self._predict_one(shape, top)

    def embed(self, shape: ShapeLike) -> NDArray[np.float32]:
        """(E,), or (N, E) for a list of shapes."""
        if isinstance(shape, list):
            return np.stack([self.embed(own) for own in shape]) if shape else np.empty((0, 0), np.float32)
        return self._outputs(shape)["embeddings"][0]

    def inputs(self, shape: ShapeLike) -> Tensors:
        """What `network`, or its ONNX file, takes: a batch of this shape, or of a list of them."""
        return self._engine.inputs(
            [self._engine.prepare(own)[0] for own in (shape if isinstance(shape, list) else [shape])]
        )

    def _outputs(self, shape: ShapeLike) -> Outputs:
        return self._engine.outputs(self._engine.extract([self._engine.prepare(shape)[0]]))

    def _predict_one(self, shape: ShapeLike, top: int) -> Prediction:
        return self._prediction(
            os.fspath(shape) if isinstance(shape, str | os.PathLike) else None, self._outputs(shape), top
        )

    def _prediction(self, source: str | None, outputs: Outputs, top: int) -> Prediction:
        chances = softmax(outputs["logits"][0] / (self._engine.run.temperature or 1))
        guesses = [
            Guess(self.classes[i], float(chances[i])) for i in np.argsort(-chances, kind="stable")[: max(1, top)]
        ]
        novelty = float(self._familiarity.novelty(outputs["descriptors"])[0]) if self._familiarity else None
        best, unfamiliar = guesses[0], None if novelty is None else novelty > 1
        return Prediction(source, best.label, best.probability, guesses, unfamiliar, novelty)


def load(run: Location, device: str | None = None, up: Axis | None = None) -> Classifier:
    """Open a finished run. It needs neither the network nor the dataset."""
    return Classifier(run, device, up)


@dataclass(frozen=True)
class PredictResult:
    predictions: list[Prediction]
    calibrated: bool
    failures: list[Refusal]


def predict(settings: PredictSettings) -> PredictResult:
    """Classify files and folders. A bad file is listed, and does not stop the rest."""
    if not settings.meshes:
        raise UsageError("Name at least one mesh, or a folder of them, after the run.")
    model = Classifier(settings.run, settings.device, settings.up)
    engine, predictions, failures = model._engine, [], []
    tasks = {
        shown: task
        for given in settings.meshes
        for shown, task in _tasks(str(given), "views" not in engine.run.recipes)
    }
    for shown, (task, outcome) in zip(tasks, engine.features(list(tasks.values()), settings), strict=True):
        if isinstance(outcome, Failure):
            failures.append(
                Refusal(shown, outcome.cause if any(task.shape.stamp) else "there is no such file. Check its name.")
            )
        elif outcome:
            predictions.append(model._prediction(shown, engine.outputs(outcome.features), settings.top))
    return PredictResult(predictions, engine.run.temperature is not None, failures)


def _tasks(given: str, takes_clouds: bool) -> list[tuple[str, Task]]:
    """Each with the name under which it is reported."""
    (parent, name), whole = Folder.holding(given), Folder.at(given)
    if not whole.is_folder():
        return [(given, file_task(parent, name, parent.stamp(name) or Stamp(0, 0)))]
    try:
        shapes = mesh_collection(whole, CLOUD_FORMATS if takes_clouds else ()).shapes
    except UsageError as error:
        raise UsageError(f"{given} holds no mesh. Check its name.") from error
    return [(f"{given.rstrip('/')}/{source}", file_task(whole, source, stamp)) for source, stamp in shapes.items()]
