import json
import os
import shutil

import numpy as np
import pytest
import timm
import trimesh
from PIL import Image
from scenes import write_collection, write_mesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import mv3d
from mv3d.geometry.alignment import aligned_surfaces
from mv3d.geometry.generated import generate
from mv3d.geometry.mesh import checked_mesh
from mv3d.retrieval import indexing


def index(run, meshes, out, **settings):
    result = mv3d.index(mv3d.IndexSettings(run=run, mesh_dir=meshes, out=out, device="cpu", **settings))
    return result.shapes, result.written, result.skipped, result.failed


def tumbled(mesh, seed):
    vertices, faces = trimesh.remesh.subdivide(mesh.vertices, mesh.faces, np.arange(0, len(mesh.faces), 3))
    return Rotation.random(random_state=seed).apply(vertices) + 40, faces


def test_search_gives_the_nearest_embeddings_their_sizes_and_a_picture(run, tmp_path):
    paths = sorted(write_collection(tmp_path / "parts", 3).rglob("*.off"))
    gear = generate("gear", 0)
    trimesh.Trimesh(gear.vertices * 5, gear.faces).export(large := tmp_path / "parts/large.ply")
    moved = shutil.copytree(run, tmp_path / "run")
    assert index(moved, tmp_path / "parts", tmp_path / "index") == (10, 10, 0, 0)
    shutil.rmtree(moved)

    query = write_mesh(tmp_path / "query.off", "chair", 40)
    embeddings = mv3d.load(run, "cpu").embed([query, *paths, large])
    found = mv3d.search(
        mv3d.SearchSettings(index=tmp_path / "index", mesh=query, top=7, picture=tmp_path / "found.png")
    )
    expected = np.sort(np.linalg.norm(embeddings[1:] - embeddings[0], axis=1))[:7]
    assert [match.distance for match in found.results] == pytest.approx(expected, abs=1e-3)
    assert np.asarray(Image.open(found.picture))[288:512, 224:448].any()

    opened = mv3d.open_index(tmp_path / "index", "cpu")
    assert {match.source for match in opened.search(large, 2).results} == {"large.ply", "gear/gear_0.off"}
    (match,) = opened.search(large, size_within=1.01).results
    assert match.source == "large.ply" and match.extents == pytest.approx(5 * np.ptp(gear.vertices, axis=0))


def test_an_index_resumes_follows_its_folders_and_knows_its_weights(run, brief_run, tmp_path, monkeypatch):
    parts, out = write_collection(tmp_path / "parts", 2), tmp_path / "index"
    write_part, calls = indexing.write_part, iter(range(99))

    def stop_at_the_second(*given):
        if next(calls) == 1:
            raise KeyboardInterrupt
        write_part(*given)

    monkeypatch.setattr(indexing, "_PART_SHAPES", 4)
    monkeypatch.setattr(indexing, "write_part", stop_at_the_second)
    with pytest.raises(KeyboardInterrupt):
        index(run, parts, out)
    assert index(run, parts, out) == (6, 2, 4, 0)

    os.utime(parts / "gear/gear_0.off", (1, 1))
    write_mesh(parts / "gear/gear_1.off", "mug")
    (parts / "chair/chair_0.off").write_text("OFF")
    (parts / "chair/chair_1.off").unlink()
    assert index(None, parts, out) == (5, 1, 3, 1)
    assert index(None, parts, out, prune=True) == (4, 0, 4, 1)
    assert index(None, parts.rename(tmp_path / "moved"), out) == (4, 0, 4, 1)
    write_mesh(tmp_path / "more/gear/gear_1.off", "lamp")
    assert index(None, tmp_path / "more", out) == (5, 1, 0, 0)
    best = mv3d.open_index(out, "cpu").search(write_mesh(tmp_path / "mug.off", "mug")).results[0]
    assert (best.folder, best.source, best.distance) == (
        str(tmp_path / "moved"),
        "gear/gear_1.off",
        pytest.approx(0, abs=1e-4),
    )
    with pytest.raises(mv3d.UsageError, match="other weights"):
        index(brief_run("mvcnn"), tmp_path / "more", out)


