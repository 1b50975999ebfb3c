"""sweep: a set of variants, each trained and scored for every seed and fold, as one table."""

import logging
import re
import shutil
import statistics
from collections import defaultdict
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from mv3d.datasets.catalog import csv_table
from mv3d.datasets.folder import Folder
from mv3d.datasets.ownership import SWEEP, claim_folder
from mv3d.errors import UsageError
from mv3d.metrics.classification import wilson_interval
from mv3d.metrics.paired import paired_difference
from mv3d.pipelines.experiments.sets import rows_of
from mv3d.pipelines.scoring.running import run_on_split
from mv3d.pipelines.scoring.scores import Scores
from mv3d.pipelines.training.devices import choose_hardware
from mv3d.pipelines.training.identity import check_same_recipe, check_unchanged
from mv3d.pipelines.training.request import resolve
from mv3d.pipelines.training.runs import is_finished
from mv3d.pipelines.training.team import is_launched
from mv3d.pipelines.training.train import train_request
from mv3d.reports.wording import markdown, percent, points
from mv3d.settings import EvalSettings, SharedTrainSettings, SweepSettings, TrainSettings
from mv3d.settings.keywords import with_keywords

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Row:
    name: str
    runs: int
    accuracy: float
    accuracy_sd: float | None
    """Each spread is the standard deviation over the runs."""
    accuracy_low: float
    accuracy_high: float
    """Wilson's 95% interval, for the number of distinct shapes scored."""
    class_accuracy: float
    class_accuracy_sd: float | None
    map: float | None
    map_sd: float | None
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    """In accuracy, less the last row's, paired by shape."""


@dataclass(frozen=True)
class SweepResult:
    folder: str
    rows: list[Row]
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
    repeats = _planned_runs(settings, out)
    claim_folder(out, SWEEP)
    _check_finished(repeats)
    scores: dict[str, list[Scores]] = defaultdict(list)
    right: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for repeat, runs in repeats.items():
        shared = Path(out.location, f".shared-{repeat}")
        for name, run in runs.items():
            log.info("%s, %s", name, repeat)
            if not _is_finished(run):
                train_request(resolve(run), choose_hardware(run.device, run.workers), shared)
            own = EvalSettings(run=str(run.out), data=run.data, split=settings.split, device=run.device)
            scoring = run_on_split(own, shared)
            scores[name].append(scoring.finish())
            predictions = scoring.predictions
            for key, is_right in zip(predictions.keys, predictions.guesses == predictions.labels, strict=True):
                right[name][key].append(is_right)
        shutil.rmtree(shared, ignore_errors=True)
    *_, reference = right.values()
    rows = [_row(name, scores[name], right[name], reference) for name in scores]
    out.write("table.csv", csv_table([asdict(rows[0]), *(asdict(row).values() for row in rows)]).encode())
    out.write("table.md", (table := _table(rows)).encode())
    return SweepResult(str(out), rows, table)


def _planned_runs(settings: SweepSettings, out: Folder) -> dict[str, dict[str, TrainSettings]]:
    """By repeat, and then by row. Every row is checked before the first is trained."""
    if settings.folds and settings.trials:
        raise UsageError("Give --folds or --trials, not both.")
    rows = rows_of(str(settings.set))
    folders = {name: re.sub(r"[^\w]+", "-", name.lower()).strip("-") or "row" for name in rows}
    if len(set(folders.values())) < len(rows):
        raise UsageError(
            f"Two rows of {settings.set} would share a folder. Let their names differ in letters or digits."
        )
    cuts: dict[str, dict[str, Any]] = {
        f"-fold-{i}": {"fold": f"{i}/{settings.folds}"} for i in range(settings.folds or 0)
    }
    cuts |= {f"-trial-{i}": {"trial": i} for i in range(settings.trials or 0)}
    common = {field.name: getattr(settings, field.name) for field in fields(SharedTrainSettings)}
    repeats: dict[str, dict[str, TrainSettings]] = defaultdict(dict)
    for seed in range(settings.seeds):
        for suffix, cut in (cuts or {"": {}}).items():
            for name, row in rows.items():
                repeat = f"seed-{seed}{suffix}"
                own = common | row | cut | {"override": settings.override + row.get("override", ())}
                repeats[repeat][name] = TrainSettings(**own, seed=seed, out=str(out / folders[name] / repeat))
    for name, run in next(iter(repeats.values())).items():
        if not resolve(run).shapes.validation and settings.split == "val":
            raise UsageError(
                f"The row {name} holds no shapes out, as with paper. Give --folds in place of --split val."
            )
    return repeats


def _is_finished(run: TrainSettings) -> bool:
    return is_finished(Folder.at(str(run.out)))


def _check_finished(repeats: dict[str, dict[str, TrainSettings]]) -> None:
    """That the runs which are kept are like those still to be trained."""
    planned = [(name, run) for runs in repeats.values() for name, run in runs.items()]
    finished = [(name, run) for name, run in planned if _is_finished(run)]
    for _, run in finished:
        check_unchanged(resolve(run))
    if len(finished) < len(planned):
        for run in dict(finished).values():  # one of each row
            check_same_recipe(resolve(run))


def _row(name: str, scores: list[Scores], right: dict[str, list[bool]], reference: dict[str, list[bool]]) -> Row:
    def mean_and_spread(score: str) -> tuple[Any, float | None]:
        values = [value for own in scores if (value := getattr(own, score)) is not None]
        return statistics.fmean(values) if values else None, statistics.stdev(values) if len(values) > 1 else None

    accuracy, spread = mean_and_spread("accuracy")
    paired: tuple[float, ...] = ()
    if right is not reference and right.keys() == reference.keys():
        gap = paired_difference(*(np.array([np.mean(own[key]) for key in right]) for own in (right, reference)))  # type: ignore[arg-type]
        paired = (gap.difference, *gap.interval)
    interval = wilson_interval(accuracy * len(right), len(right))
    return Row(
        name,
        len(scores),
        accuracy,
        spread,
        *interval,
        *mean_and_spread("class_accuracy"),
        *mean_and_spread("map"),
        *paired,
    )


def _table(rows: list[Row]) -> str:
    def spread(mean: float | None, deviation: float | None) -> str:
        return percent(mean) + ("" if deviation is None else f" ± {100 * deviation:.1f}")

    heading = ["", "runs", "accuracy", "95% interval", "class accuracy", "mAP", f"less {rows[-1].name}, in points"]
    cells = [
        [
            row.name,
            str(row.runs),
            spread(row.accuracy, row.accuracy_sd),
            f"{100 * row.accuracy_low:.1f} to {100 * row.accuracy_high:.1f}",
            spread(row.class_accuracy, row.class_accuracy_sd),
            spread(row.map, row.map_sd),
            ""
            if row.difference is None
            else points(row.difference, (row.difference_low or 0, row.difference_high or 0)),
        ]
        for row in rows
    ]
    return markdown([line if len(rows) > 1 else line[:-1] for line in (heading, *cells)])
