"""Finding shapes that look alike, from small descriptors."""

import numpy as np
from numpy.typing import NDArray

_AXES, _BLOCK = 24, 256


def near_pairs(
    descriptors: NDArray[np.float32], kinds: NDArray[np.integer], radius: float
) -> list[tuple[int, int, float]]:
    """Each row's nearest row of another kind, where that is within `radius`. Each pair comes once, the closest first.

    Distances along principal axes never exceed the true ones. So the first axis bounds the rows to compare, and the
    first few pick those worth measuring in full.
    """
    if len(descriptors) < 2:
        return []
    sample = descriptors[:: 1 + len(descriptors) // 2000]
    axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2][:_AXES]
    coarse = descriptors @ axes.T - sample.mean(axis=0) @ axes.T
    order = np.argsort(coarse[:, 0])
    coarse, kinds, squares = coarse[order], kinds[order], np.square(coarse[order]).sum(axis=1)
    pairs = {}
    for start in range(0, len(order), _BLOCK):
        rows = slice(start, start + _BLOCK)
        low, high = np.searchsorted(
            coarse[:, 0], [coarse[rows][0, 0] - 1.01 * radius, coarse[rows][-1, 0] + 1.01 * radius]
        )
        gaps = squares[low:high] - 2 * coarse[rows] @ coarse[low:high].T
        gaps[kinds[rows, None] == kinds[low:high]] = np.inf
        limits = 1.01 * radius**2 - squares[rows]
        for row in np.flatnonzero(gaps.min(axis=1, initial=np.inf) <= limits):
            nearest = np.flatnonzero(gaps[row] <= limits[row])
            if len(nearest) > _BLOCK:  # a crowd of look-alikes: any of the nearest will do
                nearest = nearest[np.argpartition(gaps[row, nearest], _BLOCK)[:_BLOCK]]
            own, others = order[start + row], order[low + nearest]
            distances = np.linalg.norm(descriptors[others] - descriptors[own], axis=1)
            if distances.min() <= radius:
                pairs[tuple(sorted((int(own), int(others[distances.argmin()]))))] = float(distances.min())
    return sorted(((a, b, distance) for (a, b), distance in pairs.items()), key=lambda pair: (pair[2], pair[:2]))
