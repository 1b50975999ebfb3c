"""How a collection's shapes lie: upright on one axis, or anyhow. Each of a sample of them casts a vote."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from mv3d.preprocess.preprocessor import Preprocessor, ShapeFile
from mv3d.settings import Axis

MOST_VOTES = 256
FEWEST_VOTES = 20
_MOSTLY_ALIGNED, _MAJORITY = 0.6, 0.5
_AXES: tuple[Axis, ...] = ("x", "y", "z")


class Vote(NamedTuple):
    is_aligned: bool
    axis: Axis | None = None
    """Of its file."""
    is_its_formats: bool = False


def vote(preprocessor: Preprocessor, file: ShapeFile) -> Vote | None:
    from mv3d.geometry.pose import box_frame, is_along_an_axis, likeliest_up_axis

    if not (surface := preprocessor.surface_of(file)):
        return None
    if not is_along_an_axis(box_frame(surface.triangles)):
        return Vote(False)
    if (axis := likeliest_up_axis(surface.triangles)) is None:
        return Vote(True)
    return Vote(True, _AXES[np.abs(surface.file_to_world[axis, :3]).argmax()], axis == 2)


def elect(votes: Sequence[Vote]) -> tuple[bool, Axis | None, str]:
    """Whether they are clearly upright; the axis, unless it is each format's own; and why."""
    aligned = sum(vote.is_aligned for vote in votes)
    if aligned < _MOSTLY_ALIGNED * len(votes):
        return False, None, f"only {aligned} of {len(votes)} lie along an axis"
    cast = [vote for vote in votes if vote.axis]
    counts: dict[Axis | None, int] = {None: sum(vote.is_its_formats for vote in cast)}
    counts |= {axis: sum(vote.axis == axis for vote in cast) for axis in _AXES}
    up, count = max(counts.items(), key=itemgetter(1))
    by_chance = len(cast) / 3 + 2.5 * math.sqrt(len(cast) * 2 / 9)
    if count > max(_MAJORITY * len(cast), by_chance):
        return True, up, f"{count} of {len(cast)} seem to stand so"
    return False, None, f"{len(votes)} of them show no common up axis"


def are_clearly_tilted(votes: Sequence[Vote]) -> bool:
    return len(votes) >= FEWEST_VOTES and sum(vote.is_aligned for vote in votes) < _MOSTLY_ALIGNED / 2 * len(votes)


def why_mixed(votes: Sequence[Vote], labels: Iterable[str | None]) -> str | None:
    """None where they are upright, or too few to tell, or each class lies in a way of its own."""
    is_upright, _, reason = elect(votes)
    if is_upright or len(votes) < FEWEST_VOTES:
        return None
    if sum(vote.is_aligned for vote in votes) < _MOSTLY_ALIGNED * len(votes):
        return reason
    classes: dict[str | None, Counter] = defaultdict(Counter)
    for vote, label in zip(votes, labels, strict=True):
        classes[label].update([vote.axis] if vote.axis else [])
    alike = sum(math.comb(count, 2) for axes in classes.values() for count in axes.values())
    pairs = sum(math.comb(axes.total(), 2) for axes in classes.values())
    is_enough = sum(axes.total() for axes in classes.values()) >= FEWEST_VOTES
    return reason if is_enough and alike <= _MAJORITY * pairs else None
