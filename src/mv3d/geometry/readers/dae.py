"""COLLADA: its scene and surfaces through pycollada, in the rest pose."""

import io
import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh, check_face_count
from mv3d.geometry.paint import PLAIN, Material, Paint, paint_of, top_left_uv
from mv3d.geometry.polygons import polygon_mesh
from mv3d.geometry.readers.dae_controllers import Controllers
from mv3d.geometry.readers.dae_tree import Tree, bindings, numbers, pruned
from mv3d.geometry.readers.reading import Reading, import_extra
from mv3d.geometry.scene import Node, flatten
from mv3d.settings import Axis

_UP_AXES: dict[str, Axis] = {"X_UP": "x", "Y_UP": "y", "Z_UP": "z"}


def read(data: bytes, reading: Reading) -> Mesh:
    collada = import_extra("collada", "dae")
    if data.startswith(b"PK"):
        raise MeshError("it is a zip archive. Unpack it.")
    try:
        document = collada.Collada(io.BytesIO(pruned(data)), aux_file_loader=lambda name: None)
    except collada.DaeError as error:
        raise ValueError(str(error)) from error
    tree = Tree(document.xmlnode.getroot())
    controllers = Controllers(tree, [*document.nodes, *document.scenes[0].nodes])
    faces_read = 0
    texture = cache(lambda path: Material(reading.texture(path)))
    positions = cache(lambda source: numbers(source.xmlnode).reshape(-1, 3))  # pycollada's are float32, with no NaN

    @cache
    def appearance(material: str | None) -> Material | NDArray[np.float64] | None:
        diffuse = tree.diffuse(material, reading.warn)
        return texture(diffuse) if isinstance(diffuse, str) else diffuse

    @cache
    def parts(geometry: Any, materials: tuple[tuple[str, str], ...], controlled: Any) -> list[Mesh]:
        nonlocal faces_read
        found, bound = [], dict(materials)
        posed = cache(lambda source: controllers.posed(controlled, positions(source)))
        for primitive in filter(len, geometry.primitives):
            indices = primitive.vertex_index.ravel().astype(np.int64)
            sizes = np.asarray(getattr(primitive, "vcounts", np.full(len(indices) // 3, 3)))
            check_face_count(faces_read := faces_read + len(indices) - 2 * len(sizes))
            paint = _paint(primitive, appearance(bound.get(primitive.material))) if reading.painted else None
            found.append(polygon_mesh(posed(primitive.sources["VERTEX"][0][-1]), sizes, indices, paint))
        return found

    def describe(node: Any) -> Node:
        if node is None:
            return Node(np.eye(4), (), document.scenes[0].nodes)
        if isinstance(node, collada.scene.GeometryNode):
            controlled = node.xmlnode if node.xmlnode.get("controller") else None
            return Node(np.eye(4), parts(node.geometry, bindings(node.xmlnode), controlled))
        return Node(np.asarray(node.matrix, np.float64), (), node.children)

    up = _UP_AXES.get(tree.root.findtext("{*}asset/{*}up_axis", "").strip().upper(), "y")
    return replace(flatten(None, describe), up=up, millimetres=_millimetres(tree.root.find("{*}asset/{*}unit")))


def _millimetres(unit: Any) -> float | None:
    """COLLADA's default is the metre."""
    try:
        length = 1000 * float("1" if unit is None else unit.get("meter", "1").replace(",", "."))
    except ValueError:
        return None
    return length if 0 < length < math.inf else None


def _paint(primitive: Any, appearance: Material | NDArray[np.float64] | None) -> Paint:
    corners = primitive.vertex_index.size
    if isinstance(appearance, Material) and appearance.texture is not None and len(primitive.texcoordset):
        uv = top_left_uv(primitive.texcoordset[0][primitive.texcoord_indexset[0].ravel()])
        return paint_of(corners, 1.0, uv, materials=[appearance])
    for offset, *_, source in primitive.sources.get("COLOR", []):
        return paint_of(corners, source.data[primitive.index[..., offset].ravel(), :3])
    return paint_of(corners, appearance if isinstance(appearance, np.ndarray) else PLAIN)
