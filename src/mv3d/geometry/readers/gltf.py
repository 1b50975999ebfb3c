"""glTF 2 and GLB: the default scene, in its rest pose, with default morph weights."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh, check_face_count, checked_mesh
from mv3d.geometry.paint import Material, Paint, paint_of
from mv3d.geometry.readers.gltf_data import DRACO, MESHOPT, Document
from mv3d.geometry.readers.reading import Reading
from mv3d.geometry.rotations import quaternion_rotation
from mv3d.geometry.scene import Node, flatten

_TRIANGLES, _STRIP, _FAN = 4, 5, 6
_INSTANCING = "EXT_mesh_gpu_instancing"
_UNDERSTOOD = (
    DRACO,
    *MESHOPT,
    "KHR_mesh_quantization",
    "KHR_materials_",
    "KHR_texture_",
    "EXT_texture_",
    "KHR_lights_",
)


def read(data: bytes, reading: Reading) -> Mesh:
    document = Document(data, reading)
    tree = document.tree
    refused = [name for name in tree.get("extensionsRequired", []) if not name.startswith(_UNDERSTOOD)]
    if refused := refused + [_INSTANCING] * (_INSTANCING in tree.get("extensionsUsed", [])):
        raise MeshError(f"it uses {refused[0]}, which mv3d does not apply. Export it without that extension.")
    nodes, material, faces_read = tree.get("nodes", []), cache(lambda index: _material(document, index)), 0
    parents = {child: parent for parent, node in enumerate(nodes) for child in node.get("children", [])}

    @cache
    def to_file(index: int | None) -> NDArray[np.float64]:
        return np.eye(4) if index is None else to_file(parents.get(index)) @ _to_parent(nodes[index])

    @cache
    def meshes(index: int, weights: tuple[float, ...], skin: int | None) -> list[Mesh]:
        nonlocal faces_read
        found = []
        for primitive in tree["meshes"][index]["primitives"]:
            if primitive.get("mode", _TRIANGLES) < _TRIANGLES or "POSITION" not in primitive["attributes"]:
                continue
            attribute, indices = document.primitive(primitive)
            faces = _faces(indices, primitive.get("mode", _TRIANGLES))
            check_face_count(faces_read := faces_read + len(faces))
            if len(faces) == 0:
                continue
            vertices = attribute("POSITION").astype(np.float64)
            for weight, target in zip(weights, primitive.get("targets", []), strict=False):
                if weight and "POSITION" in target:
                    vertices += weight * document.accessor(target["POSITION"])
            if skin is not None:
                vertices = _skinned(vertices, attribute, document, tree["skins"][skin], to_file)
            mesh = checked_mesh(vertices, faces)
            if reading.painted:
                mesh = replace(
                    mesh,
                    paint=_paint(len(vertices), attribute, *material(primitive.get("material"))).take(
                        mesh.faces.ravel()
                    ),
                )
            found.append(mesh)
        return found

    def describe(index: int | tuple[int] | None) -> Node:
        """None is the scene. A skinned mesh ignores its node's place, so it hangs under (index,), which undoes that."""
        if index is None:
            scenes = tree.get("scenes") or [{"nodes": [i for i in range(len(nodes)) if i not in parents]}]
            return Node(np.eye(4), (), scenes[tree.get("scene", 0)].get("nodes", []))
        node = nodes[index[0] if isinstance(index, tuple) else index]
        placed = []
        if "mesh" in node:
            weights = node.get("weights", tree["meshes"][node["mesh"]].get("weights", ()))
            placed = meshes(node["mesh"], tuple(weights), node.get("skin"))
        if isinstance(index, tuple):
            return Node(np.linalg.inv(to_file(index[0])).astype(np.float64), placed)
        if "skin" in node:
            return Node(_to_parent(node), (), [(index,), *node.get("children", [])])
        return Node(_to_parent(node), placed, node.get("children", []))

    return replace(flatten(None, describe), up="y", millimetres=1000.0)


def _to_parent(node: dict[str, Any]) -> NDArray[np.float64]:
    if "matrix" in node:
        return np.array(node["matrix"], np.float64).reshape(4, 4).T
    quaternion = np.array(node.get("rotation", [0, 0, 0, 1]), np.float64)
    matrix = np.eye(4)
    matrix[:3, :3] = quaternion_rotation(quaternion) * node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix


def _faces(indices: NDArray[np.int64], mode: int) -> NDArray[np.int64]:
    if mode == _TRIANGLES:
        return indices.reshape(-1, 3)
    check_face_count(len(indices) - 2)
    step = np.arange(len(indices) - 2)
    corners = {_STRIP: [step, step + 1 + step % 2, step + 2 - step % 2], _FAN: [step + 1, step + 2, 0 * step]}[mode]
    return indices[np.stack(corners, axis=1)]


def _skinned(vertices: NDArray, attribute: Any, document: Document, skin: dict[str, Any], to_file: Any) -> NDArray:
    joints = np.array([to_file(joint) for joint in skin["joints"]])
    if "inverseBindMatrices" in skin:
        joints = joints @ document.accessor(skin["inverseBindMatrices"])[: len(joints)].reshape(-1, 4, 4).mT
    moved, layer = np.zeros_like(vertices), 0
    while (chosen := attribute(f"JOINTS_{layer}")) is not None:
        for joint, weight in zip(chosen.T.astype(np.int64), attribute(f"WEIGHTS_{layer}").T, strict=True):
            moved += weight[:, None] * (np.einsum("nij,nj->ni", joints[joint, :3, :3], vertices) + joints[joint, :3, 3])
        layer += 1
    if not layer:
        raise MeshError("it has a skin but no joints for its vertices. Export it again.")
    return moved


def _material(document: Document, index: int | None) -> tuple[Material, list[float] | None, dict[str, Any]]:
    """The material, its linear colour, and how its texture is placed."""
    if index is None:
        return Material(), None, {}
    about = document.tree["materials"][index]
    pbr = about.get("pbrMetallicRoughness", {})
    old = about.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {})
    placing = pbr.get("baseColorTexture") or old.get("diffuseTexture") or {}
    texture = document.texture(placing["index"]) if placing else None
    material = Material(texture, pbr.get("metallicFactor", 0.0 if old else 1.0), pbr.get("roughnessFactor", 1.0))
    return material, pbr.get("baseColorFactor", old.get("diffuseFactor", [1.0] * 3))[:3], placing


def _paint(
    count: int, attribute: Any, material: Material, factor: list[float] | None, placing: dict[str, Any]
) -> Paint:
    """A row for each vertex."""
    colours = attribute("COLOR_0")
    if colours is None and factor is None:
        return paint_of(count)
    linear = np.multiply(1.0 if colours is None else colours[:, :3], factor or 1.0).clip(0, 1)
    srgb = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    change = placing.get("extensions", {}).get("KHR_texture_transform", {})
    uv = attribute(f"TEXCOORD_{change.get('texCoord', placing.get('texCoord', 0))}")
    cos, sin = np.cos(change.get("rotation", 0)), np.sin(change.get("rotation", 0))
    uv = 0.0 if uv is None else (uv * change.get("scale", 1)) @ [[cos, -sin], [sin, cos]] + change.get("offset", 0)
    return paint_of(count, srgb, uv, materials=[material])
