"""The box that a shape naturally lies in, and the axis that it seems to stand on."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull, KDTree, QhullError

from mv3d.geometry.alignment import Frame, covariance, normals_and_weights, oriented_points

_NORMALS, _EDGES, _POINTS = 512, 8, 1024
_FLAT, _PARALLEL = 0.9995, 0.998
"""Cosines."""
_FACES_WEIGHT, _VOLUME_WEIGHT, _SKEW_WEIGHT = 3.0, 0.3, 0.7
"""Faces square to the axes decide for machined parts, and principal axes for the rest."""
_FILES_HEADING_BONUS = 0.3
_LEAST_LEAD = 0.1

RESTING_POSES = [np.roll(np.diag([1.0, sign, sign]), turns, axis=1) for turns in range(3) for sign in (1, -1)]
"""Rotations that stand a box on each of its six sides."""
HEADINGS = [np.linalg.matrix_power(np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]), turns) for turns in range(4)]
"""Quarter turns about the up axis."""


def box_frame(triangles: NDArray[np.float32], upright: bool = False) -> Frame:
    """Axes along the shape's box, the longest first, whichever way it lies. With `upright`, z stays as it is."""
    corners, hull = _convex_hull(triangles)
    normals, spread = oriented_points(triangles, _NORMALS)[1], covariance(hull)[0]
    if upright:
        x, z = np.r_[np.linalg.eigh(spread[:2, :2])[1][:, 1], 0], np.eye(3)[2]
        frames = np.array([np.eye(3), [x, np.cross(z, x), z], *_frames_about(z, corners)])
    else:
        principal = np.linalg.eigh(spread)[1].T
        flats = _commonest(*normals_and_weights(hull), 4) + _commonest(normals, np.ones(_NORMALS), 3)
        frames = np.array([principal, *(frame for up in (*flats, *principal) for frame in _frames_about(up, corners))])
    sides = np.array([np.ptp(corners @ frame.T, axis=0) for frame in frames])
    spreads = frames @ spread @ frames.transpose(0, 2, 1)
    scales = np.sqrt(np.einsum("kii->ki", spreads) + 1e-3 * np.trace(spread))
    skews = np.triu(np.abs(spreads) / scales[:, None] / scales[..., None], 1).sum(axis=(1, 2))
    squareness = ((frames @ normals.T) ** 16).sum(axis=1).mean(axis=1)
    costs = _VOLUME_WEIGHT * np.log(sides + 0.02).sum(axis=1) + _SKEW_WEIGHT * skews - _FACES_WEIGHT * squareness
    costs[0] -= _FILES_HEADING_BONUS * upright
    best = costs.argmin()
    order = [*np.argsort(-sides[best, :2]), 2] if upright else np.argsort(-sides[best])
    x, _, z = frames[best][order]
    return np.stack([x, np.cross(z, x), z])


def heavy_side_down(frame: Frame, triangles: NDArray[np.float32]) -> Frame:
    """Of a box's four flips, the one that has the surface's centroid lowest and hindmost. The clearer axes decide."""
    turned = triangles.astype(np.float64) @ frame.T
    low, high = turned.min(axis=(0, 1)), turned.max(axis=(0, 1))
    offsets = (normals_and_weights(turned)[1] @ turned.mean(axis=1) - (low + high) / 2) / (high - low + 1e-3)
    signs = np.where(offsets > 0, -1.0, 1.0)
    signs[np.abs(offsets).argmin()] *= signs.prod()  # a rotation, never a mirror image
    return signs[:, None] * frame


def is_along_an_axis(frame: Frame) -> bool:
    """As shapes are modelled. One in a random pose rarely is."""
    return bool(np.abs(frame).max() > _PARALLEL)


def likeliest_up_axis(triangles: NDArray[np.float32]) -> int | None:
    """Things have a flatter base than top, and are seldom the mirror image of themselves upside down."""
    points, (normals, weights) = oriented_points(triangles, _POINTS)[0], _outward_faces(_convex_hull(triangles)[1])
    tree = KDTree(points)
    gaps = np.array([tree.query(points[::4] * mirror)[0].mean() for mirror in 1 - 2 * np.eye(3)])
    asymmetry = np.log(gaps / tree.query(points, [2])[0].mean() + 1e-9).clip(0, 0.7)
    shadows = weights @ np.abs(normals) / 2 + 1e-6
    base, top = (weights @ (sign * normals > 0.99) / shadows for sign in (-1, 1))
    scores = base - 0.5 * top + 0.6 * asymmetry
    return int(scores.argmax()) if np.diff(np.sort(scores))[-1] > _LEAST_LEAD else None


def _convex_hull(triangles: NDArray[np.float32]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Its corners and its faces."""
    points = triangles.reshape(-1, 3).astype(np.float64)
    try:
        hull = ConvexHull(points)
    except QhullError:  # a flat shape has no inside
        hull = ConvexHull(np.r_[points, points[0] + 1e-5 * np.eye(3)], qhull_options="QJ")
    return hull.points[hull.vertices], hull.points[hull.simplices]


def _outward_faces(hull: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    normals, weights = normals_and_weights(hull)
    return normals * np.sign(np.sum(normals * (hull[:, 0] - hull.mean(axis=(0, 1))), axis=1))[:, None], weights


def _commonest(normals: NDArray, weights: NDArray, count: int) -> list[NDArray[np.float64]]:
    """The directions that most of the area faces, either way."""
    tried = np.argsort(-weights, kind="stable")[:_NORMALS]
    are_alike = np.abs(normals[tried] @ normals.T) > _FLAT
    areas = are_alike @ weights
    found: list[NDArray[np.float64]] = []
    while len(found) < count and areas[best := areas.argmax()] > 0:
        found.append(normals[tried[best]] / np.linalg.norm(normals[tried[best]]))
        areas[are_alike[best, tried]] = 0
    return found


def _frames_about(up: NDArray[np.float64], corners: NDArray[np.float64]) -> list[Frame]:
    """One along each of the longest edges of the outline that is seen from above."""
    plane = np.linalg.svd(up[None])[2][1:]
    flat = corners @ plane.T
    outline = flat[ConvexHull(flat, qhull_options="QJ").vertices]
    edges = (np.roll(outline, 1, axis=0) - outline) @ plane
    lengths = np.linalg.norm(edges, axis=1)
    longest = np.argsort(-lengths)[: min(_EDGES, np.count_nonzero(lengths > 1e-6))]
    headings = edges[longest] / lengths[longest, None]
    return list(np.stack(np.broadcast_arrays(headings, np.cross(up, headings), up), axis=1))
