"""OFF, with or without colours and normals, and with ModelNet's header that runs into its counts."""

import re

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh, check_face_count, check_geometry, cut_short
from mv3d.geometry.paint import PLAIN, Paint, paint_of, unit_colours
from mv3d.geometry.polygons import polygon_mesh
from mv3d.geometry.readers.reading import Reading
from mv3d.geometry.readers.text import is_last_row, read_points, read_polygons, row_error, terminated

_GAP = rb"(?:\s|#[^\r\n]*+)*+"
_HEADER = re.compile(
    _GAP + rb"(?:ST)?(C?N?)OFF" + _GAP + rb"(\d{1,18})\s+(\d{1,18})(?:[ \t]+(\d{1,18}))?[ \t]*(?:#[^\r\n]*)?(?=[\r\n])",
    re.IGNORECASE,
)


def read(data: bytes, reading: Reading) -> Mesh:
    data, text = terminated(data)
    header = _HEADER.match(data)
    if header is None:
        raise MeshError("it does not start with 'OFF' and the vertex and face counts. Export it as text OFF in UTF-8.")
    vertex_count, face_count, edge_count = (int(count or 0) for count in header.groups()[1:])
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
    if not reading.painted:
        return polygon_mesh(vertices, sizes, indices[:corners])
    check_geometry(vertices, indices[:corners])
    rows = [words for line in data[header.end() : position].splitlines() if (words := line.partition(b"#")[0].split())]
    paint = _paint(header[1].upper(), rows[:vertex_count], rows[vertex_count:], sizes, indices[:corners])
    return polygon_mesh(vertices, sizes, indices[:corners], paint)


def _paint(
    extras: bytes, vertices: list[list[bytes]], faces: list[list[bytes]], sizes: NDArray, indices: NDArray
) -> Paint:
    """A face's colour comes before its vertices'."""

    def colours(rows: list[list[bytes]]) -> NDArray[np.float64]:
        return unit_colours([[float(word) for word in row[:3]] if len(row) >= 3 else [-1] * 3 for row in rows])

    of_vertex = colours([row[6 if b"N" in extras else 3 :] if b"C" in extras else [] for row in vertices])[indices]
    of_face = colours([row[1 + size :] for row, size in zip(faces, sizes, strict=True)]).repeat(sizes, axis=0)
    return paint_of(len(indices), np.where(of_face >= 0, of_face, np.where(of_vertex >= 0, of_vertex, PLAIN)))
