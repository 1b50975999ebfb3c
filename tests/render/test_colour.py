"""A square in the plane x = 0, seen from +x: y runs to the right and z upward."""

import numpy as np
import pytest
import torch
from files import Gltf, collada, png, three_mf, three_mf_object
from scenes import need

from mv3d.geometry.readers import read_mesh
from mv3d.geometry.readers.reading import Reading
from mv3d.geometry.rigs import rig_cameras
from mv3d.geometry.surface import normalise
from mv3d.stream.transforms import model_inputs

SQUARE = [(0, -1, -1), (0, 1, -1), (0, 1, 1), (0, -1, 1)]
UV = [(0, 0), (1, 0), (1, 1), (0, 1)]
RED, GREEN, BLUE, WHITE, TEAL = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255), (0, 102, 153)
QUARTERS = [RED, GREEN, BLUE, WHITE]
TEXTURE = png(np.reshape(QUARTERS, (2, 2, 3)).repeat(8, axis=0).repeat(8, axis=1))
LIT = 0.2 + 0.8 * 0.85 / np.linalg.norm([0.3, 0.42, 0.85])
MTL = b"newmtl teal\nKd 0 0.4 0.6\nnewmtl red\nKd 1 0 0\nnewmtl oak wood\nKd 0 0 0\nmap_Kd -s 1 1 1 my wood.png\n"
SIDE_FILES = {"a.mtl": MTL, "my wood.png": TEXTURE}


def lines(rows, start="", end=""):
    return "".join(f"{start}{' '.join(map(str, row))}{end}\n" for row in rows)


def obj(faces, after_vertex=""):
    return ("mtllib a.mtl\n" + lines(SQUARE, "v ", after_vertex) + lines(UV, "vt ") + faces).encode()


def ply(vertex="", face="", vertices=None, after_face=""):
    def declared(names):
        return "".join(f"property {name}\n" for name in names.split(",") if name)

    return (
        f"ply\nformat ascii 1.0\ncomment TextureFile my wood.png\nelement vertex 4\n{declared('float x,float y,float z,' + vertex)}"
        f"element face 1\n{declared('list uchar int vertex_indices,' + face)}end_header\n{vertices or lines(SQUARE)}4 0 1 2 3 {after_face}\n"
    ).encode()


def gltf(material=None, **attributes):
    file = Gltf(np.float32(SQUARE))
    file.primitive |= {"mode": 6} | ({"material": 0} if material else {})
    file.primitive["attributes"] |= {name: file.accessor(values) for name, values in attributes.items()}
    file.tree |= {
        "materials": [{"pbrMetallicRoughness": {"metallicFactor": 0} | (material or {})}],
        "textures": [{"source": 0}],
    }
    file.tree["images"] = [{"bufferView": file.view(TEXTURE)}]
    return file.glb()


def dae(diffuse):
    libraries = (
        '<library_images><image id="i"><init_from>my%20wood.png</init_from></image></library_images><library_effects>'
        '<effect id="e"><profile_COMMON><newparam sid="f"><surface type="2D"><init_from>i</init_from></surface></newparam>'
        '<newparam sid="t"><sampler2D><source>f</source></sampler2D></newparam><technique sid="c"><lambert>'
        f"<diffuse>{diffuse}</diffuse></lambert></technique></profile_COMMON></effect></library_effects>"
        '<library_materials><material id="paint"><instance_effect url="#e"/></material></library_materials>'
    )
    return collada(SQUARE, libraries=libraries, uv=UV)


