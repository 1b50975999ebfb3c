"""A sweep's table: each row's scores over its runs, paired with the last row's."""

import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from mv3d.evaluation.metrics.classification import wilson_interval
from mv3d.evaluation.metrics.paired import paired_difference
from mv3d.evaluation.scores import Scores
from mv3d.reports.wording import markdown, percent, points


@dataclass(frozen=True)
class SweepRow:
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


def sweep_row(
    name: str, scores: list[Scores], right: dict[str, list[bool]], reference: dict[str, list[bool]]
) -> SweepRow:
    def mean_and_spread(score: str) -> tuple[Any, float | None]:
        values = [value for run in scores if (value := getattr(run, score)) is not None]
        return statistics.fmean(values) if values else None, statistics.stdev(values) if len(values) > 1 else None

    accuracy, spread = mean_and_spread("accuracy")
    paired: tuple[float, ...] = ()
    if right is not reference and right.keys() == reference.keys():
        gap = paired_difference(*(np.array([np.mean(row[key]) for key in right]) for row in (right, reference)))  # type: ignore[arg-type]
        paired = (gap.difference, *gap.interval)
    interval = wilson_interval(accuracy * len(right), len(right))
    return SweepRow(
        name,
        len(scores),
        accuracy,
        spread,
        *interval,
        *mean_and_spread("class_accuracy"),
        *mean_and_spread("map"),
        *paired,
    )


def sweep_table(rows: list[SweepRow]) -> str:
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
