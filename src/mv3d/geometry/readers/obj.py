"""The polygons of a Wavefront OBJ file and, on request, their colours and diffuse textures."""

import posixpath
import re
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh, check_geometry
from mv3d.geometry.paint import PLAIN, Material, Paint, paint_of, top_left_uv, unit_colours
from mv3d.geometry.polygons import polygon_mesh
from mv3d.geometry.readers.reading import Reading
from mv3d.geometry.readers.text import read_obj_rows, row_error, terminated

_COLOUR = re.compile(r"([-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(\s+|$)){1,4}")
_MAP_OPTIONS = re.compile(r"^(?:-\w+(?:\s+(?:on|off|[-+.,\d]+)(?=\s))+\s+)*")


def read(data: bytes, reading: Reading) -> Mesh:
    data, text = terminated(data)
    vertices, sizes, indices, position = read_obj_rows(text)
    if data[position] != 0:
        expected = "three finite numbers" if data.startswith(b"v", position) else "vertex numbers, counted from 1"
        raise row_error(data, position, expected)
    if position < len(data) - 1:
        raise MeshError("it holds zero bytes, so it is damaged or not UTF-8 text. Export it again.")
    if b"\ncstype " in data and b"\nsurf " in data:
        raise MeshError("it holds free-form surfaces, which mv3d does not tessellate. Export it as polygons.")
    if not reading.painted:
        return polygon_mesh(vertices, sizes, indices)
    check_geometry(vertices, indices)
    return polygon_mesh(vertices, sizes, indices, _paint(data, indices, reading))


def _statements(data: bytes) -> Iterator[tuple[str, str]]:
    for line in re.sub(rb"\\(\r\n|\r|\n)", b" ", data).splitlines():
        words = line.decode("utf-8-sig", "surrogateescape").split(maxsplit=1)
        if len(words) == 2:
            yield words[0], re.split(r"\s#" if words[0].endswith("mtl") else "#", words[1])[0].strip()


def _paint(data: bytes, indices: NDArray[np.int64], reading: Reading) -> Paint:
    vertex_colours, uvs, corner_uvs, corner_materials = [], [[0.0, 0.0]], [], []
    libraries: list[str] = []
    names, current = {"": 0}, 0
    for keyword, rest in _statements(data):
        if keyword == "v":
            vertex_colours.append(rest.split()[3:6] if len(rest.split()) >= 6 else ["-1"] * 3)
        elif keyword == "vt":
            uvs.append([float(word) for word in [*rest.split(), "0"][:2]])
        elif keyword == "f":
            numbers = [int(f"{corner}/".split("/")[1] or 0) for corner in rest.split()]
            corner_uvs += [number if number >= 0 else len(uvs) + number for number in numbers]
            corner_materials += [current] * len(numbers)
        elif keyword == "usemtl":
            current = names.setdefault(rest, len(names))
        elif keyword == "mtllib":
            libraries += re.split(r"(?i)(?<=\.mtl)\s+", rest.replace('"', ""))  # names may hold spaces

    known = _materials(libraries, set(names), reading)
    colours, materials = zip(*(known.get(name, (PLAIN, Material())) for name in names), strict=True)
    of_vertices = np.array(vertex_colours, np.float64)[indices]
    mixed = np.where(of_vertices >= 0, unit_colours(of_vertices), np.array(colours)[corner_materials])
    uv = top_left_uv(uvs)[[number if 0 <= number < len(uvs) else 0 for number in corner_uvs]]
    return paint_of(len(indices), mixed, uv, corner_materials, materials)


def _library(name: str, reading: Reading) -> bytes:
    data = reading.look_file(name)
    if data is not None and b"newmtl" not in data:
        reading.warn(f"its material file {name[-100:]!r} defines no material")
    return data or b""


def _materials(libraries: list[str], used: set[str], reading: Reading) -> dict[str, tuple[tuple[float, ...], Material]]:
    """Each material's colour and texture. A texture replaces the colour, which exporters often leave black."""
    colours: dict[str, tuple[float, ...]] = {}
    textures: dict[str, Material] = {}
    load = cache(lambda path: Material(reading.texture(path)))
    for library in dict.fromkeys(libraries):
        name = ""
        for keyword, rest in _statements(_library(library, reading)):
            if keyword == "newmtl":
                name = rest
            elif keyword.lower() == "kd" and _COLOUR.fullmatch(colour := rest.replace(",", ".")):
                colours[name] = tuple(map(float, (colour.split() * 3)[:3]))
            elif keyword.lower() == "map_kd" and name in used:
                path = _MAP_OPTIONS.sub("", rest).strip('"')
                material = load(posixpath.join(posixpath.dirname(library.replace("\\", "/")), path))
                textures |= {name: material} if material.texture is not None else {}
    plain = {name: (colour, Material()) for name, colour in colours.items()}
    return plain | {name: ((1.0, 1.0, 1.0), material) for name, material in textures.items()}
