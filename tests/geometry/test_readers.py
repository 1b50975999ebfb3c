import struct
from functools import cache

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import areas

from mv3d.errors import MeshError
from mv3d.geometry.readers import read_mesh
from mv3d.geometry.readers.reading import Reading
from mv3d.geometry.surface import normalise

# A U-shaped prism, 3 × 2 × 1. Its outline has area 5 and length 12, and no fan from one corner covers it.
OUTLINE = [(0, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (0, 2)]
VERTICES = [(x, y, z) for z in (0, 1) for x, y in OUTLINE]
POLYGONS = [[i, (i + 1) % 8, (i + 1) % 8 + 8, i + 8] for i in range(8)] + [list(range(8)), list(range(8, 16))]
AREA = 2 * 5 + 12


def rows(table, start="", end="", shift=0):
    return "".join(start + " ".join(str(value + shift) for value in row) + end + "\n" for row in table)


def counted(polygons):
    return [[len(polygon), *polygon] for polygon in polygons]


def off(header="OFF\n", after_vertex="", after_face="", shift=0):
    return f"{header}16 10 0\n{rows(VERTICES, end=after_vertex, shift=shift)}{rows(counted(POLYGONS), end=after_face)}"


def obj(shift=0):
    return rows(VERTICES, "v ", shift=shift) + rows(POLYGONS, "f ", shift=1)


def ply(encoding, shift=0):
    header = (
        f"ply\nformat {encoding} 1.0\ncomment é\nelement vertex 16\nproperty uchar red\nproperty double x\n"
        "property double y\nproperty double z\nelement face 10\nproperty list ushort int vertex_indices\n"
        "property float quality\nend_header\n"
    ).encode()
    if encoding == "ascii":
        return header + (rows(VERTICES, "7 ", shift=shift) + rows(counted(POLYGONS), end=" 0.5")).encode()
    order = "<" if "little" in encoding else ">"
    vertices = [struct.pack(f"{order}B3d", 7, *np.add(vertex, shift)) for vertex in VERTICES]
    return header + b"".join(vertices + [struct.pack(f"{order}H{len(p)}if", len(p), *p, 0.5) for p in POLYGONS])


def exported(file_type):
    mesh = read_mesh(off().encode(), "u.off")
    data = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(file_type=file_type)
    return data.encode() if isinstance(data, str) else data


TEXTS = {
    "plain.off": off(),
    "joined_header.off": off("OFF"),
    "comments.OFF": off("# made by hand\n\nOFF # 3 3 3\n", " # a vertex", "\n\n# a face"),
    "colours.off": off("COFF\n", " 9 9 9 255", " 0.5 0.5 0.5"),
    "far_away.off": off(shift=5e8),
    "plain.obj": obj(),
    "far_away.obj": obj(shift=5e8),
    "dressed.obj": "mtllib gone.mtl\no u\nvt 0 0\nvn 0 0 1\n" + rows(VERTICES, "  v ", " 1 0 0 # red")
    + "".join("f " + " ".join(f"{i + 1}/1/1" for i in p) + " # side\n" for p in POLYGONS) + "l 1 2\n",
    "negative.obj": rows(VERTICES, "v ") + rows(POLYGONS, "f ", shift=-16) + "v 99 99 99\n",
    "continued.obj": obj().replace("f 1 2 ", "f 1 2 \\\n"),
    "text.ply": ply("ascii", 5e8).decode(),
}  # fmt: skip
SAVED_AS = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode("latin-1"),
    "tabs, no last line end": lambda text: text.replace(" ", "\t").rstrip().encode(),
}


def assert_is_the_prism(data, name):
    surface = normalise(read_mesh(data, name))
    assert surface.extents == pytest.approx([3, 2, 1])
    assert areas(surface.triangles).sum() / surface.file_to_world[0, 0] ** 2 == pytest.approx(AREA, rel=1e-5)


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("name", [*TEXTS, "text.stl"])
def test_every_text_dialect_gives_the_same_surface(name, saved_as):
    assert_is_the_prism(SAVED_AS[saved_as](TEXTS.get(name) or exported("stl_ascii").decode()), name)


