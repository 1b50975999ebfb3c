"""STL, binary and text."""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh, check_face_count, cut_short, soup_mesh
from mv3d.geometry.paint import PLAIN, paint_of
from mv3d.geometry.readers.reading import Reading
from mv3d.geometry.readers.text import read_stl_rows, row_error, terminated

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_UNSET_COUNTS = (0, 0xFFFFFFFF)
_FILLERS = (0, 0x2020, 0xBAAD, 0xCCCC, 0xCDCD, 0xDDDD, 0xF00D, 0xFEEE, 0xFEFE, 0xFFFF)
"""Spaces, and what C runtimes put in memory that was never set."""


def read(data: bytes, reading: Reading) -> Mesh:
    # Binary files may start with "solid" too, but text never holds a zero byte, and facets are full of them.
    if b"\0" not in data[:1024] and re.match(rb"(?i)(\xef\xbb\xbf)?\s*solid", data):
        return _read_text(data)
    if len(data) < _HEADER_BYTES or b"\0" not in data[:1024]:
        raise MeshError("it is neither binary STL nor text that starts with 'solid'. Export it again.")
    count = _facet_count(data)
    check_face_count(count)
    facets = np.frombuffer(data, _FACET, count, _HEADER_BYTES)
    mesh = soup_mesh(facets["corners"])
    if not reading.painted:
        return mesh
    return replace(mesh, paint=paint_of(3 * count, _colours(data[:80], facets["attribute"]).repeat(3, axis=0)))


def _facet_count(data: bytes) -> int:
    """Exporters that stream leave the count unset or too low. One that is too high cannot be told from a cut."""
    promised = int.from_bytes(data[80:84], "little")
    found, spare = divmod(len(data) - _HEADER_BYTES, _FACET.itemsize)
    if promised in _UNSET_COUNTS and not spare:
        return found
    if found < promised:
        raise cut_short(promised, "faces", found)
    rest = data[_HEADER_BYTES + promised * _FACET.itemsize :]
    if found == promised or not rest.strip(b"\0 "):
        return promised
    if not spare:
        lengths = np.linalg.norm(np.frombuffer(rest, _FACET)["normal"], axis=1)
        if ((lengths == 0) | (np.abs(lengths - 1) < 0.01)).all():  # facets, and not some trailer
            return found
    raise MeshError(f"the header promises {promised:,} faces, but the file holds {found:,}. Export it again.")


def _colours(header: bytes, attributes: NDArray[np.uint16]) -> NDArray[np.float64]:
    """(F, 3). Five bits a channel: Magics has red lowest, and VisCAM blue. Each reads the top bit its own way."""
    channels, flagged = (attributes[:, None] >> [0, 5, 10] & 31) / 31, attributes >= 0x8000
    is_used = not np.isin(attributes, _FILLERS).all()
    if magics := re.search(rb"(?s)COLOR=(...)", header):
        return np.where((~flagged & is_used)[:, None], channels, np.frombuffer(magics[1], np.uint8) / 255)
    is_used &= not attributes[~flagged].any()  # junk sets other bits without the top one
    return np.where((flagged & is_used)[:, None], channels[:, ::-1], PLAIN)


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
