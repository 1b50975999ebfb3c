"""VRML's Box, Cylinder, Cone and Sphere as triangles. Each is centred on the origin, and round about y."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIDES = 48

Triangles = tuple[NDArray[np.float64], NDArray[np.int64]]
"""Vertices and faces."""


def _revolved(profile: Any, shown: Sequence[bool], sides: int = SIDES) -> Triangles:
    """profile: (radius, y) from the bottom up. `shown` says which of the bands between them are there."""
    radii, heights = np.asarray(profile, np.float64).T[..., None]
    angles = 2 * np.pi * np.arange(sides) / sides
    vertices = np.stack(np.broadcast_arrays(radii * np.sin(angles), heights, radii * np.cos(angles)), -1)
    ring, faces = np.arange(sides), [np.empty((0, 3), np.int64)]
    for band in np.flatnonzero(shown):
        here, beside = band * sides + ring, band * sides + np.roll(ring, -1)
        faces += [np.stack([here, beside, beside + sides], 1)] if radii[band, 0] else []
        faces += [np.stack([here, beside + sides, here + sides], 1)] if radii[band + 1, 0] else []
    return vertices.reshape(-1, 3), np.concatenate(faces)


def _box(node: Any) -> Triangles:
    prism, faces = _revolved([(0, -1), (1, -1), (1, 1), (0, 1)], [True] * 3, sides=4)
    return np.rint(prism @ [[1, 0, -1], [0, 1, 0], [1, 0, 1]]) * node.size / 2, faces


def _cylinder(node: Any) -> Triangles:
    radius, top = node.radius, node.height / 2
    return _revolved([(0, -top), (radius, -top), (radius, top), (0, top)], [node.bottom, node.side, node.top])


def _cone(node: Any) -> Triangles:
    top = node.height / 2
    return _revolved([(0, -top), (node.bottomRadius, -top), (0, top)], [node.bottom, node.side])


def _sphere(node: Any) -> Triangles:
    angles = np.linspace(0, np.pi, SIDES // 2 + 1)
    return _revolved(node.radius * np.stack([np.sin(angles), -np.cos(angles)], 1).round(12), [True] * (SIDES // 2))


SOLIDS: dict[str, Callable[[Any], Triangles]] = {"Box": _box, "Cylinder": _cylinder, "Cone": _cone, "Sphere": _sphere}
