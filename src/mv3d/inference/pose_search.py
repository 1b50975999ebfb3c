"""For a run that knows only upright shapes: the pose in which a shape looks most familiar."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mv3d.geometry.mesh import Mesh
from mv3d.geometry.surface import Surface
from mv3d.inference.engine import Engine
from mv3d.inference.outputs import Outputs
from mv3d.preprocess.kinds import Arrays
from mv3d.runs.calibration import Familiarity

_FAMILIAR, _UNFAMILIAR = 0.7, 1.0
"""Novelties. Below the first a shape keeps its pose. Up to the second it keeps one that is along the axes."""
_CLEARLY = 0.9


class Posed(NamedTuple):
    surface: Surface
    arrays: Arrays
    outputs: Outputs


@dataclass(frozen=True)
class PoseSearch:
    engine: Engine
    familiarity: Familiarity

    def are_doubtful(self, outputs: Outputs) -> NDArray[np.bool_]:
        return self.familiarity.novelty(outputs["descriptors"]) > _FAMILIAR

    def better(self, mesh: Mesh, given: Outputs) -> Posed | None:
        """None where it is best left in the pose that gave these outputs."""
        from mv3d.geometry.alignment import in_frame  # scipy loads only for a doubtful shape
        from mv3d.geometry.pose import HEADINGS, RESTING_POSES, box_frame, is_along_an_axis

        surface, novelty = self.engine.preprocessor.surface(mesh), self._novelty(given)
        box = box_frame(surface.distinct)
        if (is_square := is_along_an_axis(box)) and novelty <= _UNFAMILIAR:
            return None
        resting = [self._tried(in_frame(mesh, surface, rest @ box)) for rest in RESTING_POSES]
        side = int(np.argmin([self._novelty(posed.outputs) for posed in resting]))
        turned = [self._tried(in_frame(mesh, surface, turn @ RESTING_POSES[side] @ box)) for turn in HEADINGS[1:]]
        best = min([resting[side], *turned], key=lambda posed: self._novelty(posed.outputs))
        return best if self._novelty(best.outputs) < novelty * (_CLEARLY if is_square else 1) else None

    def _tried(self, surface: Surface) -> Posed:
        arrays = self.engine.preprocessor.make(surface)
        return Posed(surface, arrays, self.engine.outputs(self.engine.extract([arrays])))

    def _novelty(self, outputs: Outputs) -> float:
        return float(self.familiarity.novelty(outputs["descriptors"])[0])
