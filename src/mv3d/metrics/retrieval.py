"""Retrieval scores."""

import numpy as np
from numpy.typing import NDArray

_DISTANCES_AT_ONCE = 4_000_000


def standard_map(embeddings: NDArray[np.floating], labels: NDArray[np.integer]) -> float | None:
    """Each shape queries all the others by Euclidean distance; full ranking, not interpolated.

    A query that is alone in its class has no score. Shapes at equal distances all take the last of their ranks, so
    the order of the shapes cannot matter.
    """
    points = embeddings.astype(np.float64) - embeddings.mean(axis=0, dtype=np.float64)
    squares, precisions = np.square(points).sum(axis=1), []
    step = max(1, _DISTANCES_AT_ONCE // len(points))
    for first in range(0, len(points), step):
        for query, distances in enumerate(squares - 2 * points[first : first + step] @ points.T, first):
            others, same = np.delete(distances, query), np.delete(labels, query) == labels[query]
            if same.any():
                hits = np.sort(others[same])
                ranks = np.searchsorted(np.sort(others), hits, side="right")
                precisions.append((np.searchsorted(hits, hits, side="right") / ranks).mean())
    return float(np.mean(precisions)) if precisions else None
