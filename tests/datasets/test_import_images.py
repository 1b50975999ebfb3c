import io
import json

import numpy as np
import pytest
from PIL import Image
from scenes import members

import mv3d
from mv3d.datasets.catalog import key_of, open_catalog
from mv3d.datasets.image_names import check_camera_order, image_sets
from mv3d.storage.folder import Folder


def write(path, colour, size=(20, 20)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new({3: "RGB", 4: "RGBA"}[len(colour)], size, colour).save(path)


def run(root, config="ring-3", **settings):
    return mv3d.import_images(
        mv3d.ImportSettings(image_dir=root / "pictures", out=root / "data", config=config, size=16, **settings)
    )


def views(root, source, column="views-ring-3-16"):
    found = members(root / "data" / column)
    return [np.array(Image.open(io.BytesIO(found[n]))) for n in sorted(found) if n.startswith(f"{key_of(source)}.view")]


@pytest.mark.parametrize(
    ("name", "first", "alpha"),
    [
        ("chair_0001_{:03d}.png", 1, ()),
        ("chair_0001.obj.shaded_v{:03d}.png", 1, (128,)),
        ("chair_0001/chair_0001_{}.PNG", 0, ()),
        ("chair_0001.obj_lit_v{:04d}.png", 0, ()),
        ("chair_0001_{:04d}.png", 1, ()),
        ("chair_0001-view{:06d}.png", 0, ()),
        ("chair_0001/{:04d}.png", 1, ()),
    ],
)
def test_published_renderings_keep_their_order_and_alpha(tmp_path, name, first, alpha):
    for view in range(3):
        write(tmp_path / "pictures/chair/test" / name.format(first + view), (100 * view, 0, 255, *alpha))
    assert run(tmp_path).written == 1
    (shape,) = open_catalog(Folder.at(tmp_path / "data")).shapes
    assert (shape.source, shape.label, shape.split) == ("chair/test/chair_0001", "chair", "test")
    expected = [(100 * view, 0, 255, *(alpha or (255,))) for view in range(3)]
    assert np.array([view[8, 8] for view in views(tmp_path, shape.source)]) == pytest.approx(np.array(expected), abs=2)


def test_a_turntable_gives_evenly_spaced_frames_of_the_middle_camera_unstretched(tmp_path):
    for camera in (1, 2, 4):
        for frame in range(1, 37):
            write(tmp_path / f"pictures/apple/apple_1/apple_1_{camera}_{frame}_crop.png", (frame, camera, 0), (20, 10))
    write(tmp_path / "pictures/apple/apple_1/apple_1_2_1_depthcrop.png", (9, 9, 9))
    assert run(tmp_path, "ring-12-45").written == 1
    found = views(tmp_path, "apple/apple_1", "views-ring-12-45-16")
    assert [tuple(view[8, 8, :2]) for view in found] == [(frame, 2) for frame in range(1, 37, 3)]
    assert (found[0][:, 8, 3] > 0).tolist() == [False] * 4 + [True] * 8 + [False] * 4


def test_a_missing_or_broken_view_is_reported_and_counts_once_mended(tmp_path):
    for name in ("a_1", "a_3", "b_1", "b_2", "b_3"):
        write(tmp_path / f"pictures/nut/{name}.png", (1, 2, 3))
    (tmp_path / "pictures/nut/b_2.png").write_bytes((tmp_path / "pictures/nut/b_1.png").read_bytes()[:50])
    a, b = run(tmp_path).failures
    assert (a.source, "lacks number 2" in a.cause, "nut/b_2.png is cut short" in b.cause) == ("nut/a", True, True)
    write(tmp_path / "pictures/nut/a_2.png", (1, 2, 3))
    assert (run(tmp_path).written, run(tmp_path).skipped) == (1, 1)
    assert "the rig has 2 cameras" in run(tmp_path, "ring-2").failures[0].cause


def test_pictures_join_a_dataset_of_meshes_by_name_and_train_beside_its_points(scratch):
    for mesh in scratch.glob("meshes/*/*.off"):
        for view in range(1, 4) if mesh.stem != "gear_0" else ():
            write(scratch / f"pictures/{mesh.stem}_{view:03d}.png", (ord(mesh.stem[0]), view, 0))
    catalog = (scratch / "data/catalog.csv").read_bytes()
    result = run(scratch)
    assert (result.written, [failure.source for failure in result.failures]) == (29, ["gear/gear_0.off"])
    assert (scratch / "data/catalog.csv").read_bytes() == catalog
    assert views(scratch, "chair/chair_1.off")[2][8, 8].tolist() == [ord("c"), 3, 0, 255]
    write(scratch / "pictures/chair_1_003.png", (7, 7, 7))
    assert run(scratch).written == 1

    small = {"preset": "quick", "backbone": "test_resnet", "pretrained": False, "epochs": 1, "device": "cpu"}
    mv3d.train(
        mv3d.TrainSettings(model="pvrnet", data=scratch / "data", views="views-ring-3-16", out=scratch / "run", **small)
    )
    assert json.loads((scratch / "run/run.json").read_text())["recipes"]["views"]["shading"] == "imported"
    assert mv3d.evaluate(mv3d.EvalSettings(run=scratch / "run", device="cpu")).listed == 6


def numbered(name, first, last):
    return [name.format(number) for number in range(first, last + 1)]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (numbered("lid_{:04d}.png", 0, 2), {"lid": 3}),
        (["chair_0001.png", "chair_0002.png", *numbered("chair_0001_{:04d}.png", 1, 3)], {"chair_0001": 3}),
        (["IMG_2041.jpg", "IMG_2042.jpg", "logo_0001.png", *numbered("a_{}.png", 1, 3)], {"a": 3}),
        (["scan_01_20240131.png", "notes/1.png", *numbered("a_{}.png", 1, 3)], {"a": 3}),
        (numbered("chair_{:04d}.png", 1, 40) + numbered("bed_{:04d}.png", 1, 3), {}),
        (numbered("chair/{}.png", 1, 40), {}),
        (numbered("a_7_{:04d}.png", 1, 5), {"a_7": 5}),
    ],
)
def test_a_shapes_own_number_is_not_taken_for_a_views(names, expected):
    assert {source: len(views) for source, views in image_sets(names, 3).items()} == expected


@pytest.mark.parametrize(
    ("name", "rig", "warns"),
    [
        ("night_stand/test/night_stand_0201_{:03d}.png", "dodecahedron", True),
        ("night_stand/test/night_stand_0201_{:03d}.png", "dodecahedron-view-gcn", False),
        ("bolt/m8_{:02d}.png", "dodecahedron", False),
    ],
)
def test_images_named_like_view_gcns_are_led_to_its_rig(caplog, name, rig, warns):
    check_camera_order(image_sets(numbered(name, 1, 20), 20).values(), rig)
    assert ("--config dodecahedron-view-gcn" in caplog.text) == warns
