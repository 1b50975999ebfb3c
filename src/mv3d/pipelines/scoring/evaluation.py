"""eval and compare. Predictions that were saved, by a run or by anyone, are scored without loading torch."""

from dataclasses import dataclass, replace

import numpy as np

from mv3d.datasets.catalog import open_catalog
from mv3d.datasets.folder import Folder
from mv3d.datasets.ownership import SCORES, claim_folder
from mv3d.errors import UsageError
from mv3d.metrics.paired import Difference, mcnemar_p, paired_difference
from mv3d.metrics.retrieval import distance_retrieval
from mv3d.pipelines.scoring.predictions import Predictions, read_predictions
from mv3d.pipelines.scoring.ranked_lists import write_ranked_lists
from mv3d.pipelines.scoring.running import run_on_split
from mv3d.pipelines.scoring.scores import Scores, save_tables, score
from mv3d.settings import CompareSettings, EvalSettings


def _is_file(settings: EvalSettings) -> bool:
    return str(settings.run).lower().endswith(".npz")


def _predictions(settings: EvalSettings) -> Predictions:
    if _is_file(settings):
        catalog = open_catalog(Folder.at(settings.data)) if settings.data else None
        return read_predictions(str(settings.run), catalog, settings.split)

    return run_on_split(settings).predictions


def evaluate(settings: EvalSettings) -> Scores:
    """Score a run on a split of a dataset that has its recipe, or score a file of any model's predictions."""
    if settings.out:
        claim_folder(Folder.at(settings.out), SCORES)
    if _is_file(settings):
        dataset, predictions = Folder.at(settings.data) if settings.data else None, _predictions(settings)
        scores = score(predictions)
        if settings.out:
            scores = replace(scores, folder=str(Folder.at(settings.out)))
            save_tables(Folder.at(settings.out), scores)
    else:
        scoring = run_on_split(settings)
        dataset, predictions, scores = scoring.subjects.dataset, scoring.predictions, scoring.finish()
    if settings.shrec17:
        write_ranked_lists(Folder.at(settings.shrec17), predictions, dataset)
    return scores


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


def compare(settings: CompareSettings) -> Comparison:
    """The first's scores less the second's, paired by shape."""
    common = {"data": settings.data, "split": settings.split, "device": settings.device}
    a, b = (_predictions(EvalSettings(run=run, **common)) for run in (settings.first, settings.second))  # type: ignore[arg-type]
    if difference := _test_set_difference(a, b):
        raise UsageError(f"The two were scored on different test sets: {difference}. Score both with the same --data.")
    orders = [np.argsort(own.keys) for own in (a, b)]
    right = [(own.guesses == own.labels)[order] for own, order in zip((a, b), orders, strict=True)]
    labels = a.labels[orders[0]]
    queries, retrieval = np.bincount(labels)[labels] > 1, None
    if a.embeddings is not None and b.embeddings is not None and queries.any():
        ranked = (distance_retrieval(x[o], labels) for x, o in zip((a.embeddings, b.embeddings), orders, strict=True))
        first, second = (own["standard"].precisions[queries] for own in ranked)
        retrieval = paired_difference(first, second, are_counts=False)
    only = int((right[0] & ~right[1]).sum()), int((right[1] & ~right[0]).sum())
    by_shape, by_class = (paired_difference(right[0], right[1], w) for w in (None, 1 / np.bincount(labels)[labels]))
    return Comparison(
        str(settings.first), str(settings.second), len(labels), by_shape, by_class, retrieval, *only, mcnemar_p(*only)
    )


def _test_set_difference(a: Predictions, b: Predictions) -> str | None:
    first, second = ({key: own.classes[i] for key, i in zip(own.keys, own.labels, strict=True)} for own in (a, b))
    if odd := first.keys() ^ second.keys():
        return f"{len(odd):,} shapes are in only one of them"
    if first != second:
        return "their labels differ"
    for name, cause in (("rotate", "their poses differ"), ("shapes", "their files differ")):
        if len({own.about.get(name) for own in (a, b)} - {None}) > 1:
            return cause
    return None
