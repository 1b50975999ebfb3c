"""The object that `mv3d.load` gives."""

import os
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mv3d.inference.engine import Engine
from mv3d.inference.outputs import Outputs
from mv3d.models.base import Network, Tensors
from mv3d.preprocess.shapes import ShapeLike
from mv3d.runs.calibration import Familiarity, softmax
from mv3d.runs.record import read_fitted, read_run
from mv3d.settings import Axis, Location, PredictSettings
from mv3d.storage.folder import Folder


@dataclass(frozen=True)
class RankedClass:
    label: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    source: str | None
    label: str
    probability: float
    top: list[RankedClass]
    unfamiliar: bool | None
    """Whether it is unlike anything in training. None for a run that held no shapes out."""
    novelty: float | None
    """Its distance to the nearest training shape. 99% of ordinary shapes stay below 1."""


class Classifier:
    """A finished run, ready for shapes: paths, trimesh objects, (vertices, faces), triangles or points."""

    def __init__(self, run: Location, device: str | None = None, up: Axis | None = None) -> None:
        PredictSettings(run=run, meshes=(), up=up)
        self.run, self._familiarity = read_run(folder := Folder.at(run)), read_fitted(folder, Familiarity)
        self.engine = Engine.load(folder, self.run, device, up)
        self.classes: list[str] = self.run.classes
        """Their names, in the order of the logits."""
        self.network: Network = self.engine.network
        """The torch module, in evaluation mode."""

    def predict(self, shape: ShapeLike, top: int = 3) -> Prediction | list[Prediction]:
        """A list of shapes gives a list."""
        if isinstance(shape, list):
            return [self._predict_one(one, top) for one in shape]
        return self._predict_one(shape, top)

    def embed(self, shape: ShapeLike) -> NDArray[np.float32]:
        """(E,), or (N, E) for a list of shapes."""
        if isinstance(shape, list):
            return np.stack([self.embed(one) for one in shape]) if shape else np.empty((0, 0), np.float32)
        return self._outputs(shape)["embeddings"][0]

    def inputs(self, shape: ShapeLike) -> Tensors:
        """What `network`, or its ONNX file, takes: a batch of this shape, or of a list of them."""
        return self.engine.inputs(
            [self.engine.preprocess(one)[0] for one in (shape if isinstance(shape, list) else [shape])]
        )

    def _outputs(self, shape: ShapeLike) -> Outputs:
        return self.engine.outputs(self.engine.extract([self.engine.preprocess(shape)[0]]))

    def _predict_one(self, shape: ShapeLike, top: int) -> Prediction:
        return self.prediction(
            os.fspath(shape) if isinstance(shape, str | os.PathLike) else None, self._outputs(shape), top
        )

    def prediction(self, source: str | None, outputs: Outputs, top: int) -> Prediction:
        chances = softmax(outputs["logits"][0] / (self.run.temperature or 1))
        best = [
            RankedClass(self.classes[i], float(chances[i])) for i in np.argsort(-chances, kind="stable")[: max(1, top)]
        ]
        novelty = float(self._familiarity.novelty(outputs["descriptors"])[0]) if self._familiarity else None
        unfamiliar = None if novelty is None else novelty > 1
        return Prediction(source, best[0].label, best[0].probability, best, unfamiliar, novelty)


def load(run: Location, device: str | None = None, up: Axis | None = None) -> Classifier:
    """Open a finished run. It needs neither the internet nor the dataset."""
    return Classifier(run, device, up)
