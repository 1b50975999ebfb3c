"""Polygons to triangles that cover the same surface."""

import mapbox_earcut
import numpy as np
from numpy.typing import NDArray

from mv3d.geometry.mesh import Mesh, check_face_count, check_geometry, checked_mesh


def polygon_mesh(vertices: NDArray[np.float64], sizes: NDArray[np.integer], indices: NDArray[np.int64]) -> Mesh:
    """sizes: (P,) corners of each polygon; indices: all their corners in a row. Points and lines are left out."""
    if (sizes == 3).all():
        return checked_mesh(vertices, indices.reshape(-1, 3))
    check_geometry(vertices, indices)
    check_face_count(int(np.maximum(sizes - 2, 0).sum()))
    starts = np.cumsum(sizes) - sizes
    faces = [np.empty((0, 3), np.int64)]
    for size in np.unique(sizes[sizes >= 3]):
        polygons = indices[starts[sizes == size, None] + np.arange(size)]
        faces.append(polygons if size == 3 else _triangulate(vertices, polygons))
    return checked_mesh(vertices, np.concatenate(faces))


def _triangulate(vertices: NDArray[np.float64], polygons: NDArray[np.int64]) -> NDArray[np.int64]:
    """(P, n) -> (F, 3): a fan where none of its triangles folds back, and ear clipping elsewhere."""
    polygons = _canonical(polygons)
    corners = vertices[polygons] - vertices[polygons[:, :1]]
    fan_normals = np.cross(corners[:, 1:-1], corners[:, 2:])
    normals = fan_normals.sum(axis=1)
    folds = (np.einsum("pfa,pa->pf", fan_normals, normals) < 0).any(axis=1)
    plain = polygons[~folds]
    faces = [np.stack(np.broadcast_arrays(plain[:, :1], plain[:, 1:-1], plain[:, 2:]), axis=-1).reshape(-1, 3)]
    ring_ends = np.array([polygons.shape[1]], np.uint32)
    for polygon, outline, normal in zip(polygons[folds], corners[folds], normals[folds], strict=True):
        flat = np.ascontiguousarray(np.delete(outline, np.abs(normal).argmax(), axis=1))
        faces.append(polygon[mapbox_earcut.triangulate_float64(flat, ring_ends)].reshape(-1, 3))
    return np.concatenate(faces)


def _canonical(polygons: NDArray[np.int64]) -> NDArray[np.int64]:
    """Fix each polygon's first corner and direction, so that its reversed double is cut into the same triangles."""
    rows, size = np.arange(len(polygons))[:, None], polygons.shape[1]
    first = polygons.argmin(axis=1)[:, None]
    direction = np.where(polygons[rows, (first + 1) % size] < polygons[rows, first - 1], 1, -1)
    return polygons[rows, (first + direction * np.arange(size)) % size]
