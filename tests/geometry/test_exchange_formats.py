"""IGES, FBX, 3DS and VRML."""

import gzip
import struct
import sys

import numpy as np
import pytest
from files import png, step_ball
from scenes import areas, need

from mv3d.errors import MeshError
from mv3d.geometry.readers import read_mesh
from mv3d.geometry.readers.reading import Reading

ELL = [(2, 1, 0), (1, 1, 0), (1, 2, 0), (0, 2, 0), (0, 0, 0), (2, 0, 0)]
"""Of area 3. A fan from its first corner covers more."""
ELL_TEXT = ",".join(str(x) for point in ELL for x in point)
LIBRARIES = {"igs": "cascadio", "fbx": "assimp_py", "3ds": "assimp_py", "wrl": "vrml.vrml97.parser"}


def read(data, extension, **reading):
    need(LIBRARIES[extension])
    return read_mesh(data, f"a.{extension}", Reading(**reading))


def measures(mesh):
    """The box's corners, and the area."""
    triangles = mesh.vertices[mesh.faces]
    return [*triangles.min(axis=(0, 1)), *triangles.max(axis=(0, 1)), areas(triangles).sum()]


def iges(entities, unit="2,2HMM"):
    """Each entity is its parameters, the number of its matrix's first directory line, and whether it is a part."""
    about = ["1H,,1H;,1Ha,1Ha,1Ha,1Ha,32,38,6,308,15,1Ha,1.,", f"{unit},1,1.,13H200101.000000,1E-6,100.,1Ha,1Ha,11,0;"]
    sections = {"S": [""], "G": about, "D": [], "P": []}
    for number, (parameters, matrix, is_part) in enumerate(entities):
        kind, status = parameters.partition(",")[0], "00010000" if is_part else "00000000"
        for row in ((kind, number + 1, 0, 0, 0, 0, matrix, 0, status), (kind, 0, 0, 1, 0)):
            sections["D"].append("".join(f"{field:>8}" for field in row))
        sections["P"].append(f"{parameters + ';':64}{2 * number + 1:8}")
    sections["T"] = ["".join(f"{letter}{len(lines):7}" for letter, lines in sections.items())]
    return "".join(
        f"{line:72}{letter}{number:7}\n" for letter, lines in sections.items() for number, line in enumerate(lines, 1)
    ).encode()


TUBE = [
    ("110,0,0,0,0,0,4", 0, True),
    ("110,1,0,0,1,0,4", 0, True),
    ("120,1,3,0,6.283185307179586", 0, True),
    ("124,1,0,0,10,0,1,0,0,0,0,1,0", 0, True),
    ("144,5,0,0,0", 7, False),
]
"""A line revolved about z, and moved along x."""


@pytest.mark.parametrize(
    ("unit", "length"), [("2,2HMM", 1), ("1,2HIN", 25.4), ("6,1HM", 1000), ("3,2HFT", 304.8), (",", 25.4)]
)
def test_iges_is_placed_and_in_millimetres_and_prints_nothing(unit, length, capfd):
    mesh = read(iges(TUBE, unit).replace(b"\n", b"\r\n"), "igs")
    expected = [*np.array([9, -1, 0, 11, 1, 4]) * length, 8 * np.pi * length**2]
    assert measures(mesh) == pytest.approx(expected, rel=0.01, abs=1e-4 * length)
    assert (mesh.millimetres, mesh.up, capfd.readouterr().out) == (1, "z", "")
    assert len(mesh.faces) == len(read(iges(TUBE), "igs").faces)


def test_a_small_iges_part_in_metres_is_whole():
    small = [("110,0,0,0,0,0,.0004", 0, True), ("110,.0001,0,0,.0001,0,.0004", 0, True), *TUBE[2:3]]
    mesh = read(iges([*small, ("144,5,0,0,0", 0, False)], "6,1HM"), "igs")
    assert measures(mesh) == pytest.approx([-0.1, -0.1, 0, 0.1, 0.1, 0.4, 0.08 * np.pi], rel=0.01, abs=1e-5)


