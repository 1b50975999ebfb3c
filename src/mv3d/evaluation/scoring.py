"""Predictions from a run and a dataset, kept beside the run so that they are made only once."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from mv3d.datasets.entries import content_digest
from mv3d.errors import MachineError, UsageError
from mv3d.evaluation.evaluation_set import EvaluationSet, find_evaluation_set
from mv3d.evaluation.predictions import FILE, Predictions, predictions_of, read_predictions, save_predictions
from mv3d.evaluation.report import REPORT, write_report
from mv3d.evaluation.scores import Scores, save_tables, score
from mv3d.runs.record import WEIGHTS, Run, read_run
from mv3d.runs.training_set import read_training_set, seen_shapes
from mv3d.settings import POINTS, EvalSettings
from mv3d.storage.folder import Folder
from mv3d.storage.ownership import RUN_PAGE, SCORES, claim_file, claim_folder
from mv3d.storage.records import digest

if TYPE_CHECKING:
    from mv3d.evaluation.forward import CacheFeatures

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scoring:
    settings: EvalSettings
    run: Run
    shapes: EvaluationSet
    predictions: Predictions
    out: Folder

    def finish(self) -> Scores:
        """Score, and write the tables and the report."""
        folder, scores = Folder.at(self.settings.run), score(self.predictions)
        page = _page_folder(folder, self.out)
        with _if_writable(self.out, self.settings):
            written = replace(scores, folder=str(self.out), report=str(page / REPORT))
            save_tables(self.out, written)
            shown = self.predictions, scores, self.shapes.columns, self.shapes.entries
            write_report(page, folder, folder.name, self.run, shown)
            return written
        return scores


def run_on_split(settings: EvalSettings, cache: CacheFeatures | None = None) -> Scoring:
    folder = Folder.at(settings.run)
    run = read_run(folder)
    shapes = find_evaluation_set(run, settings)
    columns, point_count = shapes.columns, settings.point_count or run.architecture.point_count
    if settings.point_count and settings.point_count > (stored := run.column_configs.get(POINTS, {}).get("points", 0)):
        raise UsageError(f"--point-count is {settings.point_count:,}, but the run's clouds have {stored:,} points.")
    differences = [shapes.dataset.name] * (str(shapes.dataset) != run.dataset)
    differences += [column.name for kind, column in columns.items() if column.name != run.columns[kind]]
    differences += [f"{point_count}-points"] * (point_count != run.architecture.point_count)
    name = re.sub(r"[^\w.-]", "-", "-".join(["eval", *differences, settings.split]))
    out = Folder.at(settings.out) if settings.out else folder / name
    with _if_writable(out, settings):
        claim_folder(out, SCORES)
        claim_file(str(_page_folder(folder, out) / REPORT), RUN_PAGE)
    data = content_digest(shapes.entries, columns), [column.config_digest for column in columns.values()]
    network = sha256(folder.read_if_present(WEIGHTS) or b"").hexdigest(), run.model, asdict(run.architecture)
    may_be_reposed = bool(run.usual_doubts and shapes.files)
    made_of = digest([network, run.classes, data, point_count, settings.split, shapes.listed, may_be_reposed])
    predictions = None
    with suppress(FileNotFoundError, UsageError):
        if (saved := read_predictions(str(out / FILE))).about.get("made_of") == made_of:
            predictions = saved
    if predictions is None:
        from mv3d.evaluation.forward import forward

        about = {"model": run.model, "split": settings.split, "listed": shapes.listed, "made_of": made_of}
        outputs = forward(folder, run, shapes, settings.device, point_count, cache)
        predictions = predictions_of(outputs, shapes.entries, shapes.catalog, run.classes, **about)
    elif predictions.seen is not None:
        return Scoring(settings, run, shapes, predictions, out)
    predictions = replace(predictions, seen=_seen(folder, shapes))
    with _if_writable(out, settings):
        save_predictions(out, predictions)
    return Scoring(settings, run, shapes, predictions, out)


def _seen(run: Folder, shapes: EvaluationSet) -> NDArray[np.bool_] | None:
    """For each shape, whether the run was trained on a copy of it. None where that cannot be known."""
    if (trained := read_training_set(run)) is None:
        log.warning("The run does not record what it was trained on, so `seen` is unknown. Train it again.")
    elif (seen := seen_shapes(trained, shapes.columns, shapes.entries)) is None:
        older = " and ".join(dict.fromkeys([*trained.datasets, str(shapes.dataset)]))
        log.warning("Some shapes have no fingerprints, so `seen` is unknown. Run mv3d scan again for %s.", older)
    else:
        return np.array(seen)
    return None


def _page_folder(run: Folder, out: Folder) -> Folder:
    """The run's own report shows its own test split."""
    return run if out == run / "eval-test" else out


@contextmanager
def _if_writable(folder: Folder, settings: EvalSettings) -> Iterator[None]:
    """Someone else's run can still be scored."""
    try:
        yield
    except (OSError, MachineError) as error:
        if settings.out:
            raise
        log.warning("Nothing could be saved in %s (%s). Give --out.", folder, error)
