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
_GLOBAL, _STRING, _UNIT_FIELD = re.compile(rb"(?m)^(.{72})G[ \d]{7}.*\n"), re.compile(rb" *(\d+)H"), 13
_FLAGS = dict(enumerate(b"INCH MM named FT MI M KM MIL UM CM UIN".split(), 1))
_UNITS = {b"MM": 1, b"CM": 10, b"M": 1e3, b"KM": 1e6, b"UM": 1e-3, b"IN": 25.4, b"INCH": 25.4, b"FT": 304.8}
_UNITS |= {b"MI": 1_609_344, b"MIL": 0.0254, b"UIN": 25.4e-6}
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
    data, unit = _without_unit(data)
    entities = _ENTITY.findall(data)
    if _EXTERNAL_REFERENCE in entities:
        raise MeshError("it refers to other files for its parts. Export the assembly as one file.")
    faces = sum(entity in _FACES for entity in entities)
    if (lost := faces - glb_of(data, "iges", 0.1, True, merged=False).count(b'"POSITION"')) > 0:
        clause = f"{lost:,} of its {faces:,} faces cannot be tessellated"
        if lost > _MOST_LOST_FACES * faces:
            raise MeshError(f"{clause}. Export it again, or as STEP.")
        reading.warn(clause)
    return tessellate(data, "iges", unit, reading)


def _without_unit(data: bytes) -> tuple[bytes, float]:
    """The file, saying that it is in millimetres, and the length of its real unit.

    OpenCASCADE converts a trimmed surface's coordinates, but not the translation that places it.
    """
    lines = list(_GLOBAL.finditer(data))
    text = b"".join(line[1] for line in lines)
    comma, starts = text[2:3] if text.startswith(b"1H") else b",", [0]
    for _ in range(_UNIT_FIELD + 2):
        string = _STRING.match(text, starts[-1])
        starts.append(text.index(comma, string.end() + int(string[1]) if string else starts[-1]) + 1)
    flag, name, rest = starts[-3:]
    number = int(text[flag : name - 1].strip() or 1)
    unit = _UNITS[text[name : rest - 1].strip().partition(b"H")[2].upper() if number == 3 else _FLAGS[number]]
    fields = text[:flag], comma.join([b"2", b"2HMM", b""]), text[rest:].rjust(len(text) - rest // 72 * 72)
    rows = (part[at : at + 72] for part in fields for at in range(0, len(part), 72))
    section = b"".join(b"%-72bG%7d\n" % (row, count) for count, row in enumerate(rows, 1))
    return data[: lines[0].start()] + section + data[lines[-1].end() :], unit