def test_step_declares_millimetres():
    need("cascadio")
    mesh = read_mesh(step_ball(5), "a.step")
    assert np.ptp(mesh.vertices, axis=0) * mesh.millimetres == pytest.approx([10, 10, 10], rel=0.01)


def fbx(unit=1, axes=(0, 1, 2), signs=(1, 1, 1), second="0,1,-3"):
    """The L twice, once turned and moved under a parent that scales, and a triangle."""
    settings = "".join(
        f'P: "{name}Axis", "int", "Integer", "",{axis}\nP: "{name}AxisSign", "int", "Integer", "",{sign}\n'
        for name, axis, sign in zip(("Coord", "Up", "Front"), axes, signs, strict=True)
    )

    def geometry(number, indices):
        polygons = f"PolygonVertexIndex: *{indices.count(',') + 1} {{\na: {indices}\n}}"
        polygons += (
            '\nLayerElementMaterial: 0 {\nMappingInformationType: "AllSame"\nReferenceInformationType: "IndexToDirect"\n'
            'Materials: *1 {\na: 0\n}\n}\nLayer: 0 {\nLayerElement: {\nType: "LayerElementMaterial"\nTypedIndex: 0\n}\n}'
        )
        return f'Geometry: {number}, "Geometry::g", "Mesh" {{\nVertices: *18 {{\na: {ELL_TEXT}\n}}\n{polygons}\n}}\n'

    def model(number, **local):
        rows = "".join(f'P: "Lcl {name}", "Lcl {name}", "", "A",{value}\n' for name, value in local.items())
        return f'Model: {number}, "Model::m{number}", "Mesh" {{\nVersion: 232\nProperties70: {{\n{rows}}}\n}}\n'

    links = [(10, 0), (11, 0), (12, 11), (13, 0), (1, 10), (1, 12), (2, 13), (20, 10), (20, 12), (20, 13)]
    return "".join(
        [
            "; FBX 7.4.0 project file\nFBXHeaderExtension: {\nFBXHeaderVersion: 1003\nFBXVersion: 7400\n}\n",
            f'GlobalSettings: {{\nProperties70: {{\n{settings}P: "UnitScaleFactor", "double", "Number", "",{unit}\n}}\n}}',
            "\nObjects: {\n" + geometry(1, "0,1,2,3,4,-6") + geometry(2, second),
            model(10) + model(11, Scaling="2,2,2") + model(12, Translation="0,0,5", Rotation="0,0,90") + model(13),
            'Material: 20, "Material::red", "" {\nShadingModel: "lambert"\nProperties70: {\n',
            'P: "DiffuseColor", "Color", "", "A",1,0,0\n}\n}\n}\nConnections: {\n',
            *(f'C: "OO",{child},{parent}\n' for child, parent in links),
            "}\n",
        ]
    ).encode()


@pytest.mark.parametrize(
    ("unit", "axes", "signs", "up"), [(1, (0, 1, 2), (1, 1, 1), "y"), (2.54, (0, 2, 1), (1, 1, -1), "z")]
)
def test_fbx_places_its_instances_and_declares_its_unit_and_up_axis(unit, axes, signs, up):
    mesh = read(fbx(unit, axes, signs), "fbx", painted=True)
    assert measures(mesh) == pytest.approx([-4, 0, 0, 2, 4, 10, 3 + 12 + 0.5], abs=1e-5)
    assert (mesh.millimetres, mesh.up) == (pytest.approx(10 * unit), up)
    assert np.unique(mesh.paint.colours, axis=0).tolist() == [[1, 0, 0]]


def test_a_left_handed_fbx_is_not_read_as_its_mirror_image():
    assert measures(read(fbx(signs=(1, 1, -1)), "fbx"))[:6] == pytest.approx([-4, 0, -10, 2, 4, 0], abs=1e-5)


