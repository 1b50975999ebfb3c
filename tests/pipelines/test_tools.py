"""merge, inspect and doctor."""

import numpy as np
import pytest
import webdataset
from PIL import Image
from scenes import HOSTILE, members, need, write_mesh

import mv3d
from mv3d.cli.main import main
from mv3d.datasets.near_duplicates import near_pairs
from mv3d.geometry.generated import generate, off_text
from mv3d.geometry.mesh import Mesh
from mv3d.geometry.rigs import rig_cameras


@pytest.fixture
def merged(prepared, tmp_path):
    settings = mv3d.MergeSettings(dataset=prepared / "data", out=tmp_path / "merged", views="views-circle-32")
    assert mv3d.merge(settings).written == mv3d.merge(settings).written == 30
    return tmp_path / "merged"


def test_merged_tars_hold_every_member_and_open_with_stock_webdataset(merged, prepared):
    assert members(merged) == members(prepared / "data/views-circle-32") | members(prepared / "data/points-64")
    samples = list(webdataset.WebDataset(sorted(map(str, merged.glob("*.tar"))), shardshuffle=False).decode("l8"))
    assert [(s["view11.png"].shape, s["points.npy"].shape) for s in samples] == [((32, 32), (64, 3))] * 30


def test_merged_tars_open_with_hugging_face_datasets(merged, tmp_path):
    files = {split: str(merged / f"{split}-*.tar") for split in ("train", "test")}
    loaded = need("datasets").load_dataset("webdataset", data_files=files, cache_dir=tmp_path / "cache")
    row = loaded["test"][0]
    assert (len(loaded["train"]), row["view00.png"].size, np.shape(row["points.npy"])) == (24, (32, 32), (64, 3))
    assert ["bottle", "chair", "gear"][row["cls"]] == row["json"]["label"]


def test_merge_and_inspect_overwrite_nothing_of_the_users(prepared, tmp_path):
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(mv3d.UsageError, match="other files"):
        mv3d.merge(mv3d.MergeSettings(dataset=prepared / "data", out=tmp_path, views="views-circle-32"))
    with pytest.raises(mv3d.UsageError, match="some other file"):
        mv3d.inspect(mv3d.InspectSettings(dataset=prepared / "data", out=tmp_path / "mine.html"))


def test_inspect_names_a_damaged_tar_and_fails(scratch, capsys):
    with (scratch / "data/points-64/train-000002.tar").open("r+b") as tar:
        tar.seek(900)
        tar.write(b"rot")
    assert main(["inspect", str(scratch / "data"), "--out", str(scratch / "page.html")]) == 1
    out = capsys.readouterr().out
    assert "delete them: train-000002.tar. Run: mv3d sample-points" in out and out.count("Checksums correct") == 2


@pytest.fixture(scope="module", params=["views", "points"])
def inspected(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("inspected")
    for number, kind in enumerate(["chair", "mug", "lamp", "gear"] * 2):
        write_mesh(root / f"meshes/{kind}/{'train' if number < 4 else 'test'}/{number}.off", kind, number)
    write_mesh(root / f"meshes/{HOSTILE}/train/{HOSTILE}.off", "chair", 0)
    (root / f"meshes/mug/test/bad {HOSTILE}.off").write_text(f"OFF\n1 1\n{HOSTILE}\n\n")
    mug = generate("mug", 1)
    (root / "meshes/mug/test/inches.off").write_text(
        off_text(Mesh(mug.vertices * [25.4, 25.4, 25.41], mug.faces[::-1]))
    )
    common = {"mesh_dir": root / "meshes", "out": root / "data"}
    mv3d.sample_points(mv3d.SampleSettings(**common))
    if request.param == "views":
        mv3d.render_views(mv3d.RenderSettings(config="circle", backend="cpu", **common))
    return mv3d.inspect(mv3d.InspectSettings(dataset=root / "data", out=root / "page.html"))


def test_inspect_finds_copies_and_near_copies_across_labels_and_splits(inspected):
    assert [set(pair) for pair in inspected.identical] == [{"chair/train/0.off", f"{HOSTILE}/train/{HOSTILE}.off"}]
    assert [set(pair) for pair in inspected.alike] == [{"mug/train/1.off", "mug/test/inches.off"}]


def test_in_a_browser_the_page_shows_its_images_and_hostile_names_as_text(inspected, browse):
    page = browse(inspected.page)
    assert all(HOSTILE in page.inner_text(f"#{part}") for part in ("classes", "gallery", "refused", "identical"))
    assert page.locator("img").count() == 10 + 2 + 2


def test_near_pairs_equal_a_search_of_all_pairs():
    random = np.random.default_rng(0)
    rows = random.normal(size=(700, 60)).astype(np.float32) * np.geomspace(3, 0.1, 60, dtype=np.float32)
    rows[400:] = rows[:300] + random.normal(size=(300, 60)) * random.uniform(0, 0.1, (300, 1))
    kinds = random.integers(3, size=700)
    gaps = np.where(kinds[:, None] == kinds, np.inf, np.linalg.norm(rows[:, None] - rows, axis=-1))
    expected = {tuple(sorted((i, int(gaps[i].argmin())))) for i in range(700) if gaps[i].min() <= 0.4}
    assert {pair[:2] for pair in near_pairs(rows, kinds, 0.4)} == expected and 50 < len(expected) < 200


def test_doctor_draws_with_each_backend_and_names_the_driver(tmp_path, open_backend):
    need("pyrender")
    description = open_backend("egl", rig_cameras("circle", 8)).description
    findings = {
        finding.name: finding for finding in mv3d.doctor(mv3d.DoctorSettings(out=tmp_path / "test.png")).findings
    }
    assert findings["egl backend"].detail == description and "OpenGL" in findings["EGL devices"].detail
    assert "torch" in findings["CUDA"].detail
    cpu, egl, pbr = np.array(Image.open(tmp_path / "test.png")).reshape(3, -1) > 0
    assert (cpu == egl).mean() > 0.999 and (cpu == pbr).mean() > 0.98


def test_without_an_egl_driver_auto_takes_cpu_and_egl_gives_the_remedy(prepared, tmp_path, monkeypatch):
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", str(tmp_path / "none.json"))
    common = {"config": "ring-1", "size": 16, "mesh_dir": prepared / "meshes", "out": tmp_path / "data"}
    with pytest.raises(mv3d.Mv3dError, match="--backend cpu"):
        mv3d.render_views(mv3d.RenderSettings(backend="egl", **common))
    assert mv3d.render_views(mv3d.RenderSettings(**common)).written == 30
