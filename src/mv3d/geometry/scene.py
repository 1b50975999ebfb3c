"""A tree of placed and instanced meshes, flattened into one."""

from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import MeshError
from mv3d.geometry.mesh import MAX_FACES, Mesh, check_face_count, checked_mesh
from mv3d.geometry.paint import join_paints

MAX_INSTANCES = 1_000_000


class Node(NamedTuple):
    to_parent: NDArray[np.float64]
    """(4, 4)"""
    meshes: Iterable[Mesh] = ()
    children: Iterable[Hashable] = ()


def flatten(root: Hashable, describe: Callable[..., Node]) -> Mesh:
    """`describe` gives the node of each name. The size is counted before any instance is made."""
    node = cache(describe)

    @cache
    def size(name: Hashable) -> tuple[int, int, int]:
        """Faces, vertices and nodes."""
        counts = [(len(mesh.faces), len(mesh.vertices), 1) for mesh in node(name).meshes]
        faces, vertices, nodes = map(sum, zip((0, 0, 1), *counts, *map(size, node(name).children), strict=True))
        check_face_count(faces)
        if nodes > MAX_INSTANCES or vertices > 3 * MAX_FACES:
            raise MeshError(f"it expands past {MAX_INSTANCES:,} instances or {3 * MAX_FACES:,} vertices. Simplify it.")
        return faces, vertices, nodes

    try:
        size(root)
    except RecursionError as error:
        raise MeshError("its parts contain themselves, or are nested hundreds deep. Export it flattened.") from error

    vertices, faces, paints, first = [np.empty((0, 3))], [np.empty((0, 3), np.int64)], [], 0
    waiting = [(root, np.eye(4))]
    while waiting:
        name, parent_to_file = waiting.pop()
        to_file = parent_to_file @ node(name).to_parent
        for mesh in node(name).meshes:
            vertices.append(mesh.vertices @ to_file[:3, :3].T + to_file[:3, 3])
            faces.append(mesh.faces + first if first else mesh.faces)
            paints += [mesh.paint] if mesh.paint else []
            first += len(mesh.vertices)
        waiting += [(child, to_file) for child in reversed(list(node(name).children))]
    return checked_mesh(np.concatenate(vertices), np.concatenate(faces), join_paints(paints) if paints else None)
