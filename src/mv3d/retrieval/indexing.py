"""Writing an index's rows."""

import logging
import shlex
import time
from collections.abc import Iterator
from itertools import islice

import numpy as np

from mv3d.datasets.collections import Collection, mesh_collection
from mv3d.errors import UsageError
from mv3d.inference.engine import Engine
from mv3d.preprocess.preprocessor import Fault, Refusal, ShapeFile
from mv3d.retrieval.index_files import (
    About,
    IndexRow,
    Part,
    Rows,
    edit_rows,
    lies_in,
    read_rows,
    write_part,
)
from mv3d.retrieval.index_model import stored_row
from mv3d.retrieval.index_plan import IndexPlan, Pending
from mv3d.retrieval.moves import unchanged_file
from mv3d.settings import IndexSettings
from mv3d.storage.folder import Folder
from mv3d.storage.ownership import is_draft

_PART_SHAPES, _PART_SECONDS = 4096, 60
"""A part is written after either, so an interruption loses little."""
_TIMED_SECONDS, _LONG_MINUTES = 5, 3

log = logging.getLogger(__name__)


def collection_to_index(here: Folder, out: Folder, settings: IndexSettings) -> Collection:
    """A folder that is gone, or was emptied, can still be pruned."""
    try:
        return mesh_collection(here)
    except UsageError as error:
        held = sum(lies_in(member.path, str(here)) for member in read_rows(out)[0].values()) if settings.prune else 0
        if not held:
            raise
        if settings.max_pruned is None:
            raise UsageError(f"{error} To drop its shapes from the index, add --max-pruned {held}.") from error
        return Collection(here, {}, {})


def report_plan(plan: IndexPlan, here: Folder, settings: IndexSettings) -> None:
    if plan.gone and not settings.prune:
        log.warning("%d files are gone from %s. Their shapes stay until you give --prune.", len(plan.gone), here)
    for folder, count in plan.missing.items():
        log.warning(
            "The files of %s cannot be found, and its shapes stay. If they are gone for good, index with "
            "--mesh-dir %s --prune --max-pruned %d.",
            *(folder, shlex.quote(folder), count),
        )
    for folder, units in plan.units.items():
        if settings.units not in (None, units) and lies_in(folder, str(here)):
            log.warning("%s keeps its --units %s. To change that, give it as --mesh-dir.", folder, units)


def all_files(rows: Rows, pending: list[Pending]) -> list[ShapeFile]:
    """What the index is about to hold."""
    held = {row.path: ShapeFile(Folder(row.folder), row.source, row.stamp) for row in rows.values()}
    return list((held | {f"{file.task.folder}/{file.task.source}": file.task for file in pending}).values())


def in_another_pose(rows: Rows, pending: list[Pending], about: About) -> list[Pending]:
    """The rows that were embedded before the index changed its pose. One whose file is out of reach stays as it is."""
    queued = {f"{file.task.folder}/{file.task.source}" for file in pending}
    stale = [row for row in rows.values() if about.has_views and row.pose != about.pose and row.path not in queued]
    found = [Pending(row.source, file, row.units) for row in stale if (file := unchanged_file(row))]
    if found:
        log.info("%s shapes were embedded in another pose, and are embedded again.", f"{len(found):,}")
    return found


def embed_files(
    out: Folder, about: About, engine: Engine, pending: list[Pending], settings: IndexSettings
) -> tuple[list[Refusal], set[str]]:
    """Returns the refusals, and the paths of those files that are themselves at fault."""
    members, rows, failures, broken, since = [], [], [], set(), time.monotonic()
    outcomes = _with_estimate(engine.features([file.task for file in pending], settings), len(pending), settings)
    for done, (file, outcome) in enumerate(zip(pending, outcomes, strict=True), 1):
        folder, source = str(file.task.folder), file.task.source
        if isinstance(outcome, Fault):
            failures.append(Refusal(file.source, outcome.cause))
            if not (outcome.retry or "--mesh-timeout" in outcome.cause):  # a crash or a timeout may pass too
                broken.add(f"{folder}/{source}")
        else:
            size = outcome.size
            made_of = outcome.identity.sha256, size.extents, outcome.side_files, size.declared_mm, size.rms_radius
            stamp = file.task.stamp
            later = file.units, outcome.identity.fingerprint, about.pose
            members.append(IndexRow(folder, source, stamp.size, stamp.time, *made_of, *later))
            rows.append(stored_row(engine, about, outcome.features))
        is_due = done == len(pending) or len(members) == _PART_SHAPES or time.monotonic() - since > _PART_SECONDS
        if members and is_due:
            write_part(out, Part(members, np.array(rows)))
            members, rows, since = [], [], time.monotonic()
    return failures, broken


def _with_estimate[T](outcomes: Iterator[T], count: int, settings: IndexSettings) -> Iterator[T]:
    """Says early how long a long job will take."""
    yield from islice(outcomes, 1)  # it waits for the workers to start
    start = time.monotonic()
    for done, outcome in enumerate(outcomes, 2):
        yield outcome
        if (seconds := time.monotonic() - start) > _TIMED_SECONDS:
            if (minutes := seconds / (done - 1) * (count - done) / 60) > _LONG_MINUTES:
                has_choice = not (settings.run or settings.preset or settings.backbone)
                hint = " A new index with --preset quick takes a tenth of the default's time." * has_choice
                log.warning("This will take about %d minutes. It resumes if you stop it.%s", minutes, hint)
            break
    yield from outcomes


def compact(out: Folder, broken: set[str]) -> int:
    """Remove the rows of these paths, and rows that a later part replaces. Returns the number that is left."""
    rows, replaced = read_rows(out)
    dropped = [place for place, member in rows.items() if member.path in broken]
    edit_rows(out, dict.fromkeys(replaced + dropped))
    for name in filter(is_draft, out.children()):
        out.remove(name)
    return len(rows) - len(dropped)
