"""Retrieval by the Euclidean distance of embeddings, under the standard protocol and PVRNet's."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

RECALLS = np.linspace(0, 1, 21)
PVRNET_DEPTH = 1000
_DISTANCES_AT_ONCE = 4_000_000


class Retrieval(NamedTuple):
    precisions: NDArray[np.float64]
    """Each query's average precision; NaN for a shape that is no query."""
    curves: NDArray[np.float64]
    """(Q, 21): each query's interpolated precision at RECALLS."""

    @property
    def map(self) -> float | None:
        return float(np.nanmean(self.precisions)) if np.isfinite(self.precisions).any() else None

    @property
    def curve(self) -> list[float]:
        return [] if self.map is None else self.curves[np.isfinite(self.precisions)].mean(axis=0).tolist()


def _interpolated(precisions: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.maximum.accumulate(precisions[::-1])[::-1]


def precision_curve(precisions: NDArray[np.float64], relevant: int) -> NDArray[np.float64]:
    """From the precision at each hit. Zero at a recall that the list does not reach."""
    needed = np.ceil(RECALLS * relevant - 1e-9).astype(int).clip(1)
    return np.r_[_interpolated(precisions), 0][np.minimum(needed - 1, len(precisions))]


def _hits(embeddings: NDArray, labels: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """For each query and each other shape of its class, nearest first: the hits so far, and the rank.

    Shapes at equal distances all take the last of their ranks, so the order of the shapes cannot matter.
    """
    points = embeddings.astype(np.float64) - embeddings.mean(axis=0, dtype=np.float64)
    squares, step = np.square(points).sum(axis=1), max(1, _DISTANCES_AT_ONCE // len(points))
    for first in range(0, len(points), step):
        for query, distances in enumerate(squares - 2 * points[first : first + step] @ points.T, first):
            distances[query] = np.inf
            hits = np.sort(distances[labels == labels[query]])[:-1]
            distances.sort()
            yield np.searchsorted(hits, hits, side="right"), np.searchsorted(distances, hits, side="right")


def distance_retrieval(embeddings: NDArray[np.floating], labels: NDArray[np.integer]) -> dict[str, Retrieval]:
    """standard: each shape queries the others; the full ranking, not interpolated. A shape alone in its class is none.

    pvrnet: the query stays in the gallery; the first 1,000; interpolated precision, divided by the hits found.
    """
    standard, pvrnet = (Retrieval(np.full(len(labels), np.nan), np.zeros((len(labels), len(RECALLS)))) for _ in "sp")
    for query, (hits, ranks) in enumerate(_hits(embeddings, labels)):
        if len(hits):
            standard.precisions[query] = (hits / ranks).mean()
            standard.curves[query] = precision_curve(hits / ranks, len(hits))
        found = np.r_[1.0, ((hits + 1) / (ranks + 1))[ranks < PVRNET_DEPTH]]
        pvrnet.precisions[query], pvrnet.curves[query] = _interpolated(found).mean(), precision_curve(found, len(found))
    return {"standard": standard, "pvrnet": pvrnet}
