"""3D Studio's 3DS, through assimp."""

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh, cut_short
from mv3d.geometry.readers.assimp import import_scene, scene_mesh
from mv3d.geometry.readers.reading import Reading


def read(data: bytes, reading: Reading) -> Mesh:
    if not data.startswith(b"MM"):
        raise MeshError("it does not start as a 3DS file does. Export it again.")
    if (promised := int.from_bytes(data[2:6], "little")) > len(data):
        raise cut_short(promised, "bytes", len(data))
    return scene_mesh(import_scene(data, "3ds"), reading)
