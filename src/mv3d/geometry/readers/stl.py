"""STL, binary and text."""

import re

import numpy as np

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh, check_face_count, cut_short, soup_mesh
from mv3d.geometry.readers.reading import Reading
from mv3d.geometry.readers.text import read_stl_rows, row_error, terminated

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read(data: bytes, reading: Reading) -> Mesh:
    # Binary files may start with "solid" too, but text never holds a zero byte, and facets are full of them.
    if b"\0" not in data[:1024] and re.match(rb"(?i)(\xef\xbb\xbf)?\s*solid", data):
        return _read_text(data)
    if len(data) < _HEADER_BYTES or b"\0" not in data[:1024]:
        raise MeshError("it is neither binary STL nor text that starts with 'solid'. Export it again.")
    promised, found = int.from_bytes(data[80:84], "little"), (len(data) - _HEADER_BYTES) // _FACET.itemsize
    if found < promised:
        raise cut_short(promised, "faces", found)
    if found > promised and data[_HEADER_BYTES + promised * _FACET.itemsize :].strip(b"\0 "):
        raise MeshError(f"the header promises {promised:,} faces, but the file holds {found:,}. Export it again.")
    check_face_count(promised)
    return soup_mesh(np.frombuffer(data, _FACET, promised, _HEADER_BYTES)["corners"])


def _read_text(data: bytes) -> Mesh:
    data, text = terminated(data)
    corners, position = read_stl_rows(text)
    if data[position] != 0:
        raise row_error(data, position, "three finite numbers")
    lower = data[:position].lower()
    if max(lower.rfind(b"endsolid"), lower.rfind(b"end solid")) <= lower.rfind(b"endfacet"):
        raise MeshError("the file ends before 'endsolid'. Copy it again.")
    if len(corners) != 3 * lower.count(b"endfacet"):
        raise MeshError("a facet does not have three vertices on lines of their own. Export it again.")
    return soup_mesh(corners)
