"""Stray fragments: scraps of surface, far from the part, that scanners and exporters leave."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mv3d._kernels.jit import kernel
from mv3d.geometry.mesh import Mesh

NEGLIGIBLE = 0.005
"""The share of the area that stray fragments may have, all together."""
FAR = 2.0
"""In radii of the rest, from the centroid. Nothing may lie in between, so an antenna stays."""
_SHELLS, _MANTISSA_BITS_DROPPED = 512, 49
"""Distances are binned by their leading bits, eight shells to an octave."""


def without_stray_fragments(mesh: Mesh) -> Mesh:
    """The mesh itself, where it has none."""
    spare = NEGLIGIBLE
    while True:  # a very distant fragment pulls the centroid away, and can hide a nearer one
        reaches, radius, spare = _inner_radius(mesh.vertices, mesh.faces, spare)
        if radius == np.inf:
            return mesh
        kept = reaches <= radius
        paint = mesh.paint and mesh.paint.take(np.flatnonzero(kept.repeat(3)))
        mesh = replace(mesh, faces=mesh.faces[kept], paint=paint)


@kernel
def _inner_radius(v: NDArray, faces: NDArray, spare: float) -> tuple[NDArray, float, float]:
    """Each face's reach from the centroid, the least radius beyond which all is stray, and what is left of `spare`."""
    areas, sides, total, x, y, z = np.empty(len(faces)), np.empty(len(faces)), 0.0, 0.0, 0.0, 0.0
    for i in range(len(faces)):
        a, b, c = np.uint64(faces[i, 0]), np.uint64(faces[i, 1]), np.uint64(faces[i, 2])
        ux, uy, uz = v[b, 0] - v[a, 0], v[b, 1] - v[a, 1], v[b, 2] - v[a, 2]
        wx, wy, wz = v[c, 0] - v[a, 0], v[c, 1] - v[a, 1], v[c, 2] - v[a, 2]
        areas[i] = np.sqrt((uy * wz - uz * wy) ** 2 + (uz * wx - ux * wz) ** 2 + (ux * wy - uy * wx) ** 2)
        sides[i] = max(ux**2 + uy**2 + uz**2, wx**2 + wy**2 + wz**2, (ux - wx) ** 2 + (uy - wy) ** 2 + (uz - wz) ** 2)
        total += areas[i]
        x += areas[i] * (v[a, 0] + v[b, 0] + v[c, 0])
        y += areas[i] * (v[a, 1] + v[b, 1] + v[c, 1])
        z += areas[i] * (v[a, 2] + v[b, 2] + v[c, 2])
    x, y, z = x / (3 * total), y / (3 * total), z / (3 * total)
    if not np.isfinite(x + y + z):
        return areas, np.inf, spare

    squares, reaches = np.empty(len(v)), np.empty(len(faces))
    for i in range(len(v)):
        squares[i] = (v[i, 0] - x) ** 2 + (v[i, 1] - y) ** 2 + (v[i, 2] - z) ** 2
    farthest, bits = 0, reaches.view(np.int64)
    for i in range(len(faces)):
        a, b, c = np.uint64(faces[i, 0]), np.uint64(faces[i, 1]), np.uint64(faces[i, 2])
        reaches[i] = np.sqrt(max(squares[a], squares[b], squares[c]))
        farthest = max(farthest, bits[i])
    area, outermost, innermost = np.zeros(_SHELLS), np.zeros(_SHELLS), np.full(_SHELLS, np.inf)
    for i in range(len(faces)):
        shell = min((farthest - bits[i]) >> _MANTISSA_BITS_DROPPED, _SHELLS - 1)
        area[shell] += areas[i] / total
        outermost[shell] = max(outermost[shell], reaches[i])
        innermost[shell] = min(innermost[shell], reaches[i] - (np.sqrt(sides[i]) if areas[i] else 0.0))

    radius, dropped, outside, nearest_outside = np.inf, 0.0, 0.0, np.inf
    for shell in range(_SHELLS):
        if outermost[shell] and outside <= spare and FAR * outermost[shell] < nearest_outside < np.inf:
            radius, dropped = outermost[shell], outside
        outside, nearest_outside = outside + area[shell], min(nearest_outside, innermost[shell])
    return reaches, radius, spare - dropped
