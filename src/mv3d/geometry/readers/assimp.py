"""Scenes as assimp imports them. Its FBX and 3DS parsers open no other file."""

import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mv3d.geometry.mesh import Mesh, checked_mesh
from mv3d.geometry.paint import PLAIN, Material, Paint, paint_of, top_left_uv
from mv3d.geometry.readers.reading import Reading, import_extra
from mv3d.geometry.scene import Node, flatten

_DIFFUSE, _BASE_COLOUR = 1, 12
"""assimp's numbers for these kinds of texture."""


def import_scene(data: bytes, extension: str, in_metres: bool = False) -> Any:
    assimp = import_extra("assimp_py", extension)
    steps = assimp.Process_Triangulate | assimp.Process_SortByPType | assimp.Process_ValidateDataStructure
    with tempfile.TemporaryDirectory() as folder:  # the binding takes only a path, whose extension picks the parser
        (path := Path(folder, f"mesh.{extension}")).write_bytes(data)
        try:
            return assimp.import_file(str(path), steps | (assimp.Process_GlobalScale if in_metres else 0))
        except RuntimeError as error:
            raise ValueError(str(error).replace(str(path), "it")) from error


def nodes_of(root: Any) -> Iterator[Any]:
    yield root
    for child in root.children:
        yield from nodes_of(child)


def scene_mesh(scene: Any, reading: Reading) -> Mesh:
    """In the file's own frame: the root's transform only rotates that into assimp's."""
    texture = cache(lambda name: Material(reading.texture(name)))

    def paint(mesh: Any, corners: NDArray[np.integer]) -> Paint:
        material = scene.materials[mesh.material_index]
        names = material["TEXTURES"].get(_DIFFUSE) or material["TEXTURES"].get(_BASE_COLOUR)
        if names and mesh.texcoords and texture(names[0]).texture is not None:
            uv = np.reshape(mesh.texcoords[0], (mesh.num_vertices, -1))[corners, :2]
            return paint_of(len(corners), 1.0, top_left_uv(uv), materials=[texture(names[0])])
        if mesh.colors:
            return paint_of(len(corners), np.reshape(mesh.colors[0], (mesh.num_vertices, -1))[corners, :3])
        return paint_of(len(corners), material.get("COLOR_DIFFUSE", PLAIN)[:3])

    @cache
    def parts(number: int) -> list[Mesh]:
        mesh = scene.meshes[number]
        if mesh.num_indices != 3 * mesh.num_faces:  # lines or points
            return []
        vertices, corners = np.reshape(mesh.vertices, (-1, 3)), np.asarray(mesh.indices)
        return [checked_mesh(vertices, corners.reshape(-1, 3), paint(mesh, corners) if reading.painted else None)]

    def describe(node: Any) -> Node:
        to_parent, numbers = np.array(node.transformation), node.mesh_indices
        if node is scene.root_node:  # with 3DS's objects that have no key frame, which lie as they are stored
            placed = {number for other in nodes_of(node) if other is not node for number in other.mesh_indices}
            to_parent, numbers = np.eye(4), sorted(set(range(scene.num_meshes)) - placed)
        return Node(to_parent, [part for number in numbers for part in parts(number)], node.children)

    return flatten(scene.root_node, describe)
