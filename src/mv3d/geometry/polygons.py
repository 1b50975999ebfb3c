"""Polygons to triangles that cover the same surface."""

import mapbox_earcut
import numpy as np
from numpy.typing import NDArray

from mv3d.geometry.mesh import Mesh, check_face_count, check_geometry, checked_mesh
from mv3d.geometry.paint import Paint


def polygon_mesh(
    vertices: NDArray[np.float64], sizes: NDArray[np.integer], indices: NDArray[np.int64], paint: Paint | None = None
) -> Mesh:
    """sizes: (P,) corners of each polygon; indices, paint: all their corners in a row. Lines are left out."""
    if (sizes == 3).all():
        return checked_mesh(vertices, indices.reshape(-1, 3), paint)
    check_geometry(vertices, indices)
    check_face_count(int(np.maximum(sizes - 2, 0).sum()))
    starts = np.cumsum(sizes) - sizes
    triangles = [np.empty((0, 3), np.int64)]
    for size in np.unique(sizes[sizes >= 3]):
        polygons = starts[sizes == size, None] + np.arange(size)
        triangles.append(polygons if size == 3 else _triangulate(vertices, indices, polygons))
    corners = np.concatenate(triangles)
    return checked_mesh(vertices, indices[corners], paint.take(corners.ravel()) if paint else None)


def _triangulate(
    vertices: NDArray[np.float64], indices: NDArray[np.int64], polygons: NDArray[np.int64]
) -> NDArray[np.int64]:
    """(P, n) -> (F, 3) corners: a fan where none of its triangles folds back, and ear clipping elsewhere."""
    # From the lowest vertex, so that a polygon's reversed double is cut into the same triangles.
    size = polygons.shape[1]
    polygons = np.take_along_axis(
        polygons, (indices[polygons].argmin(axis=1)[:, None] + np.arange(size)) % size, axis=1
    )
    outlines = vertices[indices[polygons]] - vertices[indices[polygons[:, :1]]]
    fan_normals = np.cross(outlines[:, 1:-1], outlines[:, 2:])
    normals = fan_normals.sum(axis=1)
    folds = (np.einsum("pfa,pa->pf", fan_normals, normals) < 0).any(axis=1)
    plain = polygons[~folds]
    faces = [np.stack(np.broadcast_arrays(plain[:, :1], plain[:, 1:-1], plain[:, 2:]), axis=-1).reshape(-1, 3)]
    for polygon, outline, normal in zip(polygons[folds], outlines[folds], normals[folds], strict=True):
        flat = np.ascontiguousarray(np.delete(outline, np.abs(normal).argmax(), axis=1))
        ears = mapbox_earcut.triangulate_float64(flat, np.array([size], np.uint32)).reshape(-1, 3)
        faces.append(polygon[np.sort(ears, axis=1)])  # in the polygon's own order, which keeps its winding
    return np.concatenate(faces)
