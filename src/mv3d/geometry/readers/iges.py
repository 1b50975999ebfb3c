"""IGES, tessellated as STEP is."""

import re

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh
from mv3d.geometry.readers.reading import Reading
from mv3d.geometry.readers.step import tessellate

_TERMINATE = re.compile(rb"S *\d+G *\d+D *(\d+)P *(\d+) +T *\d+")
_EXTERNAL_REFERENCE = re.compile(rb"(?m)^ {5}416.{64}D[ \d]{6}[13579]")
"""The first line of a directory entry for entity 416."""


def read(data: bytes, reading: Reading) -> Mesh:
    data = b"\n".join(data.removeprefix(b"\xef\xbb\xbf").splitlines()) + b"\n"
    if not (end := _TERMINATE.search(data[-4096:])):
        raise MeshError("it lacks IGES's last line, so it is cut short or not IGES. Copy or export it again.")
    for section, promised in zip((b"D", b"P"), map(int, end.groups()), strict=True):
        # OpenCASCADE leaves out the surfaces whose lines are missing, and says nothing.
        if (found := len(re.findall(rb"(?m)^.{72}%b" % section, data))) < promised:
            raise MeshError(f"its section {section.decode()} has {found:,} of {promised:,} lines. Copy it again.")
    if _EXTERNAL_REFERENCE.search(data):
        raise MeshError("it refers to other files for its parts. Export the assembly as one file.")
    return tessellate(data, "iges", reading)
