"""FBX 2011 and later, binary or text, through assimp."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh
from mv3d.geometry.readers.assimp import import_scene, nodes_of, scene_mesh
from mv3d.geometry.readers.reading import Reading

_NURBS = re.compile(rb'"NurbsSurface"|\x0c\0\0\0NurbsSurface')
_POLYGONS = re.compile(rb"PolygonVertexIndex(?:: *\*[1-9]|i(?!\0\0\0\0))")
"""Once in each geometry that has any, in text or in binary."""


def read(data: bytes, reading: Reading) -> Mesh:
    data = data.removeprefix(b"\xef\xbb\xbf")
    if _NURBS.search(data):
        raise MeshError("it holds NURBS surfaces, which mv3d does not tessellate. Export them as polygons.")
    scene = import_scene(data, "fbx")
    found = len({tuple(node.mesh_indices) for node in nodes_of(scene.root_node) if node.mesh_indices})
    if found < (stored := len(_POLYGONS.findall(data))):  # assimp leaves out a damaged one, and says nothing
        raise MeshError(f"only {found:,} of its {stored:,} geometries can be read and placed. Export it again.")
    mesh = replace(scene_mesh(scene, reading), millimetres=_millimetres(scene, import_scene(data, "fbx", True)))
    to_y_up = np.array(scene.root_node.transformation)[:3, :3]
    if to_y_up[1].max() > 0 and np.linalg.det(to_y_up) > 0:
        return replace(mesh, up=("x", "y", "z")[to_y_up[1].argmax()])
    return replace(mesh, vertices=mesh.vertices @ to_y_up.T, up="y")  # it is left-handed, or up is a negative axis


def _millimetres(scene: Any, in_metres: Any) -> float | None:
    """The binding shows the file's unit only by applying it."""
    stored, metres = (max(float(np.abs(mesh.vertices).max()) for mesh in s.meshes) for s in (scene, in_metres))
    return float(f"{1000 * metres / stored:.6g}") if stored and metres > 0 else None
