"""A shape's proportions and surface directions, as one vector. Views show these poorly."""

import numpy as np
from numpy.typing import NDArray

from mv3d.geometry.alignment import oriented_points

LENGTH = 8 * 4**3 + 3 * 4 * 6
_POINTS, _PAIRS = 1024, 30_000
_SLANTS, _TWISTS = (0.05, 0.4, 0.8), (0.05, 0.7, 0.99)
"""Edges of the bins for cosines. Right angles and parallels have bins of their own."""


def shape_histogram(triangles: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of a surface that is centred in its box. Indexes store it, so it is fixed. Its length is 1.

    It holds the square roots of two histograms, so that a dot product is their Bhattacharyya coefficient.
    """
    points, normals = oriented_points(triangles, _POINTS)
    counts = _point_pair_features(points, normals), _box_profile(points, normals, np.abs(triangles).max(axis=(0, 1)))
    return np.sqrt(np.concatenate([count / (2 * count.sum()) for count in counts]), dtype=np.float32)


def _point_pair_features(points: NDArray, normals: NDArray) -> NDArray[np.intp]:
    """Of pairs of points: their distance, each normal's angle to the line between them, and that to the other."""
    first, second = np.random.RandomState(0).randint(len(points), size=(2, _PAIRS))
    lines = points[first] - points[second]
    lengths = np.linalg.norm(lines, axis=1) + 1e-9
    slants = [np.abs(np.einsum("na,na->n", normals[end], lines)) / lengths for end in (first, second)]
    twists = np.abs(np.einsum("na,na->n", normals[first], normals[second]))
    reach = (8 * np.sqrt(lengths / (2.2 * np.sqrt(np.mean(lengths**2))))).astype(int).clip(max=7)
    angles = *np.digitize([np.minimum(*slants), np.maximum(*slants)], _SLANTS), np.digitize(twists, _TWISTS)
    return np.bincount(np.ravel_multi_index((reach, *angles), (8, 4, 4, 4)), minlength=8 * 4**3)


def _box_profile(points: NDArray, normals: NDArray, half_sides: NDArray) -> NDArray[np.intp]:
    """Along each axis, how far out the faces lie that are square to x, to y, to z or to none."""
    shells = (6 * np.abs(points) / (half_sides + 1e-3)).astype(int).clip(max=5)
    facing = np.where(np.abs(normals).max(axis=1) > 0.98, np.abs(normals).argmax(axis=1), 3)
    return np.bincount((24 * np.arange(3) + 6 * facing[:, None] + shells).ravel(), minlength=72)
