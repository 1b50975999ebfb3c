"""A run's report: what it shows, and which shapes it pictures."""

import csv
import io
from collections.abc import Mapping
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np

from mv3d.datasets.columns import POINTS_MEMBER, Column, view_count, view_member
from mv3d.datasets.folder import Folder
from mv3d.datasets.index import Entry, read_packed
from mv3d.datasets.shards import load_points, unpack
from mv3d.metrics.classification import softmax
from mv3d.metrics.retrieval import RECALLS
from mv3d.pipelines.scoring.predictions import Predictions
from mv3d.pipelines.scoring.scores import Scores
from mv3d.pipelines.training.runs import METRICS, Run
from mv3d.reports.charts import Chart, line_chart
from mv3d.reports.pages import render_page
from mv3d.reports.pictures import SIDE, cloud_picture, data_uri, view_picture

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
    kind = "views" if "views" in columns else "points"
    members = cache(lambda row: unpack(next(read_packed(columns[kind], [entries[row]]))))

    def picture(row: int, view: int | None = None) -> str:
        if kind == "points":
            return data_uri([cloud_picture(load_points(members(row)[POINTS_MEMBER]), np.array([1, -1, 0.8]))])
        shown, side = (front, 2 * SIDE) if view is None else (view, SIDE)
        return data_uri([view_picture(members(row)[view_member(shown)], side)])

    front = _front_view(columns[kind]) if kind == "views" else 0
    labels, guesses = predictions.labels, predictions.guesses
    sureness = softmax(predictions.logits / (run.temperature or 1)).max(axis=1)
    wrong = np.flatnonzero(guesses != labels)
    firsts = np.unique(labels, return_index=True)[1]
    samples = firsts[np.unique(np.linspace(0, len(firsts) - 1, _QUERIES).round().astype(int))].tolist()
    errors = np.bincount(np.r_[labels[wrong], guesses[wrong]], minlength=len(run.classes))
    return {
        "scores": scores,
        "predictions": predictions,
        "picture": picture,
        "sureness": sureness,
        "wrong": len(wrong),
        "mistakes": wrong[np.argsort(-sureness[wrong], kind="stable")][:_MISTAKES].tolist(),
        "shown_classes": sorted(np.argsort(-errors, kind="stable")[:_CLASSES].tolist()),
        "retrieval": line_chart("precision", "recall", RECALLS.tolist(), scores.precision_recall, in_percent=True),
        "queries": {query: _neighbours(predictions, query) for query in samples},
        "explained": {row: _explanation(predictions, row, columns[kind]) for row in samples[::2][:_EXPLAINED]},
    }


def _front_view(column: Column) -> int:
    """The camera nearest to a three-quarter view from above."""
    return int((np.array(column.recipe["cameras"]["world_to_camera"])[:, 2, :3] @ [-0.7, 1, -0.7]).argmax())


def _neighbours(predictions: Predictions, query: int) -> list[int]:
    assert predictions.embeddings is not None
    order = np.linalg.norm(predictions.embeddings - predictions.embeddings[query], axis=1).argsort()
    return order[order != query][:_NEIGHBOURS].tolist()


def _explanation(predictions: Predictions, row: int, column: Column) -> dict[str, list[tuple[int, str]]]:
    """Rows of views, each view with a caption."""
    own = {name: values[row] for name, values in predictions.explanation.items()}
    if (scores := own.get("relation_scores")) is not None:
        return {"by relation score": [(view, f"{scores[view]:.5f}") for view in own["view_order"].tolist()]}
    levels = [views.tolist() for name, views in own.items() if name.startswith("level_")]
    levels = [list(range(view_count(column.recipe))), *levels] if levels else []
    return {f"level {level}": [(view, str(view)) for view in views] for level, views in enumerate(levels)}