def three_ds(offsets=(0, 10)):
    def chunk(kind, *parts):
        return struct.pack("<HI", kind, 6 + sum(map(len, parts))) + b"".join(parts)

    def triangle(x):
        vertices = chunk(0x4110, struct.pack("<H9f", 3, x, 0, 0, x + 4, 0, 0, x, 0, 2))
        faces = chunk(0x4120, struct.pack("<5H", 1, 0, 1, 2, 0), chunk(0x4130, b"red\0", struct.pack("<2H", 1, 0)))
        frame = chunk(0x4160, struct.pack("<12f", *np.eye(3).ravel(), x, 0, 0))
        return chunk(0x4000, b"o%d\0" % x, chunk(0x4100, vertices, frame, faces))

    red = chunk(0xAFFF, chunk(0xA000, b"red\0"), chunk(0xA020, chunk(0x0011, b"\xff\0\0")))
    return chunk(0x4D4D, chunk(0x3D3D, red, *map(triangle, offsets)))


def test_3ds_keeps_its_coordinates_with_z_up():
    mesh = read(three_ds(), "3ds", painted=True)
    assert measures(mesh) == pytest.approx([0, 0, 0, 14, 0, 2, 8])
    assert (mesh.millimetres, mesh.up, np.unique(mesh.paint.colours, axis=0).tolist()) == (None, "z", [[1, 0, 0]])


def vrml(text):
    return f"#VRML V2.0 utf8\n{text}".encode()


def face_set(fields="coordIndex [0 1 2 3 4 5]", look=""):
    geometry = f"IndexedFaceSet {{ coord Coordinate {{ point [{ELL_TEXT}] }} {fields} }}"
    return f"Shape {{ appearance Appearance {{ {look} }} geometry {geometry} }}"


L = face_set()
QUARTER = "0 0 1 1.5707963"
MOVER = f"PROTO P [field SFVec3f at 0 0 0] {{ Transform {{ translation IS at children {L} }} }}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"Shape {{ appearance Appearance {{ material DEF PIN-01 Material {{}} }} }} {L} # end", [0, 0, 0, 2, 2, 0, 3]),
        (f"Transform {{ translation 9 0 0 center 1 0 0 rotation {QUARTER} children {L} }}", [8, -1, 0, 10, 1, 0, 3]),
        (f"Transform {{ scale 3 1 1 scaleOrientation {QUARTER} children [{L}] }}", [0, 0, 0, 2, 6, 0, 9]),
        (f"DEF G Group {{ children {L} }} Transform {{ translation 0 0 5 children USE G }}", [0, 0, 0, 2, 2, 5, 6]),
        (f"Switch {{ choice {L} }} LOD {{ level [{L} Shape {{ geometry Box {{}} }}] }}", [0, 0, 0, 2, 2, 0, 3]),
        (f"Switch {{ whichChoice 1 choice [Shape {{ geometry Box {{}} }} {L}] }}", [0, 0, 0, 2, 2, 0, 3]),
        (f"{MOVER} P {{}} P {{ at 0 0 7 }}", [0, 0, 0, 2, 2, 7, 6]),
        ("Shape { geometry Box { size 2 4 6 } }", [-1, -2, -3, 1, 2, 3, 88]),
        ("Shape { geometry Cylinder { radius 2 height 6 top FALSE } }", [-2, -3, -2, 2, 3, 2, 28 * np.pi]),
        ("Shape { geometry Cone { bottomRadius 3 height 4 } }", [-3, -2, -3, 3, 2, 3, 24 * np.pi]),
        ("Shape { geometry Sphere { radius 2 } }", [-2, -2, -2, 2, 2, 2, 16 * np.pi]),
    ],
    ids=range(11),
)
def test_vrml_gives_the_surface_that_a_viewer_shows(text, expected):
    assert measures(read(vrml(text), "wrl", painted=True)) == pytest.approx(expected, rel=0.005, abs=1e-5)


@pytest.mark.parametrize("name", ["a.wrz", "a.wrl", "a.vrml.gz"])
def test_vrml_may_be_gzipped_under_any_of_its_names(name):
    need(LIBRARIES["wrl"])
    assert measures(read_mesh(gzip.compress(vrml(L)), name))[-1] == pytest.approx(3)


