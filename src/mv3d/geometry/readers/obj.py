"""The polygons of a Wavefront OBJ file. Materials are never opened."""

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh
from mv3d.geometry.polygons import polygon_mesh
from mv3d.geometry.readers.text import read_obj_rows, row_error, terminated


def read(data: bytes) -> Mesh:
    data, text = terminated(data)
    vertices, sizes, indices, position = read_obj_rows(text)
    if data[position] != 0:
        expected = "three finite numbers" if data.startswith(b"v", position) else "vertex numbers, counted from 1"
        raise row_error(data, position, expected)
    if position < len(data) - 1:
        raise MeshError("it holds zero bytes, so it is damaged or not UTF-8 text. Export it again.")
    return polygon_mesh(vertices, sizes, indices)
