"""A run's report: what it shows, and which shapes it draws."""

import csv
import io
from collections.abc import Mapping
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np

from mv3d.datasets.columns import Column
from mv3d.datasets.entries import Entry, read_encoded
from mv3d.datasets.previews import preview
from mv3d.evaluation.metrics.retrieval import RECALLS
from mv3d.evaluation.predictions import Predictions
from mv3d.evaluation.scores import Scores
from mv3d.preprocess.config import view_count
from mv3d.reports.charts import Chart, line_chart
from mv3d.reports.images import data_uri
from mv3d.reports.pages import render_page
from mv3d.runs.calibration import softmax
from mv3d.runs.record import METRICS, Run
from mv3d.storage.folder import Folder

REPORT = "report.html"
_MISTAKES, _QUERIES, _NEIGHBOURS, _EXPLAINED, _CLASSES = 12, 6, 7, 3, 40

Shown = tuple[Predictions, Scores, Mapping[str, Column], list[Entry]]


def write_report(out: Folder, run_folder: Folder, name: str, run: Run, shown: Shown | None) -> None:
    """Without `shown`, it has only the training curves."""
    values = {"scores": None} if shown is None else _findings(run, *shown)
    out.write(REPORT, render_page("run.html", name=name, run=run, curves=_curves(run_folder), **values))


def _curves(folder: Folder) -> list[Chart]:
    rows = csv.DictReader(io.StringIO((folder.read_if_present(METRICS) or b"").decode()))
    charts = []
    for stage, group in groupby(rows, key=lambda row: row["stage"]):
        epochs = list(group)
        for title, lines in (
            ("loss", {"training": "loss", "validation": "val_loss"}),
            ("validation accuracy", {"by shape": "val_accuracy", "by class": "val_class_accuracy"}),
        ):
            series = {line: [float(row[key]) for row in epochs] for line, key in lines.items() if epochs[0][key]}
            if series:
                steps = range(1, len(epochs) + 1)
                charts.append(line_chart(f"{stage}: {title}", "epoch", steps, series, in_percent=title != "loss"))
    return charts


def _findings(
    run: Run, predictions: Predictions, scores: Scores, columns: Mapping[str, Column], entries: list[Entry]
) -> dict[str, Any]:
    column = next(iter(columns.values()))
    members = cache(lambda row: next(read_encoded(column, [entries[row]])))
    labels, predicted = predictions.labels, predictions.predicted
    confidence = softmax(predictions.logits / (run.temperature or 1)).max(axis=1)
    wrong = np.flatnonzero(predicted != labels)
    firsts = np.unique(labels, return_index=True)[1]
    samples = firsts[np.unique(np.linspace(0, len(firsts) - 1, _QUERIES).round().astype(int))].tolist()
    errors = np.bincount(np.r_[labels[wrong], predicted[wrong]], minlength=len(run.classes))
    return {
        "scores": scores,
        "predictions": predictions,
        "image": lambda row, view=None: data_uri([preview(column, members(row), view)]),
        "confidence": confidence,
        "wrong": len(wrong),
        "mistakes": wrong[np.argsort(-confidence[wrong], kind="stable")][:_MISTAKES].tolist(),
        "shown_classes": sorted(np.argsort(-errors, kind="stable")[:_CLASSES].tolist()),
        "retrieval": line_chart("precision", "recall", RECALLS.tolist(), scores.precision_recall, in_percent=True),
        "queries": {query: _neighbours(predictions, query) for query in samples},
        "explained": {row: _explanation(predictions, row, column) for row in samples[::2][:_EXPLAINED]},
    }


def _neighbours(predictions: Predictions, query: int) -> list[int]:
    assert predictions.embeddings is not None
    order = np.linalg.norm(predictions.embeddings - predictions.embeddings[query], axis=1).argsort()
    return order[order != query][:_NEIGHBOURS].tolist()


def _explanation(predictions: Predictions, row: int, column: Column) -> dict[str, list[tuple[int, str]]]:
    """Rows of views, each view with a caption."""
    shown = {name: values[row] for name, values in predictions.explanation.items()}
    if (scores := shown.get("relation_scores")) is not None:
        return {"by relation score": [(view, f"{scores[view]:.5f}") for view in shown["view_order"].tolist()]}
    levels = [views.tolist() for name, views in shown.items() if name.startswith("level_")]
    levels = [list(range(view_count(column.config))), *levels] if levels else []
    return {f"level {level}": [(view, str(view)) for view in views] for level, views in enumerate(levels)}
