"""Whether a new dataset's shapes lie in mixed poses, and so are better turned onto their own boxes."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace

from mv3d.datasets.catalog import Catalog, Shape
from mv3d.preprocess.pose_votes import FEWEST_VOTES, MOST_VOTES, Vote, are_clearly_tilted, elect, why_mixed

Poll = Callable[[Catalog, list[str]], Iterable[object]]
"""Reads files, given by source. Each gives its vote, or something else if it has none."""

_AT_ONCE = 24

log = logging.getLogger(__name__)


def with_found_pose(catalog: Catalog, shapes: list[Shape], poll: Poll) -> Catalog:
    """Shapes come in the order of their keys, which are hashes. No more are read than it takes to be sure."""
    votes: list[Vote] = []
    labels = []
    for start in range(0, min(len(shapes), MOST_VOTES) if len(shapes) >= FEWEST_VOTES else 0, _AT_ONCE):
        asked = shapes[start : start + _AT_ONCE]
        for shape, vote in zip(asked, poll(catalog, [shape.source for shape in asked]), strict=True):
            if isinstance(vote, Vote):
                votes.append(vote)
                labels.append(shape.label)
        if elect(votes)[0] or are_clearly_tilted(votes):
            break
    if reason := why_mixed(votes, labels):
        log.info(
            "The shapes lie in mixed poses: %s. Each is rotated onto the axes of its own box, as later additions and "
            "the shapes given to predict will be. --rotate none keeps the files' poses.",
            reason,
        )
        return replace(catalog, rotate="box")
    if up := elect(votes)[1]:
        log.info(
            "The shapes seem to stand on %s. They keep their poses; a dataset made with --up %s shows them upright.",
            up,
            up,
        )
    return catalog
