"""VRML 2.0 (VRML97), through PyVRML97, which only parses: it opens no file and runs no script."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, cast
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh
from mv3d.geometry.paint import PLAIN, Material, Paint, paint_of, top_left_uv
from mv3d.geometry.polygons import polygon_mesh
from mv3d.geometry.readers.reading import Reading, import_extra
from mv3d.geometry.readers.vrml_solids import SOLIDS
from mv3d.geometry.scene import Node, flatten

MAX_BYTES = 100 * 1000**2
"""The parser needs about 45 times a file's size in memory."""
_GROUPS = ("Group", "Transform", "Anchor", "Billboard", "Collision")
_NOT_SURFACES = ("IndexedLineSet", "PointSet", "Text", "NULL")


def read(data: bytes, reading: Reading) -> Mesh:
    scene = _parse(data)

    @cache
    def texture(*urls: str) -> Material:
        images = (reading.texture(unquote(url)) for url in urls)
        return Material(next((image for image in images if image is not None), None))

    def describe(node: Any) -> Node:
        if node is None:
            return Node(np.eye(4), (), scene.children)
        kind, node = _resolved(node)
        if kind == "Inline" and len(node.url):
            raise MeshError(f"it refers to {node.url[0]} for a part. Export the assembly as one file.")
        if kind == "Shape":
            return Node(np.eye(4), _surface(node, texture if reading.painted else None))
        return Node(_matrix(node) if kind == "Transform" else np.eye(4), (), _shown_children(kind, node))

    return replace(flatten(None, describe), up="y")


def _parse(data: bytes) -> Any:
    if len(data) > MAX_BYTES:
        raise MeshError(f"it holds {len(data):,} bytes, and the limit for VRML is {MAX_BYTES:,}. Export it as STL.")
    text = b"\n".join(data.splitlines()).decode("utf-8-sig", "replace").lstrip()
    if text.startswith("#VRML V1"):
        raise MeshError("it is VRML 1.0, and mv3d reads VRML 2.0 (VRML97). Export it as that, or as STL.")
    if not text.startswith("#VRML"):
        raise MeshError("it does not start with '#VRML V2.0'. Export it again.")
    parser = import_extra("vrml.vrml97.parser", "vrml").buildParser()
    try:
        _, (_, scene, *_), _ = parser.parse(text + "\n")
    except (NameError, AssertionError) as error:  # a name that the file never defines; a field of the wrong type
        raise ValueError(str(error)) from error
    return scene


def _resolved(node: Any) -> tuple[str, Any]:
    """A node's type, and the node. An instance of a PROTO stands for the first node of its body."""
    from vrml.node import PrototypedNode
    from vrml.protofunctions import getExternalURL, protoName

    while isinstance(node, PrototypedNode):
        if urls := getExternalURL(cast(Any, type(node))):
            raise MeshError(f"it refers to {urls[0]} for its {protoName(node)}. Export it as one file.")
        node = next(iter(node.renderedChildren()), None)
    return (protoName(node), node) if node is not None else ("NULL", None)


def _shown_children(kind: str, node: Any) -> list[Any]:
    if kind == "Switch":
        return [node.choice[node.whichChoice]] if 0 <= node.whichChoice < len(node.choice) else []
    if kind == "LOD":
        return list(node.level)[:1]
    return list(node.children) if kind in _GROUPS else []


def _matrix(transform: Any) -> NDArray[np.float64]:
    axes = _rotation(transform.scaleOrientation)
    matrix, center = np.eye(4), np.asarray(transform.center, np.float64)
    matrix[:3, :3] = _rotation(transform.rotation) @ axes @ np.diag(transform.scale) @ axes.T
    matrix[:3, 3] = transform.translation + center - matrix[:3, :3] @ center
    return matrix


def _rotation(axis_and_angle: Any) -> NDArray[np.float64]:
    axis, angle = np.asarray(axis_and_angle[:3], np.float64), float(axis_and_angle[3])
    return Rotation.from_rotvec(angle * axis / (np.linalg.norm(axis) or 1)).as_matrix()


def _surface(shape: Any, texture: Callable[..., Material] | None) -> list[Mesh]:
    """`texture` is None where colours are not wanted."""
    kind, geometry = _resolved(shape.geometry)
    if kind in _NOT_SURFACES:
        return []
    if kind in SOLIDS:
        vertices, faces = SOLIDS[kind](geometry)
        paint = paint_of(faces.size, _diffuse(shape)) if texture else None
        return [polygon_mesh(vertices, np.full(len(faces), 3), faces.ravel(), paint)] if len(faces) else []
    if kind != "IndexedFaceSet":
        raise MeshError(f"it uses {kind}, which mv3d does not tessellate. Export it as plain triangles.")
    indices = np.asarray(geometry.coordIndex, np.int64)
    is_corner = indices != -1
    face_of = np.cumsum(~is_corner)[is_corner]
    if (sizes := np.bincount(face_of)).max(initial=0) < 3:
        return []
    vertices = np.asarray(_field(geometry.coord, "point", ()), np.float64).reshape(-1, 3)
    paint = _paint(shape, geometry, is_corner, face_of, texture) if texture else None
    return [polygon_mesh(vertices, sizes, indices[is_corner], paint)]


def _paint(
    shape: Any, faces: Any, is_corner: NDArray[np.bool_], face_of: NDArray[np.int64], texture: Callable[..., Material]
) -> Paint:
    def by_corner(values: Any, indices: Any) -> Any:
        chosen = np.asarray(indices if len(indices) else faces.coordIndex)
        return np.asarray(values).take(chosen.take(np.flatnonzero(is_corner), mode="clip"), axis=0, mode="clip")

    urls, uv = _field(_field(shape.appearance, "texture"), "url", ()), _field(faces.texCoord, "point", ())
    if len(urls) and len(uv) and texture(*urls).texture is not None:
        return paint_of(len(face_of), 1.0, top_left_uv(by_corner(uv, faces.texCoordIndex)), materials=[texture(*urls)])
    if not len(colours := _field(faces.color, "color", ())):
        return paint_of(len(face_of), _diffuse(shape))
    if faces.colorPerVertex:
        return paint_of(len(face_of), by_corner(colours, faces.colorIndex))
    chosen = np.take(faces.colorIndex, face_of, mode="clip") if len(faces.colorIndex) else face_of
    return paint_of(len(face_of), np.take(colours, chosen, axis=0, mode="clip"))


def _diffuse(shape: Any) -> Any:
    return _field(_field(shape.appearance, "material"), "diffuseColor", PLAIN)


def _field(node: Any, name: str, default: Any = None) -> Any:
    """Of a node that may be NULL, or of a type without that field."""
    return getattr(_resolved(node)[1], name, default)
