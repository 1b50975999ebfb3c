"""Binary glTF, through trimesh. What would move geometry, and trimesh ignores, is refused by name."""

import io
import json
from typing import Any

import numpy as np
from trimesh.exchange.gltf import load_glb
from trimesh.scene.transforms import SceneGraph

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh, check_face_count, checked_mesh

_LOOK_ONLY = ("KHR_materials_", "KHR_texture_", "EXT_texture_", "KHR_lights_")


def read(data: bytes) -> Mesh:
    if data[:4] != b"glTF":
        raise MeshError("it does not start with 'glTF'. Export it again.")
    promised = int.from_bytes(data[8:12], "little")
    if len(data) < max(promised, 20):
        raise MeshError(f"the header promises {promised:,} bytes, but the file has {len(data):,}. Copy it again.")
    try:
        _refuse_ignored_features(json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")]))
        parts = _placed_parts(load_glb(io.BytesIO(data[:promised]), skip_materials=True))
    except (MeshError, MemoryError):
        raise
    except Exception as error:
        raise MeshError(f"it is not valid glTF 2 ({type(error).__name__}: {error}). Export it again.") from error
    check_face_count(sum(len(mesh.faces) for mesh, _ in parts))
    vertices, faces, first = [np.empty((0, 3))], [np.empty((0, 3), np.int64)], 0
    for mesh, part_to_file in parts:
        vertices.append(mesh.vertices @ part_to_file[:3, :3].T + part_to_file[:3, 3])
        faces.append(mesh.faces + first)
        first += len(mesh.vertices)
    return checked_mesh(np.concatenate(vertices), np.concatenate(faces))


def _placed_parts(scene: dict[str, Any]) -> list[tuple[Mesh, np.ndarray]]:
    """Each instance of a triangle primitive, with its transform."""
    meshes = {
        name: checked_mesh(part["vertices"], part["faces"])
        for name, part in scene["geometry"].items()
        if len(part.get("faces", ()))
    }
    graph = SceneGraph(base_frame=scene["base_frame"], repair_rigid=None)
    for edge in scene["graph"]:
        graph.update(**edge)
    placements = (graph[node] for node in graph.nodes_geometry)
    return [(meshes[name], transform) for transform, name in placements if name in meshes]


def _refuse_ignored_features(tree: dict[str, Any]) -> None:
    nodes, meshes = tree.get("nodes", []), tree.get("meshes", [])
    primitives = [primitive for mesh in meshes for primitive in mesh["primitives"]]
    features = {
        "a skin": any("skin" in node for node in nodes),
        "morph weights": any(any(owner.get("weights", ())) for owner in nodes + meshes),
        "a sparse accessor": any("sparse" in accessor for accessor in tree.get("accessors", [])),
        "an external buffer": any(not b.get("uri", "data:").startswith("data:") for b in tree.get("buffers", [])),
        "a triangle fan": any(primitive.get("mode") == 6 for primitive in primitives),
        "EXT_mesh_gpu_instancing": "EXT_mesh_gpu_instancing" in tree.get("extensionsUsed", []),
    } | {name: not name.startswith(_LOOK_ONLY) for name in tree.get("extensionsRequired", [])}
    for name, used in features.items():
        if used:
            raise MeshError(f"it uses {name}, which mv3d does not apply. Export it as plain triangles.")
