"""Predictions from a run and a dataset, kept beside the run so that they are made only once."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mv3d.datasets.catalog import digest
from mv3d.datasets.folder import Folder
from mv3d.datasets.index import content_digest
from mv3d.datasets.ownership import RUN_PAGE, SCORES, claim_file, claim_folder
from mv3d.errors import MachineError, UsageError
from mv3d.pipelines.scoring.predictions import FILE, Predictions, predictions_of, read_predictions, save_predictions
from mv3d.pipelines.scoring.report import REPORT, write_report
from mv3d.pipelines.scoring.scores import Scores, save_tables, score
from mv3d.pipelines.scoring.subjects import Subjects, find_subjects
from mv3d.pipelines.training.runs import WEIGHTS, Run, read_run
from mv3d.pipelines.training.training_set import read_training_set, seen_shapes
from mv3d.settings import EvalSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scoring:
    settings: EvalSettings
    run: Run
    subjects: Subjects
    predictions: Predictions
    out: Folder

    def finish(self) -> Scores:
        """Score, and write the tables and the report."""
        folder, scores = Folder.at(self.settings.run), score(self.predictions)
        page = _page_folder(folder, self.out)
        with _if_writable(self.out, self.settings):
            written = replace(scores, folder=str(self.out), report=str(page / REPORT))
            save_tables(self.out, written)
            shown = self.predictions, scores, self.subjects.columns, self.subjects.entries
            write_report(page, folder, folder.name, self.run, shown)
            return written
        return scores


def run_on_split(settings: EvalSettings, shared: Path | None = None) -> Scoring:
    """`shared` keeps the extractors' features for other runs that have the same ones."""
    folder = Folder.at(settings.run)
    run = read_run(folder)
    subjects = find_subjects(run, settings)
    columns, point_count = subjects.columns, settings.point_count or run.architecture.point_count
    if settings.point_count and settings.point_count > (stored := run.recipes.get("points", {}).get("points", 0)):
        raise UsageError(f"--point-count is {settings.point_count:,}, but the run's clouds have {stored:,} points.")
    differences = [subjects.dataset.name] * (str(subjects.dataset) != run.dataset)
    differences += [column.name for kind, column in columns.items() if column.name != run.columns[kind]]
    differences += [f"{point_count}-points"] * (point_count != run.architecture.point_count)
    name = re.sub(r"[^\w.-]", "-", "-".join(["eval", *differences, settings.split]))
    out = Folder.at(settings.out) if settings.out else folder / name
    with _if_writable(out, settings):
        claim_folder(out, SCORES)
        claim_file(str(_page_folder(folder, out) / REPORT), RUN_PAGE)
    data = content_digest(subjects.entries, columns), [column.fingerprint for column in columns.values()]
    network = sha256(folder.read_if_present(WEIGHTS) or b"").hexdigest(), run.model, asdict(run.architecture)
    made_of = digest([network, run.classes, data, point_count, settings.split, subjects.listed])
    predictions = None
    with suppress(FileNotFoundError, UsageError):
        if (saved := read_predictions(str(out / FILE))).about.get("made_of") == made_of:
            predictions = saved
    if predictions is None:
        from mv3d.pipelines.scoring.forward import forward

        about = {"model": run.model, "split": settings.split, "listed": subjects.listed, "made_of": made_of}
        outputs = forward(folder, subjects, point_count, settings.device, shared)
        predictions = predictions_of(outputs, subjects.entries, subjects.catalog, run.classes, **about)
    elif predictions.seen is not None:
        return Scoring(settings, run, subjects, predictions, out)
    predictions = replace(predictions, seen=_seen(folder, subjects))
    with _if_writable(out, settings):
        save_predictions(out, predictions)
    return Scoring(settings, run, subjects, predictions, out)


def _seen(run: Folder, subjects: Subjects) -> NDArray[np.bool_] | None:
    """For each shape, whether the run was trained on a copy of it. None where that cannot be known."""
    if (trained := read_training_set(run)) is None:
        log.warning("The run does not record what it was trained on, so `seen` is unknown. Train it again.")
    elif (seen := seen_shapes(trained, subjects.columns, subjects.entries)) is None:
        older = " and ".join(dict.fromkeys([*trained.datasets, str(subjects.dataset)]))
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