HALVES = ['v1="0" v2="1" v3="2"', 'v1="0" v2="2" v3="3"']
LINEAR_TEAL = [0, 0.1329, 0.3185]
FLIPPED_UV = [(u, 1 - v) for u, v in UV]
RGB = "uchar red,uchar green,uchar blue"
TEAL_FILES = {
    "material.obj": obj("usemtl teal\nf 1 2 3 4\n"),
    "vertices.obj": obj("f 1 2 3 4\n", " 0 0.4 0.6"),
    "two_sided.obj": obj("usemtl red\nf 4 3 2 1\nusemtl teal\nf 1 2 3 4\nusemtl red\nf 4 3 2 1\n"),
    "vertices.off": f"COFF\n4 1 0\n{lines(SQUARE, end=' 0 102 153 255')}4 0 1 2 3\n".encode(),
    "faces.off": f"OFF\n4 1 0\n{lines(SQUARE)}4 0 1 2 3 0.0 0.4 0.6\n".encode(),
    "vertices.ply": ply(RGB, vertices=lines(SQUARE, end=" 0 102 153")),
    "faces.ply": ply(face=RGB, after_face="0 102 153"),
    "material.glb": gltf({"baseColorFactor": [*LINEAR_TEAL, 1]}),
    "vertices.glb": gltf(COLOR_0=[LINEAR_TEAL] * 4),
    "material.dae": dae("<color>0 0.4 0.6 1</color>"),
    "material.3mf": three_mf(
        '<basematerials id="5"><base displaycolor="#FF0000"/><base displaycolor="#006699FF"/></basematerials>'
        + three_mf_object(SQUARE, HALVES, 'pid="5" pindex="1"')
    ),
}
TEXTURED_FILES = {
    "a.obj": obj("usemtl oak wood\nf 1/1 2/2 3/-2 4/4\n"),
    "vertices.ply": ply("float s,float t", vertices=lines(v + t for v, t in zip(SQUARE, UV, strict=True))),
    "corners.ply": ply(face="list uchar float texcoord", after_face="8 0 0 1 0 1 1 0 1"),
    "a.glb": gltf({"baseColorTexture": {"index": 0}}, TEXCOORD_0=FLIPPED_UV),
    "moved.glb": gltf(
        {
            "baseColorTexture": {
                "index": 0,
                "texCoord": 1,
                "extensions": {"KHR_texture_transform": {"scale": [1, -1], "offset": [0, 1]}},
            }
        },
        TEXCOORD_1=UV,
    ),
    "a.dae": dae('<texture texture="t" texcoord="x"/>'),
    "a.3mf": three_mf(
        '<texture2d id="4" path="/3D/t.png"/><texture2dgroup id="5" texid="4">'
        + "".join(f'<tex2coord u="{u}" v="{v}"/>' for u, v in UV)
        + "</texture2dgroup>"
        + three_mf_object(SQUARE, [half + half.replace("v", " p") for half in HALVES], 'pid="5"'),
        more={"3D/t.png": TEXTURE},
    ),
}


@pytest.fixture
def views_of(open_backend):
    def draw(data, name, shading="color", side_files=SIDE_FILES):
        if name.endswith(".dae"):
            need("collada")
        surface = normalise(read_mesh(data, name, Reading(True, look_file=side_files.get)), "z")
        renderer = open_backend("egl" if shading == "color" else "pyrender", rig_cameras("ring-2-0", 64), shading)
        return renderer.render(surface.triangles, surface.paint)

    return draw


def quarters(image):
    return image[[21, 21, 42, 42], [21, 42, 21, 42], :3]


@pytest.mark.parametrize("name", TEAL_FILES)
def test_a_colour_is_drawn_as_the_file_gives_it(views_of, name):
    image = views_of(TEAL_FILES[name], name)[0]
    assert image[image[..., 3] > 0, :3] == pytest.approx(
        np.tile(np.multiply(TEAL, LIT), ((image[..., 3] > 0).sum(), 1)), abs=3
    )
    assert image[..., 3].sum() / 255 == pytest.approx((2 * 32 * 8**0.5 * 0.5**0.5 / 3) ** 2, rel=0.02)


@pytest.mark.parametrize("name", TEXTURED_FILES)
def test_a_texture_is_drawn_upright_and_unmirrored(views_of, name):
    assert quarters(views_of(TEXTURED_FILES[name], name)[0]) == pytest.approx(np.multiply(QUARTERS, LIT), abs=2)


def test_each_side_of_a_doubled_face_keeps_its_own_colour(views_of):
    assert views_of(TEAL_FILES["two_sided.obj"], "a.obj")[1, 32, 32] == pytest.approx([255 * LIT, 0, 0, 255], abs=2)


@pytest.mark.parametrize(
    "side_files", [{}, {"a.mtl": MTL}, {"a.mtl": MTL, "my wood.png": TEXTURE[:60]}, {"a.mtl": b"\xff\0Kd x"}]
)
def test_a_missing_or_broken_texture_never_costs_the_geometry(views_of, side_files):
    images = views_of(TEXTURED_FILES["a.obj"], "a.obj", side_files=side_files)
    assert np.array_equal(images[..., 3], views_of(TEXTURED_FILES["a.obj"], "a.obj")[..., 3])


def test_a_black_object_reaches_the_model_with_its_outline(views_of):
    images = views_of(obj("f 1 2 3 4\n", " 0 0 0"), "a.obj")
    assert not images[..., :3].any()
    views = model_inputs({"views": torch.from_numpy(images).movedim(-1, 1)[None]}, 64, None)["views"]
    assert views[0, 0, :, 32, 32].tolist() == pytest.approx([0.2] * 3) and not views[0, 0, :, 0].any()


def test_pbr_shows_the_same_outline_and_texture_from_both_sides(views_of):
    need("pyrender")
    front, back = views_of(TEXTURED_FILES["a.glb"], "a.glb", "pbr")
    assert np.abs(front[..., 3].astype(int) - views_of(TEXTURED_FILES["a.glb"], "a.glb")[0, ..., 3]).mean() < 3
    assert np.array_equal(quarters(front) > 128, np.array(QUARTERS) > 0)
    assert np.array_equal(quarters(back) > 128, np.array([GREEN, RED, WHITE, BLUE]) > 0)
