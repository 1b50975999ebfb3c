import subprocess
import sys
import zipfile

import DracoPy
import numpy as np
import pytest
import trimesh
from files import TRIANGLE, Gltf, collada, step_ball, three_mf, three_mf_object
from scenes import areas, need

from mv3d.errors import MeshError
from mv3d.geometry.readers import read_mesh
from mv3d.geometry.readers.reading import Reading

QUARTER_TURN_ABOUT_Z = [0, 0, 0.5**0.5, 0.5**0.5]


def corners(data, name="a.glb", **reading):
    mesh = read_mesh(data, name, Reading(**reading))
    return mesh.vertices[mesh.faces]


def test_gltf_nodes_scale_then_turn_then_move_and_instances_repeat():
    file = Gltf()
    file.node |= {"scale": [2, 1, 1], "rotation": QUARTER_TURN_ABOUT_Z, "translation": [0, 0, 5], "children": [1]}
    file.tree["nodes"] += [{"mesh": 0, "matrix": [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 10, 0, 0, 1]}, {"mesh": 0}]
    expected = np.array([[[0, 0, 5], [0, 2, 5], [-1, 0, 5]], [[0, 20, 5], [0, 22, 5], [-1, 20, 5]]])
    assert corners(file.glb()) == pytest.approx(expected)
    assert corners(file.text(), "a.gltf") == pytest.approx(expected)
    assert corners(
        file.text("my%20part.bin"), "a.gltf", geometry_file={"my part.bin": file.binary}.get
    ) == pytest.approx(expected)
    assert read_mesh(file.glb(), "a.glb").up == "y"


def test_gltf_sparse_accessors_and_morph_weights_move_vertices():
    file = Gltf()
    rows, values = file.view(bytes([2])), file.view(np.float32([0, 7, 0]).tobytes())
    sparse = {"count": 1, "indices": {"bufferView": rows, "componentType": 5121}, "values": {"bufferView": values}}
    file.tree["accessors"][0]["sparse"] = sparse
    file.primitive["targets"] = [{"POSITION": file.accessor([[0, 0, 4]] * 3)}]
    file.tree["meshes"][0]["weights"] = [0.5]
    assert corners(file.glb()).tolist() == [[[0, 0, 2], [1, 0, 2], [0, 7, 2]]]
    file.node["weights"] = [0.25]
    assert corners(file.glb())[0, :, 2].tolist() == [1, 1, 1]


def test_a_gltf_skin_follows_its_joints_and_not_its_node():
    file = Gltf()
    file.node |= {"skin": 0, "translation": [99, 0, 0]}
    file.tree["nodes"] += [{"translation": [0, 0, 1], "children": [2]}, {"translation": [0, 0, 4]}]
    unbind = np.eye(4, dtype=np.float32)
    unbind[3, 2] = -1  # stored by columns
    file.tree["skins"] = [{"joints": [1, 2], "inverseBindMatrices": file.accessor(np.stack([unbind, unbind]))}]
    file.primitive["attributes"]["JOINTS_0"] = file.accessor(np.uint8([[0, 1, 0, 0]] * 3))
    file.primitive["attributes"]["WEIGHTS_0"] = file.accessor([[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0, 1, 0, 0]])
    assert corners(file.glb()) == pytest.approx(np.array([[[0, 0, 0], [1, 0, 2], [0, 1, 4]]]))


def test_gltf_quantised_and_interleaved_positions():
    file = Gltf(np.int16(np.c_[TRIANGLE * 32767, [9, 9, 9]]), type="VEC3", normalized=True)
    file.tree["bufferViews"][0]["byteStride"] = 8
    file.tree["extensionsRequired"] = ["KHR_mesh_quantization"]
    assert np.array_equal(corners(file.glb())[0], TRIANGLE)


@pytest.mark.parametrize(("mode", "order"), [(5, [0, 1, 3, 2]), (6, [0, 1, 2, 3])])
def test_gltf_strips_and_fans_cover_a_square_with_one_winding(mode, order):
    file = Gltf(np.float32([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])[order])
    file.primitive["mode"] = mode
    a, b, c = corners(file.glb()).transpose(1, 0, 2)
    assert np.cross(b - a, c - a).tolist() == [[0, 0, 1]] * 2


def test_draco_geometry_is_decoded():
    box, file = trimesh.creation.box([1, 2, 3]), Gltf()
    packed = {"bufferView": file.view(DracoPy.encode(box.vertices, box.faces)), "attributes": {"POSITION": 0}}
    del file.tree["accessors"][0]["bufferView"]
    file.primitive["extensions"] = {"KHR_draco_mesh_compression": packed}
    file.tree["extensionsRequired"] = ["KHR_draco_mesh_compression"]
    assert areas(corners(file.glb())).sum() == pytest.approx(22, rel=1e-3)
    packed["bufferView"] = 0
    with pytest.raises(MeshError, match="Draco data is damaged"):
        corners(file.glb())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tree: tree.update(extensionsRequired=["EXT_mesh_manifold"]), "EXT_mesh_manifold"),
        (lambda tree: tree.update(extensionsUsed=["EXT_mesh_gpu_instancing"]), "EXT_mesh_gpu_instancing"),
        (lambda tree: tree["nodes"][0].update(children=[0]), "contain themselves"),
        (lambda tree: tree["nodes"][0].update(scale=[1e308, 1, 1], translation=[1e308, 0, 0]), "not a finite"),
        (lambda tree: tree["accessors"][0].update(count=6), "past the end"),
        (lambda tree: tree["meshes"][0]["primitives"][0].update(mode=0), "no faces"),
    ],
)
def test_gltf_that_cannot_be_honoured_is_refused_by_name(change, cause):
    change((file := Gltf()).tree)
    with pytest.raises(MeshError, match=cause):
        corners(file.glb())


