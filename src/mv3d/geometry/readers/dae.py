"""COLLADA, through pycollada."""

import io
from dataclasses import replace
from functools import cache
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh
from mv3d.geometry.paint import PLAIN, Material, Paint, paint_of, top_left_uv
from mv3d.geometry.polygons import polygon_mesh
from mv3d.geometry.readers.reading import Reading, decode_texture, import_extra
from mv3d.geometry.scene import Node, flatten


def read(data: bytes, reading: Reading) -> Mesh:
    collada = import_extra("collada", "dae")
    if data.startswith(b"PK"):
        raise MeshError("it is a zip archive. Unpack it.")
    for tag, name in (
        (b"<!ENTITY", "XML entities"),
        (b"<instance_controller", "a skin or a morph"),
        (b"<ph>", "holes"),
    ):
        if tag in data:
            raise MeshError(f"it uses {name}, which mv3d does not apply. Export it as plain triangles.")
    try:
        document = collada.Collada(io.BytesIO(data), aux_file_loader=lambda name: None)
    except collada.DaeError as error:
        raise ValueError(str(error)) from error
    positions = cache(_positions)
    texture = cache(lambda path: Material(decode_texture(reading.look_file(unquote(path)))))

    def part(primitive: Any, materials: dict[str, Any]) -> Mesh:
        indices = primitive.vertex_index.ravel().astype(np.int64)
        sizes = np.asarray(getattr(primitive, "vcounts", np.full(len(indices) // 3, 3)))
        paint = _paint(primitive, materials.get(primitive.material), texture) if reading.painted else None
        return polygon_mesh(positions(primitive.sources["VERTEX"][0][-1]), sizes, indices, paint)

    @cache
    def parts(geometry: Any, materials: tuple[tuple[str, Any], ...]) -> list[Mesh]:
        surfaces = (collada.triangleset.TriangleSet, collada.polylist.Polylist)
        return [part(p, dict(materials)) for p in geometry.primitives if isinstance(p, surfaces) and len(p)]

    def describe(node: Any) -> Node:
        if node is None:
            return Node(np.eye(4), (), (document.scene or document.scenes[0]).nodes)
        if isinstance(node, collada.scene.GeometryNode):
            return Node(np.eye(4), parts(node.geometry, tuple((m.symbol, m.target) for m in node.materials)))
        return Node(np.asarray(getattr(node, "matrix", np.eye(4)), np.float64), (), getattr(node, "children", ()))

    return replace(flatten(None, describe), up=document.assetInfo.upaxis[0].lower())


def _positions(source: Any) -> NDArray[np.float64]:
    """From the text again: pycollada rounds them to float32, and turns NaN into zero."""
    return np.array(source.xmlnode.find("{*}float_array").text.split(), np.float64).reshape(-1, 3)


def _paint(primitive: Any, material: Any, texture: Any) -> Paint:
    corners, diffuse = primitive.vertex_index.size, material and material.effect.diffuse
    if hasattr(diffuse, "sampler") and len(primitive.texcoordset):
        uv = top_left_uv(primitive.texcoordset[0][primitive.texcoord_indexset[0].ravel()])
        return paint_of(corners, 1.0, uv, materials=[texture(diffuse.sampler.surface.image.path)])
    for offset, *_, source in primitive.sources.get("COLOR", []):
        return paint_of(corners, source.data[primitive.index[..., offset].ravel(), :3])
    return paint_of(corners, diffuse[:3] if isinstance(diffuse, tuple) else PLAIN)
