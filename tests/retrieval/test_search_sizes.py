"""size_mm, --units and --size-within, also for an index that the format-1 release wrote.

Never make `fixtures/format-1-outputs.tar.xz` again. Its index has the model of `format-1.tar.xz`, and holds a cone and
a box of 40 × 20 × 10 mm as STL, GLB, 3MF in inches and DAE in centimetres. Beside it lie its other outputs.
"""

import gzip
import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import trimesh
from files import three_mf, three_mf_object
from scenes import need, write_mesh
from scipy.spatial.transform import Rotation

import mv3d
from mv3d.cli.main import main
from mv3d.geometry.generated import generate
from mv3d.pipelines.doctor import _is_our_image
from mv3d.storage import ownership
from mv3d.storage.folder import Folder

BOX = pytest.approx([40, 20, 10], rel=1e-5)


def box(unit=1.0):
    return trimesh.creation.box(np.array([40, 20, 10]) / unit)


def save(mesh, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    mesh.export(path)
    return path


def index(run, meshes, out, **settings):
    result = mv3d.index(mv3d.IndexSettings(run=run, mesh_dir=meshes, out=out, device="cpu", **settings))
    return result.shapes, result.written


def sizes(out, query, **settings):
    return {m.source: m.size_mm for m in mv3d.open_index(out, "cpu").search(query, 99, **settings).results}


def test_one_box_saved_seven_ways_is_found_seven_times(run, tmp_path):
    need("collada")
    parts, out = tmp_path / "parts", tmp_path / "index"
    save(box(), parts / "a.stl"), save(box(1000), parts / "b.glb"), save(box(0.5), parts / "twice.stl")
    (parts / "c.obj.gz").write_bytes(gzip.compress(box().export(file_type="obj").encode()))
    faces = [f'v1="{a}" v2="{b}" v3="{c}"' for a, b, c in box().faces]
    for name, unit in (("inch", 25.4), ("micron", 0.001), ("millimeter", 1)):
        model = three_mf(three_mf_object(box(unit).vertices, faces), attributes=f'unit="{name}"')
        (parts / f"{name}.3mf").write_bytes(model)
    dae = re.sub(rb"<unit [^>]*>", b"", box(10).export(file_type="dae"))
    (parts / "d.dae").write_bytes(dae.replace(b"</asset>", b'<unit meter="0.01"/></asset>', 1))
    assert index(run, parts, out) == (8, 8)

    opened = mv3d.open_index(out, "cpu")
    for query in (parts / "a.stl", parts / "inch.3mf", trimesh.load(parts / "b.glb"), box()):
        found = opened.search(query, size_within=1.25)
        assert [match.size_mm for match in found.results] == [BOX] * 7 and found.size_mm == BOX
    assert {m.source: m.extents for m in found.results}["d.dae"] == pytest.approx([4, 2, 1])


def test_units_are_remembered_by_folder_and_changed_without_embedding(run, tmp_path):
    parts, out = tmp_path / "parts", tmp_path / "index"
    save(box(10), parts / "a.stl"), save(box(25.4), parts / "imperial/b.stl"), save(box(1000), parts / "c.glb")
    assert index(run, parts, out) == (3, 3)
    assert index(None, parts / "imperial", out, units="inch") == index(None, parts, out, units="cm") == (3, 0)
    moved = parts.rename(tmp_path / "moved")
    (moved / "imperial").rename(moved / "us")
    assert index(None, moved, out) == (3, 0)
    save(box(10), moved / "new/d.obj"), save(box(25.4), moved / "us/e.obj"), save(box(), tmp_path / "other/f.stl")
    index(None, moved, out), index(None, tmp_path / "other", out)
    assert list(sizes(out, box(), size_within=1.01).values()) == [BOX] * 6

    opened, query = mv3d.open_index(out, "cpu"), save(box(25.4), tmp_path / "query.stl")
    assert opened.search(moved / "us/b.stl").size_mm == opened.search(query, units="inch").size_mm == BOX
    assert opened.search(query).size_mm == pytest.approx(box(25.4).extents)
    assert mv3d.open_index(out, "cpu", units="inch").search(query).size_mm == BOX


def test_the_filter_names_what_it_drops_for_a_wrong_unit(run, tmp_path, capsys):
    parts, out = tmp_path / "parts", tmp_path / "index"
    for name, unit in {"inches": 25.4, "metres": 1000, "large": 1 / 25.4, "huge": 1 / 1000, "other": 20}.items():
        save(box(unit), parts / f"{name}.stl")
    index(run, parts, out)
    query = save(box(), tmp_path / "query.stl")
    found = mv3d.open_index(out, "cpu").search(query, top=1, size_within=1.25)
    factors = {"inches.stl": 1 / 25.4, "metres.stl": 0.001, "large.stl": 25.4, "huge.stl": 1000}
    assert not found.results and {other.match.source: other.factor for other in found.other_units} == factors
    assert main(["search", str(out), str(query), "--size-within", "1.25"]) == 0
    text = capsys.readouterr().out
    assert "inches.stl, which is the query at 1/25.4 of the size" in text and "at 1,000 times the size" in text


def test_a_rotated_copy_passes_the_filter_though_its_box_is_larger(run, tmp_path):
    chair = generate("chair", 0)
    turned = trimesh.Trimesh(Rotation.from_rotvec([0.6, 0.5, 0.7]).apply(chair.vertices), chair.faces)
    assert np.linalg.norm(turned.extents) > 1.1 * np.linalg.norm(np.ptp(chair.vertices, axis=0))
    save(turned, tmp_path / "parts/turned.stl"), save(turned.apply_scale(1.03), tmp_path / "parts/larger.stl")
    index(run, tmp_path / "parts", tmp_path / "index")
    assert list(sizes(tmp_path / "index", write_mesh(tmp_path / "chair.off"), size_within=1.05)) == ["turned.stl"]


@pytest.fixture
def released(tmp_path):
    """With the index's rows pointing at the files here, as if it had been made here."""
    fixtures = Path(__file__).parent.with_name("fixtures")
    with tarfile.open(fixtures / "format-1-outputs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with tarfile.open(fixtures / "format-1.tar.xz") as archive:
        archive.extract("index/model/weights.safetensors", tmp_path, filter="data")
    part = safetensors.numpy.load_file(file := tmp_path / "index/part-000000.safetensors")
    rows = [[str(tmp_path / "parts"), *row[1:]] for row in json.loads(part["members"].tobytes())]
    safetensors.numpy.save_file(part | {"members": np.frombuffer(json.dumps(rows).encode(), np.uint8)}, file)
    return tmp_path


def test_a_released_index_gives_its_answers_and_sizes_and_can_be_extended(released):
    need("collada")
    parts, out = released / "parts", released / "index"
    expected = json.loads((released / "expected.json").read_text())
    for match in mv3d.open_index(out, "cpu").search(parts / "cone.stl").results:
        was = expected.pop(match.source)
        assert (match.distance, match.extents) == (pytest.approx(was["distance"], abs=1e-3), was["extents"])
    boxes = dict.fromkeys(["box.stl", "box.glb", "box.3mf", "box.dae"], BOX)
    assert not expected and sizes(out, box(), size_within=1.01) == boxes

    save(box(), parts / "new.ply")
    assert index(None, parts, out) == (6, 1)
    parts.rename(released / "unplugged")
    assert sizes(out, box(), size_within=1.01) == boxes | {"new.ply": BOX}


def test_a_released_row_whose_unit_cannot_be_known_passes_the_filter_and_says_so(released, capsys):
    (released / "parts/box.dae").unlink()
    file = released / "parts/box.3mf"
    file.write_bytes(file.read_bytes()[::-1])
    expected = {"box.stl": BOX, "box.glb": BOX, "box.3mf": None, "box.dae": None}
    assert sizes(released / "index", box(), size_within=1.01) == expected
    assert main(["search", str(released / "index"), str(released / "parts/box.stl"), "--size-within", "1.01"]) == 0
    assert capsys.readouterr().out.count("size unknown") == 2


def test_the_released_versions_outputs_are_known_as_ours(released):
    folder = Folder.at(released)
    for name, kind in {"eval": ownership.SCORES, "merged": ownership.MERGED, "index": ownership.INDEX}.items():
        ownership.claim_folder(folder / name, kind)
    assert ownership.DATASET_PAGE(folder, "data.html") and not ownership.RUN_PAGE(folder, "data.html")
    assert _is_our_image(folder, "mv3d-doctor.png")
