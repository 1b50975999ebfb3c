"""An index's decision on how its shapes lie."""

import logging
from contextlib import closing
from dataclasses import replace

from mv3d.datasets.catalog import key_of
from mv3d.errors import UsageError
from mv3d.preprocess.cores import allowed_cores
from mv3d.preprocess.pool import Pool
from mv3d.preprocess.pose_votes import MOST_VOTES, Vote, elect, vote
from mv3d.preprocess.preprocessor import Job, ShapeFile
from mv3d.retrieval.index_files import About
from mv3d.settings import IndexSettings
from mv3d.storage.folder import Folder

_GROWTH = 1.5

log = logging.getLogger(__name__)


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
    sample = sorted(files, key=lambda file: key_of(file.source))[:MOST_VOTES]
    workers = min(settings.workers or allowed_cores(), 1 + len(sample) // 64)
    with closing(Pool(Job(configs={}, timeout=settings.mesh_timeout), workers)) as pool:
        votes = [cast for cast in pool.map(vote, sample, len(sample)) if isinstance(cast, Vote)]
    if about.pose_found_at and 2 * len(votes) < len(sample):  # most of its files are out of reach
        return about
    is_upright, up, reason = elect(votes)
    about = replace(about, any_pose=not is_upright, up=up, pose_found_at=len(files))
    log.info("The shapes are taken as %s: %s. --up or --any-pose overrides this.", pose_words(about), reason)
    return about


def pose_words(about: About) -> str:
    return "lying anyhow" if about.any_pose else f"upright, with {about.up or 'z (or what the format says)'} up"
