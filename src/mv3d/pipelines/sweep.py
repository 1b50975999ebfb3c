"""sweep: a set of variants, each trained and scored for every seed and fold, as one table."""

import logging
import shutil
from collections import defaultdict
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from mv3d.errors import UsageError
from mv3d.evaluation.scores import Scores
from mv3d.evaluation.scoring import run_on_split
from mv3d.evaluation.sweep_table import SweepRow, sweep_row, sweep_table
from mv3d.pipelines.train import train_request
from mv3d.runs.devices import choose_hardware
from mv3d.runs.distributed import is_launched
from mv3d.settings import EvalSettings, SweepSettings
from mv3d.settings.keywords import with_keywords
from mv3d.storage.folder import Folder
from mv3d.storage.ownership import SWEEP, claim_folder
from mv3d.storage.records import csv_table
from mv3d.training.feature_cache import FeatureSource
from mv3d.training.sweeps import check_finished, is_trained, planned_runs, resolve_row

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepResult:
    folder: str
    rows: list[SweepRow]
    table: str
    """As Markdown."""


@with_keywords(SweepSettings)
def sweep(settings: SweepSettings) -> SweepResult:
    """Finished runs are kept. The rows of one seed and fold share the stages and features that they have in common."""
    out = Folder.at(settings.out or f"{Folder.at(settings.data).name}-{Path(settings.set).stem}-sweep")
    if is_launched() or not out.is_local:
        raise UsageError(
            "A sweep runs in one process, into a local folder. Leave out torchrun, and give a path as --out."
        )
    repeats = planned_runs(settings, out)
    claim_folder(out, SWEEP)
    check_finished(settings, repeats)
    scores: dict[str, list[Scores]] = defaultdict(list)
    right: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for repeat, runs in repeats.items():
        shared = Path(out.location, f".shared-{repeat}")
        for name, run in runs.items():
            log.info("%s, %s", name, repeat)
            if not is_trained(run):
                train_request(resolve_row(settings, run), choose_hardware(run.device, run.workers), shared)
            evaluated = EvalSettings(run=str(run.out), data=run.data, split=settings.split, device=run.device)
            scoring = run_on_split(evaluated, partial(FeatureSource, store=shared))
            scores[name].append(scoring.finish())
            predictions = scoring.predictions
            for key, is_right in zip(predictions.keys, predictions.predicted == predictions.labels, strict=True):
                right[name][key].append(is_right)
        shutil.rmtree(shared, ignore_errors=True)
    *_, reference = right.values()
    rows = [sweep_row(name, scores[name], right[name], reference) for name in scores]
    out.write("table.csv", csv_table([asdict(rows[0]), *(asdict(row).values() for row in rows)]).encode())
    out.write("table.md", (table := sweep_table(rows)).encode())
    return SweepResult(str(out), rows, table)
