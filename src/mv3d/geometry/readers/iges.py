"""IGES, tessellated as STEP is."""

import re

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh
from mv3d.geometry.readers.reading import Reading
from mv3d.geometry.readers.step import glb_of, tessellate

_TERMINATE = re.compile(rb"S *\d+G *\d+D *(\d+)P *(\d+) +T *\d+")
_ENTITY = re.compile(rb"(?m)^ {5}(\d{3}).{64}D[ \d]{6}[13579]")
"""The first line of a directory entry."""
_FACES, _EXTERNAL_REFERENCE = (b"143", b"144", b"510"), b"416"
_MOST_LOST_FACES = 0.05
"""OpenCASCADE drops a few slivers from sound files too."""


def read(data: bytes, reading: Reading) -> Mesh:
    data = b"\n".join(data.removeprefix(b"\xef\xbb\xbf").splitlines()) + b"\n"
    if not (end := _TERMINATE.search(data[-4096:])):
        raise MeshError("it lacks IGES's last line, so it is cut short or not IGES. Copy or export it again.")
    for section, promised in zip((b"D", b"P"), map(int, end.groups()), strict=True):
        # OpenCASCADE leaves out the surfaces whose lines are missing, and says nothing.
        if (found := len(re.findall(rb"(?m)^.{72}%b" % section, data))) < promised:
            raise MeshError(f"its section {section.decode()} has {found:,} of {promised:,} lines. Copy it again.")
    entities = _ENTITY.findall(data)
    if _EXTERNAL_REFERENCE in entities:
        raise MeshError("it refers to other files for its parts. Export the assembly as one file.")
    faces = sum(entity in _FACES for entity in entities)
    if (lost := faces - glb_of(data, "iges", 0.1, True, merged=False).count(b'"POSITION"')) > 0:
        clause = f"{lost:,} of its {faces:,} faces cannot be tessellated"
        if lost > _MOST_LOST_FACES * faces:
            raise MeshError(f"{clause}. Export it again, or as STEP.")
        reading.warn(clause)
    return tessellate(data, "iges", reading)