def binary_files():
    return {
        "little.ply": ply("binary_little_endian", 5e8),
        "big.ply": ply("binary_big_endian"),
        "trimesh.ply": exported("ply"),
        "binary.stl": exported("stl"),
        "starts_with_solid.stl": b"solid".ljust(80) + exported("stl")[80:],
        "binary.glb": exported("glb"),
        "zipped.3mf": exported("3mf"),
    }


@pytest.mark.parametrize("name", binary_files())
def test_every_binary_dialect_gives_the_same_surface_and_is_refused_when_cut(name):
    data = binary_files()[name]
    assert_is_the_prism(data, name)
    for length in range(len(data)):
        with pytest.raises(MeshError):
            read_mesh(data[:length], name)


@pytest.mark.parametrize("name", ["plain.off", "text.ply", "text.stl"])
def test_a_text_file_cut_before_its_last_row_is_refused(name):
    data = TEXTS[name].encode() if name in TEXTS else exported("stl_ascii")
    for length in range(data.rstrip().rindex(b"\n") + 2):
        with pytest.raises(MeshError):
            read_mesh(data[:length], name)


@given(st.lists(st.floats(-1e30, 1e30), min_size=9, max_size=9), st.sampled_from(["{!r}", "{:.6f}", "{:+.25E}"]))
def test_numbers_are_read_as_python_reads_them(values, style):
    words = [style.format(value) for value in values]
    text = "OFF\n3 1 0\n" + "".join(" ".join(words[i : i + 3]) + "\n" for i in (0, 3, 6)) + "3 0 1 2\n"
    read = read_mesh(text.encode(), "a.off").vertices.ravel()
    assert read == pytest.approx([float(word) for word in words], rel=1e-15, abs=1e-280)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.off", "", "empty"),
        ("a.off", "OFF\n9000000000 9000000000 0\n", "limit is 20,000,000"),
        ("a.off", "OFF\n9000000000 1 0\n0 0 0\n", "promises 9,000,000,000 vertices, but the file ends after 1"),
        ("a.off", off().replace("3 0 0", "3,5,0 0 0"), "line 4 should hold three finite numbers"),
        ("a.off", off().replace("16 10", "16 9"), "more rows follow"),
        ("a.off", off().replace("4 0 1 9 8", "4 0 1 9 16"), "uses vertex 16"),
        ("a.obj", obj().replace("v 3 0 0", "v nan 0 0"), "line 2"),
        ("a.obj", obj().replace("v 3 0 0", "v 1e999 0 0"), "line 2"),
        ("a.obj", obj().replace("f 1 2", "f 0 2"), "counted from 1"),
        ("a.obj", obj() + "f 1 2", "ends in the middle"),
        ("a.obj", obj() + "\0" * 99, "zero bytes"),
        ("a.obj", rows(VERTICES, "v "), "no faces"),
        ("a.ply", ply("ascii").decode().replace("7 3 0 0", "7 inf 0 0"), "not a finite number"),
        ("a.ply", "<!DOCTYPE html><title>Not found</title>", "web page"),
        ("a.stl", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(name, text, cause):
    with pytest.raises(MeshError, match=cause):
        read_mesh(text.encode(), name)


@cache
def sound_files():
    return {name: text.encode() for name, text in TEXTS.items()} | binary_files() | {"text.stl": exported("stl_ascii")}


@settings(max_examples=1500)
@given(st.data())
def test_a_mangled_file_gives_a_sound_surface_or_a_mesh_error(data):
    name, reading = data.draw(st.sampled_from(sorted(sound_files()))), Reading(painted=data.draw(st.booleans()))
    content = bytearray(sound_files()[name])
    patches = st.binary(max_size=4) | st.sampled_from([b"\n", b"-", b"\\\n", b"9" * 30, b"e", b"#", b"\0", b"1e300"])
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(content)))
        content[at : at + data.draw(st.integers(0, 3))] = data.draw(patches)
    try:
        triangles = normalise(read_mesh(bytes(content), name, reading)).triangles
    except MeshError as error:
        assert str(error).endswith(".")
    else:
        assert np.linalg.norm(triangles, axis=-1).max() <= 1 + 1e-6
