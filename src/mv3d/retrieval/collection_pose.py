"""Whether a collection stands upright, and on which axis, or lies anyhow."""

import logging
import math
from contextlib import closing
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from mv3d.datasets.catalog import key_of
from mv3d.errors import UsageError
from mv3d.preprocess.cores import allowed_cores
from mv3d.preprocess.pool import Pool
from mv3d.preprocess.preprocessor import Job, Loaded, Preprocessor, ShapeFile
from mv3d.retrieval.index_files import About
from mv3d.settings import Axis, IndexSettings
from mv3d.storage.folder import Folder

_SAMPLED, _GROWTH = 256, 1.5
_MOSTLY_ALIGNED, _MAJORITY = 0.6, 0.5
_AXES: tuple[Axis, ...] = ("x", "y", "z")

log = logging.getLogger(__name__)


class Vote(NamedTuple):
    is_aligned: bool
    axis: Axis | None = None
    """Of its file."""
    is_its_formats: bool = False


def settle_pose(about: About, index: Folder, files: list[ShapeFile], settings: IndexSettings) -> About:
    """An index that found its own pose looks again each time that it has grown by half. `files` are all of its own."""
    if about.pose_found_at is None:
        if settings.any_pose and not about.any_pose:
            raise UsageError(f"{index} was made without --any-pose. Choose another --out.")
        if settings.up not in (None, about.up):
            raise UsageError(f"{index} was made with --up {about.up or 'left out'}. Choose another --out.")
        return about
    if settings.any_pose or settings.up:
        return replace(about, any_pose=settings.any_pose, up=settings.up, pose_found_at=None)
    if len(files) <= _GROWTH * about.pose_found_at:
        return about
    sample = sorted(files, key=lambda file: key_of(file.source))[:_SAMPLED]
    workers = min(settings.workers or allowed_cores(), 1 + len(sample) // 64)
    with closing(Pool(Job(configs={}, timeout=settings.mesh_timeout), workers)) as pool:
        votes = [vote for vote in pool.map(_vote, sample, len(sample)) if isinstance(vote, Vote)]
    if about.pose_found_at and 2 * len(votes) < len(sample):  # most of its files are out of reach
        return about
    is_upright, up, reason = elect(votes)
    about = replace(about, any_pose=not is_upright, up=up, pose_found_at=len(files))
    log.info("The shapes are taken as %s: %s. --up or --any-pose overrides this.", pose_words(about), reason)
    return about


def elect(votes: list[Vote]) -> tuple[bool, Axis | None, str]:
    """Whether they are upright; the axis, unless it is each format's own; and why."""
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


def pose_words(about: About) -> str:
    return "lying anyhow" if about.any_pose else f"upright, with {about.up or 'z (or what the format says)'} up"


def _vote(preprocessor: Preprocessor, file: ShapeFile) -> Vote | None:
    from mv3d.geometry.pose import box_frame, is_along_an_axis, likeliest_up_axis

    loaded = preprocessor.run(file)
    if not isinstance(loaded, Loaded) or not (surface := loaded.surface):
        return None
    if not is_along_an_axis(box_frame(surface.triangles)):
        return Vote(False)
    if (axis := likeliest_up_axis(surface.triangles)) is None:
        return Vote(True)
    return Vote(True, _AXES[np.abs(surface.file_to_world[axis, :3]).argmax()], axis == 2)
