"""Predictions from a run and a dataset, kept beside the run so that they are made only once."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from pathlib import Path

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
    with suppress(FileNotFoundError, UsageError):
        if (saved := read_predictions(str(out / FILE))).about.get("made_of") == made_of:
            return Scoring(settings, run, subjects, saved, out)
    from mv3d.pipelines.scoring.forward import forward

    about = {"model": run.model, "split": settings.split, "listed": subjects.listed, "made_of": made_of}
    outputs = forward(folder, subjects, point_count, settings.device, shared)
    predictions = predictions_of(outputs, subjects.entries, subjects.catalog, run.classes, **about)
    with _if_writable(out, settings):
        save_predictions(out, predictions)
    return Scoring(settings, run, subjects, predictions, out)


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