@pytest.mark.parametrize(
    ("fields", "blues"),
    [
        ("", [0.5] * 6),
        ("colorPerVertex FALSE color Color { color [0 0 0, 0 0 1] }", [0, 0, 0, 1, 1, 1]),
        ("colorPerVertex FALSE colorIndex [1 0] color Color { color [0 0 0, 0 0 1] }", [1, 1, 1, 0, 0, 0]),
        ("colorIndex [0 1 0 -1 1 1 0] color Color { color [0 0 0, 0 0 1] }", [0, 1, 0, 1, 1, 0]),
    ],
)
def test_vrml_colours_come_from_the_material_the_faces_or_the_corners(fields, blues):
    shape = face_set(f"coordIndex [0 1 2 -1 3 4 5 -1] {fields}", "material Material { diffuseColor 0 0 0.5 }")
    assert read(vrml(shape), "wrl", painted=True).paint.colours[:, 2].tolist() == blues


def test_a_vrml_texture_comes_only_through_the_collection():
    fields = "coordIndex [3 4 5] texCoordIndex [0 0 0] texCoord TextureCoordinate { point [0.25 1] }"
    data = vrml(face_set(fields, 'texture ImageTexture { url "a%20b.png" }'))
    paint = read(data, "wrl", painted=True, look_file={"a b.png": png([[[0, 255, 0]]])}.get).paint
    assert (paint.materials[0].texture.tolist(), paint.uv[0].tolist()) == ([[[0, 255, 0]]], [0.25, 0])


DOUBLINGS = "".join(f"DEF N{n + 1} Group {{ children [USE N{n} USE N{n}] }}" for n in range(40))


@pytest.mark.parametrize(
    ("extension", "data", "cause"),
    [
        ("igs", iges(TUBE)[:-200], "cut short"),
        ("igs", iges(TUBE).replace(iges(TUBE).splitlines(True)[-3], b""), "4 of 5 lines"),
        ("igs", iges([*TUBE, ("416,5Hb.igs", 0, False)]), "other files"),
        ("igs", iges([*TUBE, ("144,1,0,0,0", 0, False)]), "1 of its 2 faces"),
        ("fbx", fbx()[:-30], "cut short"),
        ("fbx", fbx(second="0,1,-99"), "1 of its 2 geometries"),
        ("fbx", fbx().replace(b'"Geometry::g", "Mesh"', b'"Geometry::g", "NurbsSurface"', 1), "NURBS"),
        ("fbx", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", "not valid FBX"),
        ("3ds", three_ds()[:-40], "ends after"),
        ("3ds", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", "does not start"),
        ("wrl", vrml(L + L[:-9]), "cut short"),
        ("wrl", vrml(L + ' Inline { url "b.wrl" }'), "refers to b.wrl"),
        ("wrl", vrml(f'EXTERNPROTO Bolt [] "b.wrl" {L} Bolt {{}}'), "refers to b.wrl"),
        ("wrl", vrml(L + " Shape { geometry Extrusion {} }"), "Extrusion"),
        ("wrl", vrml(L + " Group { children USE none }"), "not valid"),
        ("wrl", vrml(face_set("coordIndex [0 1 6]")), "vertex 6"),
        ("wrl", vrml(f"DEF N0 {L} {DOUBLINGS}"), "Simplify"),
        ("wrl", b"#VRML V1.0 ascii\nSeparator { Cube {} }", "VRML 1.0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_damaged_or_partly_elsewhere_is_refused(extension, data, cause):
    with pytest.raises(MeshError, match=cause):
        read(data, extension)


@pytest.mark.parametrize(
    ("extension", "data", "extra"),
    [("igs", iges(TUBE), "iges"), ("fbx", fbx(), "fbx"), ("3ds", three_ds(), "3ds"), ("wrl", vrml(L), "vrml")],
    ids=list(LIBRARIES),
)
def test_a_missing_library_is_named_with_its_extra(monkeypatch, extension, data, extra):
    monkeypatch.setitem(sys.modules, LIBRARIES[extension], None)
    with pytest.raises(MeshError, match=rf"\[{extra}\]"):
        read_mesh(data, f"a.{extension}")
