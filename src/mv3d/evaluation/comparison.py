"""Two models' scores on the same shapes, paired."""

from dataclasses import dataclass

import numpy as np

from mv3d.errors import UsageError
from mv3d.evaluation.metrics.paired import Difference, mcnemar_p, paired_difference
from mv3d.evaluation.metrics.retrieval import distance_retrieval
from mv3d.evaluation.predictions import Predictions


@dataclass(frozen=True)
class Comparison:
    first: str
    second: str
    shapes: int
    accuracy: Difference
    class_accuracy: Difference
    map: Difference | None
    only_first: int
    only_second: int
    """Shapes that this one alone classifies rightly."""
    p_value: float
    """Of McNemar's exact test on those."""


def compare_predictions(a: Predictions, b: Predictions, first_name: str, second_name: str) -> Comparison:
    if difference := _test_set_difference(a, b):
        raise UsageError(f"The two were scored on different test sets: {difference}. Score both with the same --data.")
    orders = [np.argsort(side.keys) for side in (a, b)]
    right = [(side.predicted == side.labels)[order] for side, order in zip((a, b), orders, strict=True)]
    labels = a.labels[orders[0]]
    queries, retrieval = np.bincount(labels)[labels] > 1, None
    if a.embeddings is not None and b.embeddings is not None and queries.any():
        ranked = (distance_retrieval(x[o], labels) for x, o in zip((a.embeddings, b.embeddings), orders, strict=True))
        first, second = (protocols["standard"].precisions[queries] for protocols in ranked)
        retrieval = paired_difference(first, second, are_counts=False)
    only = int((right[0] & ~right[1]).sum()), int((right[1] & ~right[0]).sum())
    by_shape, by_class = (paired_difference(right[0], right[1], w) for w in (None, 1 / np.bincount(labels)[labels]))
    return Comparison(first_name, second_name, len(labels), by_shape, by_class, retrieval, *only, mcnemar_p(*only))


def _test_set_difference(a: Predictions, b: Predictions) -> str | None:
    first, second = ({key: side.classes[i] for key, i in zip(side.keys, side.labels, strict=True)} for side in (a, b))
    if odd := first.keys() ^ second.keys():
        return f"{len(odd):,} shapes are in only one of them"
    if first != second:
        return "their labels differ"
    for name, cause in (("rotate", "their poses differ"), ("shapes", "their files differ")):
        if len({side.about.get(name) for side in (a, b)} - {None}) > 1:
            return cause
    return None
