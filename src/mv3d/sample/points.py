"""Points on a surface: uniform by area, and in farthest-point order."""

import zlib

import numpy as np
from numpy.typing import NDArray

from mv3d.jit import kernel, step
from mv3d.lanes import LANES, lane_numbers, load, maximum, minimum, store, where
from mv3d.sample.poisson import poisson_points

MIN_CANDIDATES = 10_000
CANDIDATES_PER_POINT = 8


def sample_surface(triangles: NDArray[np.float32], count: int, method: str = "fps") -> NDArray[np.float32]:
    """(F, 3, 3) -> (count, 3), seeded by the triangles. Every prefix of the result is a sample of the same kind."""
    triangles = np.ascontiguousarray(triangles, np.float32)
    random = np.random.default_rng(zlib.crc32(triangles.data))
    if method == "uniform":
        return _by_area(triangles, random.random((count, 3)))[random.permutation(count)]
    if method == "poisson":
        candidates = poisson_points(triangles, count, int(random.integers(2**31)))
    else:
        candidates = _by_area(triangles, random.random((max(MIN_CANDIDATES, CANDIDATES_PER_POINT * count), 3)))
    return candidates[farthest_order(candidates, count, random.integers(len(candidates)))]


@step
def _cumulative_areas(t: NDArray) -> NDArray:
    areas, total = np.empty(len(t)), 0.0
    for i in range(len(t)):
        ux, uy, uz = t[i, 1, 0] - t[i, 0, 0], t[i, 1, 1] - t[i, 0, 1], t[i, 1, 2] - t[i, 0, 2]
        wx, wy, wz = t[i, 2, 0] - t[i, 0, 0], t[i, 2, 1] - t[i, 0, 1], t[i, 2, 2] - t[i, 0, 2]
        total += np.sqrt((uy * wz - uz * wy) ** 2 + (uz * wx - ux * wz) ** 2 + (ux * wy - uy * wx) ** 2)
        areas[i] = total
    return areas


@kernel
def _by_area(triangles: NDArray, randoms: NDArray) -> NDArray:
    """One point in each of N equal shares of the area, from (N, 3) numbers in [0, 1)."""
    areas = _cumulative_areas(triangles)
    points, face = np.empty(randoms.shape, np.float32), 0
    for i in range(len(points)):
        while face < len(areas) - 1 and areas[face] <= (i + randoms[i, 0]) / len(points) * areas[-1]:
            face += 1
        along, across = np.sqrt(randoms[i, 1]), randoms[i, 2]
        for axis in range(3):
            a, b, c = triangles[face, 0, axis], triangles[face, 1, axis], triangles[face, 2, axis]
            points[i, axis] = a + along * (b - a + across * (c - b))
    return points


@kernel
def farthest_order(points: NDArray, count: int, first: int) -> NDArray:
    """Indices of `count` of the (N, 3) points, each the farthest from all before it."""
    padded = -(-len(points) // LANES) * LANES
    rows = np.full(4 * padded, -1, np.float32)  # x, y, z, and the squared distance to the chosen points
    for i in range(len(points)):
        rows[i], rows[padded + i], rows[2 * padded + i] = points[i, 0], points[i, 1], points[i, 2]
        rows[3 * padded + i] = np.inf
    order, winners = np.empty(count, np.int64), np.empty(2 * LANES, np.float32)
    for k in range(count):
        order[k] = first
        x, y, z = rows[first], rows[padded + first], rows[2 * padded + first]
        index = lane_numbers()
        best, best_index = index * 0 - 1, index
        for at in range(0, padded, LANES):
            dx, dy, dz = load(rows, at) - x, load(rows, padded + at) - y, load(rows, 2 * padded + at) - z
            distance = minimum(dx * dx + dy * dy + dz * dz, load(rows, 3 * padded + at))
            store(rows, 3 * padded + at, distance)
            best_index, best = where(best < distance, index, best_index), maximum(distance, best)
            index = index + LANES
        store(winners, 0, best)
        store(winners, LANES, best_index)
        first = int(winners[LANES + winners[:LANES].argmax()])
    return order
