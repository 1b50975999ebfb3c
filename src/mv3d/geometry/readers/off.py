"""OFF, with or without colours and normals, and with ModelNet's header that runs into its counts."""

import re

import numpy as np

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh, check_face_count, cut_short
from mv3d.geometry.polygons import polygon_mesh
from mv3d.geometry.readers.text import is_last_row, read_points, read_polygons, row_error, terminated

_GAP = rb"(?:\s|#[^\r\n]*+)*+"
_HEADER = re.compile(
    _GAP + rb"(?:ST)?C?N?OFF" + _GAP + rb"(\d{1,18})\s+(\d{1,18})(?:[ \t]+(\d{1,18}))?[ \t]*(?:#[^\r\n]*)?(?=[\r\n])",
    re.IGNORECASE,
)


def read(data: bytes) -> Mesh:
    data, text = terminated(data)
    header = _HEADER.match(data)
    if header is None:
        raise MeshError("it does not start with 'OFF' and the vertex and face counts. Export it as text OFF in UTF-8.")
    vertex_count, face_count, edge_count = (int(count or 0) for count in header.groups())
    check_face_count(face_count)
    room = len(data) // 2  # a number takes two bytes, so a header that lies cannot make us allocate without bound

    vertices = np.empty((min(vertex_count, room), 3))
    done, position = read_points(text, header.end(), vertices)
    if done < vertex_count:
        if is_last_row(data, position):
            raise cut_short(vertex_count, "vertices", done)
        raise row_error(data, position, "three finite numbers")

    sizes, indices = np.empty(min(face_count, room), np.int64), np.empty(room, np.int64)
    done, position, corners = read_polygons(text, position, sizes, indices)
    if done < face_count:
        if is_last_row(data, position):
            raise cut_short(face_count, "faces", done)
        raise row_error(data, position, "a corner count and that many vertex numbers")
    if not edge_count and data[position:].strip(b"\0\x1a \r\n"):
        raise MeshError(f"the header promises {face_count:,} faces, but more rows follow them. Export it again.")
    return polygon_mesh(vertices, sizes, indices[:corners])