def test_3mf_components_are_placed_across_parts():
    assembly = '<object id="2"><components><component p:path="/3D/Part.model" objectid="1" transform="0 1 0 -1 0 0 0 0 1 0 0 5"/></components></object>'
    build = '<item objectid="2"/><item objectid="2" transform="2 0 0 0 2 0 0 0 2 1 0 0"/>'
    data = three_mf(assembly, build, {"3D/part.model": three_mf_object()}, 'requiredextensions="p"')
    assert corners(data, "a.3mf").tolist() == [
        [[0, 0, 5], [0, 1, 5], [-1, 0, 5]],
        [[1, 0, 10], [1, 2, 10], [-1, 0, 10]],
    ]
    with pytest.raises(MeshError, match="beamlattice"):
        corners(three_mf(three_mf_object(), attributes='xmlns:b="urn:beamlattice" requiredextensions="b"'), "a.3mf")


def test_dae_keeps_concave_polygons_instances_and_its_up_axis():
    need("collada")
    arrow = [(0, 0, 0), (2, 1, 0), (4, 0, 0), (2, 3, 0)]
    scene = '<node><instance_node url="#part"/><node><translate>0 0 5</translate><scale>2 1 1</scale><instance_node url="#part"/></node></node>'
    data = collada(arrow, "Y_UP", scene)
    triangles = corners(data, "a.dae")
    assert (areas(triangles).sum(), triangles.max(axis=(0, 1)).tolist()) == (4 + 8, [8, 3, 5])
    assert read_mesh(data, "a.dae").up == "y"
    assert areas(corners(collada(np.add(arrow, 5 * 10**8)), "a.dae")).sum() == 4
    for bad in (data[:-30], data.replace(b">0 0 0 2", b">NaN 0 0 2")):
        with pytest.raises(MeshError):
            corners(bad, "a.dae")


@pytest.mark.parametrize(
    ("radius", "unit", "millimetres"), [(0.5, ".MILLI.", 0.5), (400, ".MILLI.", 400), (2, "$", 2000)]
)
def test_step_is_tessellated_within_a_tolerance_that_follows_its_size(radius, unit, millimetres):
    need("cascadio")
    mesh = read_mesh(step_ball(radius, (0, 0, 3 * radius), unit), "a.stp")
    gaps = 1 - np.linalg.norm(mesh.vertices[mesh.faces].mean(axis=1) / millimetres - [0, 0, 3], axis=1)
    assert mesh.tolerance["millimetres"] == pytest.approx(1e-3 * 12**0.5 * millimetres, rel=0.02)
    assert 0 < gaps.min() < gaps.max() < 2e-3 * 12**0.5
    assert mesh.up == "z" and len(mesh.faces) < 10_000


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (step_ball(1)[:-40], "ends before"),
        (step_ball(1, (1e6, 0, 0)), "too far from the origin"),
        (step_ball(1).replace(b"ENDSEC;\nEND", b"#99=DOCUMENT_FILE('/etc/x');\nENDSEC;\nEND"), "other files"),
        (step_ball(1).replace(b"#22),#10", b"#14),#10"), "no (surface|faces)"),
    ],
)
def test_a_bad_step_file_is_refused(data, cause):
    need("cascadio")
    with pytest.raises(MeshError, match=cause):
        corners(data, "a.step")


@pytest.mark.parametrize(
    ("module", "name", "data"), [("collada", "a.dae", collada(TRIANGLE)), ("cascadio", "a.step", step_ball(1))]
)
def test_a_missing_extra_gives_its_install_line(monkeypatch, module, name, data):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MeshError, match=rf"pip install '\.\[{name[2:]}\]'") as refusal:
        corners(data, name)
    assert refusal.value.may_pass


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit that is enforced")
def test_files_that_expand_past_the_limits_are_refused_under_a_memory_cap(tmp_path):
    doubling, empty = Gltf(), Gltf()
    doubling.tree["nodes"] = [{"children": [i + 1, i + 1]} for i in range(40)] + [{"mesh": 0}]
    empty.tree["accessors"][0] = {"componentType": 5126, "count": 10**10, "type": "VEC3"}
    many = Gltf(np.tile(TRIANGLE, (10_000, 1)))
    many.tree |= {"nodes": [{"mesh": 0}] * 3000, "scenes": [{"nodes": list(range(3000))}]}
    twice = '<object id="{0}"><components><component objectid="{1}"/><component objectid="{1}"/></components></object>'
    files = {
        "doubling.glb": doubling.glb(),
        "empty.glb": empty.glb(),
        "many.glb": many.glb(),
        "doubling.3mf": three_mf(
            three_mf_object() + "".join(twice.format(i + 1, i) for i in range(1, 40)), '<item objectid="40"/>'
        ),
        "counts.off": b"OFF\n3 20000001 0\n",
        "counts.ply": b"ply\nformat ascii 1.0\nelement face 20000001\nproperty list uchar int vertex_indices\nend_header\n",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    with zipfile.ZipFile(tmp_path / "inflating.3mf", "w") as archive:
        archive.writestr("3D/main.model", "")
        archive.filelist[0].file_size = 2_100_000_000  # zipfile inflates no further than an entry says
    script = (
        "import pathlib, resource; resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))\n"
        "from mv3d.geometry.readers import MeshError, read_mesh\n"
        "for path in pathlib.Path().iterdir():\n"
        "    try: read_mesh(path.read_bytes(), path.name)\n"
        "    except MeshError as error: print(error)"
    )
    env = {"OPENBLAS_NUM_THREADS": "1"}
    out = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True, check=True
    )
    assert [line.endswith("Simplify it.") for line in out.stdout.splitlines()] == [True] * 7, out.stdout