def test_embeddings_have_length_one_unless_the_run_says_otherwise_and_an_index_mixes_no_two_kinds(run, tmp_path):
    parts, plain = write_collection(tmp_path / "parts", 1), shutil.copytree(run, tmp_path / "plain")
    record = json.loads((plain / "run.json").read_text())
    del record["architecture"]["unit_embedding"]
    (plain / "run.json").write_text(json.dumps(record))
    unit, raw = (mv3d.load(own, "cpu").embed([parts / "gear/gear_0.off"])[0] for own in (run, plain))
    assert unit == pytest.approx(raw / np.linalg.norm(raw), abs=1e-6) and np.linalg.norm(raw) > 1.1
    index(plain, parts, tmp_path / "index")
    with pytest.raises(mv3d.UsageError, match="other weights"):
        index(run, parts, tmp_path / "index")


def test_with_no_run_and_any_pose_a_tumbled_copy_finds_its_original(tmp_path):
    timm.models._hub.save_for_hf(timm.create_model("test_vit"), tmp_path / "net", safe_serialization=True)
    parts = write_collection(tmp_path / "parts", 3, ("chair", "mug", "lamp"))
    index(None, parts, tmp_path / "index", any_pose=True, backbone=f"local-dir:{tmp_path}/net")
    shutil.rmtree(tmp_path / "net")
    opened = mv3d.open_index(tmp_path / "index", "cpu")
    for kind in ("chair", "mug", "lamp"):
        found = opened.search(tumbled(generate(kind, 1), 0), size_within=1.01)
        assert found.results[0].source == f"{kind}/{kind}_1.off"


@pytest.mark.parametrize(
    "mesh",
    [
        generate("chair", 0),
        trimesh.creation.box([2, 2, 1]),
        trimesh.creation.box([1, 1, 3]),
        trimesh.creation.box(),
        trimesh.creation.annulus(0.5, 1, 0.7, sections=6),
    ],
    ids=["chair", "square plate", "square bar", "cube", "nut"],
)
@pytest.mark.parametrize("seed", range(3))
def test_one_of_a_copys_poses_is_the_originals_even_where_axes_are_equal(mesh, seed):
    original = next(aligned_surfaces(checked_mesh(mesh.vertices, mesh.faces))).triangles.reshape(-1, 3)
    poses = aligned_surfaces(checked_mesh(*tumbled(mesh, seed)))
    assert min(KDTree(pose.triangles.reshape(-1, 3)).query(original)[0].max() for pose in poses) < 0.05


def test_an_index_notices_a_change_in_a_meshs_buffer(run, tmp_path):
    (parts := tmp_path / "parts").mkdir()
    for name, data in trimesh.creation.box().export(file_type="gltf", merge_buffers=True).items():
        (parts / name).write_bytes(data)
    assert index(run, parts, tmp_path / "index") == (1, 1, 0, 0)
    assert index(run, parts, tmp_path / "index") == (1, 0, 1, 0)
    longer = trimesh.creation.box([3, 3, 3]).export(file_type="gltf", merge_buffers=True)
    (buffer,) = parts.glob("*.bin")
    buffer.write_bytes(longer[buffer.name])
    assert index(run, parts, tmp_path / "index") == (1, 1, 0, 0)
    (match,) = mv3d.open_index(tmp_path / "index", "cpu").search(trimesh.creation.box()).results
    assert (match.extents, match.size_mm) == ([3, 3, 3], [3000, 3000, 3000])


def test_index_names_a_shape_that_lost_stray_faces_and_search_replaces_its_own_picture(run, tmp_path, caplog):
    (parts := tmp_path / "parts").mkdir()
    (trimesh.creation.box() + trimesh.creation.box([0.01] * 3).apply_translation([90, 0, 0])).export(parts / "a.stl")
    index(run, parts, tmp_path / "index")
    assert "a.stl: 12 stray faces" in caplog.text
    settings = mv3d.SearchSettings(index=tmp_path / "index", mesh=parts / "a.stl", picture=tmp_path / "found.png")
    assert mv3d.search(settings).size_mm == mv3d.search(settings).results[0].size_mm == [1, 1, 1]
