"""The scores of the SHREC'17 large-scale retrieval track, and view-GCN's way of making its lists."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mv3d.evaluation.metrics.retrieval import precision_curve
from mv3d.runs.calibration import softmax

DEPTH = 1000
_DISCOUNTS = 1 / np.log2(np.arange(1, DEPTH + 1).clip(2))


@dataclass(frozen=True)
class Averages:
    precision: float
    recall: float
    f1: float
    map: float
    ndcg: float


class Synsets(NamedTuple):
    """One split's shapes, in the order of the track's list. A shape with no finer class has its synset twice."""

    synsets: NDArray[np.integer]
    sub_synsets: NDArray[np.integer]

    def grades(self, query: int, shapes: NDArray[np.integer]) -> NDArray[np.integer]:
        synset, subs = self.synsets[query], self.sub_synsets[shapes]
        return (self.synsets[shapes] == synset) * np.where(subs == self.sub_synsets[query], 3, 1 + (subs == synset))

    def score(self, query: int, results: NDArray[np.integer]) -> NDArray[np.float64]:
        """The five scores, followed by the precision-recall curve."""
        members = np.flatnonzero(self.synsets == self.synsets[query])[:DEPTH]
        grades, ideal = self.grades(query, results), np.sort(self.grades(query, members))[::-1]
        ranks, depth = np.flatnonzero(grades) + 1, min(len(results), len(members))
        at_hits = np.arange(1, len(ranks) + 1) / ranks
        precision, recall = len(ranks) / max(1, len(results)), len(ranks) / len(members)
        f1 = 2 * precision * recall / (precision + recall or 1)
        ndcg = grades[:depth] @ _DISCOUNTS[:depth] / (ideal @ _DISCOUNTS[: len(ideal)])
        return np.r_[precision, recall, f1, at_hits.sum() / len(members), ndcg, precision_curve(at_hits, len(members))]


def score_lists(synsets: Synsets, lists: Iterable[tuple[int, NDArray]]) -> tuple[Averages, Averages, list[float]]:
    """From each query's results: the mean over queries (micro), over synsets (macro), and the mean curve."""
    synsets, rows = zip(
        *((synsets.synsets[query], synsets.score(query, results)) for query, results in lists), strict=True
    )
    scores, of = np.array(rows), np.array(synsets)
    micro, macro = scores.mean(axis=0), np.mean([scores[of == synset].mean(axis=0) for synset in set(synsets)], axis=0)
    return Averages(*micro[:5].tolist()), Averages(*macro[:5].tolist()), micro[5:].tolist()


def lists_by_class(logits: NDArray[np.floating]) -> list[NDArray[np.intp]]:
    """For each shape: those that are predicted as its class, by falling probability."""
    predicted, order = logits.argmax(axis=1), np.argsort(-softmax(logits).max(axis=1), kind="stable")
    lists = {label: order[predicted[order] == label][:DEPTH] for label in set(predicted.tolist())}
    return [lists[label] for label in predicted.tolist()]
