"""All the scores of a set of predictions, and their tables."""

from dataclasses import asdict, dataclass

from mv3d.evaluation.metrics.classification import class_accuracy, confusion_matrix, wilson_interval
from mv3d.evaluation.metrics.retrieval import RECALLS, distance_retrieval
from mv3d.evaluation.metrics.shrec17 import Averages, Synsets, lists_by_class, score_lists
from mv3d.evaluation.predictions import Predictions
from mv3d.storage.folder import Folder
from mv3d.storage.records import csv_table, dump_json


@dataclass(frozen=True)
class ClassScores:
    label: str
    shapes: int
    accuracy: float | None
    precision: float | None
    """The share that is right of the shapes that were given this class."""
    map: float | None


@dataclass(frozen=True)
class Scores:
    model: str
    split: str
    scored: int
    listed: int
    """More than `scored` where meshes were refused."""
    rotate: str | None
    """The dataset's --rotate: none, box, upright or any."""
    accuracy: float
    accuracy_interval: tuple[float, float]
    """Wilson's, at 95%."""
    seen: int | None
    """The scored shapes that have a copy, rescaled or mirrored too, among the training shapes. None if unknown."""
    unseen_accuracy: float | None
    """On the others, if there are any."""
    class_accuracy: float
    map: float | None
    """Under the standard protocol."""
    pvrnet_map: float | None
    shrec17: dict[str, Averages]
    """micro and macro. Classes count as synsets with no finer ones."""
    classes: list[ClassScores]
    confusion: list[list[int]]
    """Rows are true classes and columns predicted ones, in the order of `classes`."""
    precision_recall: dict[str, list[float]]
    """By protocol, the interpolated precision at recalls of 0, 0.05 … 1."""
    folder: str | None = None
    report: str | None = None


def score(predictions: Predictions) -> Scores:
    labels, predicted, embeddings = predictions.labels, predictions.predicted, predictions.embeddings
    confusion, seen = confusion_matrix(predicted, labels, len(predictions.classes)), predictions.seen
    retrieval = {} if embeddings is None else distance_retrieval(embeddings, labels)
    micro, macro, curve = score_lists(Synsets(labels, labels), enumerate(lists_by_class(predictions.logits)))
    right, shapes, given = confusion.diagonal().tolist(), confusion.sum(axis=1).tolist(), confusion.sum(axis=0).tolist()
    classes = [
        ClassScores(
            name,
            shapes[i],
            right[i] / shapes[i] if shapes[i] else None,
            right[i] / given[i] if given[i] else None,
            float(retrieval["standard"].precisions[labels == i].mean()) if retrieval and shapes[i] > 1 else None,
        )
        for i, name in enumerate(predictions.classes)
    ]
    return Scores(
        **{name: predictions.about[name] for name in ("model", "split", "listed", "rotate")},
        scored=len(labels),
        accuracy=sum(right) / len(labels),
        accuracy_interval=wilson_interval(sum(right), len(labels)),
        seen=None if seen is None else int(seen.sum()),
        unseen_accuracy=None if seen is None or seen.all() else float((predicted == labels)[~seen].mean()),
        class_accuracy=class_accuracy(predicted, labels),
        map=retrieval["standard"].map if retrieval else None,
        pvrnet_map=retrieval["pvrnet"].map if retrieval else None,
        shrec17={"micro": micro, "macro": macro},
        classes=classes,
        confusion=confusion.tolist(),
        precision_recall={name: found.curve for name, found in retrieval.items() if found.curve} | {"shrec17": curve},
    )


def save_tables(folder: Folder, scores: Scores) -> None:
    names, curves = [row.label for row in scores.classes], scores.precision_recall
    tables = {
        "classes": [vars(scores.classes[0]).keys(), *(vars(row).values() for row in scores.classes)],
        "confusion": [["true", *names], *([name, *row] for name, row in zip(names, scores.confusion, strict=True))],
        "precision-recall": [["recall", *curves], *zip(RECALLS.round(2).tolist(), *curves.values(), strict=True)],
    }
    for name, rows in tables.items():
        folder.write(f"{name}.csv", csv_table(rows).encode(errors="surrogateescape"))  # type: ignore[arg-type]
    folder.write("scores.json", dump_json(asdict(scores)))
