import csv
import hashlib
import json
import shutil
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import write_mesh

import mv3d
from mv3d.datasets.catalog import open_catalog
from mv3d.datasets.splits import group_keys, hold_out
from mv3d.storage.folder import Folder


@pytest.fixture
def scan(tmp_path):
    def run(*sources, content=None, **settings):
        for source in sources:
            path = tmp_path / "meshes" / source
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content or source)
        mv3d.scan(mv3d.ScanSettings(mesh_dir=tmp_path / "meshes", out=tmp_path / "data", **settings))
        return {shape.source: shape for shape in open_catalog(Folder.at(tmp_path / "data")).shapes}

    return run


def names(label, numbers):
    return [f"{label}/{number}.off" for number in numbers]


@pytest.mark.parametrize(
    ("source", "label", "split"),
    [
        ("chair/test/a.off", "chair", "test"),
        ("Validation/chair/a.STL", "chair", "val"),
        ("chair/a v1.2.obj", "chair", "train"),
        ("test/a.ply", None, "test"),
        ("a.glb", None, "all"),
    ],
)
def test_a_path_gives_its_class_and_split(scan, source, label, split):
    (shape,) = scan(source, "README.txt", "__MACOSX/a.off", "._a.off").values()
    assert (shape.source, shape.label, shape.split) == (source, label, split)


def test_a_mesh_outside_the_layout_is_named_and_not_dropped(scan):
    with pytest.raises(mv3d.Mv3dError, match=r"1 of 3 shapes do not fit the layout class/split/file, such as x\.off"):
        scan("a/train/1.off", "a/test/2.off", "x.off")


def test_a_key_is_the_hash_of_the_composed_path(scan):
    (shape,) = scan("cafe\u0301/a.off").values()
    assert (shape.key, shape.label) == (hashlib.sha256("caf\u00e9/a.off".encode()).hexdigest()[:20], "caf\u00e9")


def test_splits_are_stratified_and_shards_mix_classes(scan):
    shapes = scan(*names("a", range(50)), *names("b", range(20)), shard_size=30).values()
    assert Counter(shape.label for shape in shapes if shape.split == "test") == {"a": 10, "b": 4}
    assert Counter(shape.shard for shape in shapes) == {"train-000000": 28, "train-000001": 28, "test-000000": 14}
    assert len({(shape.shard, shape.label) for shape in shapes}) == 6


def test_added_files_move_no_shape_and_only_append_classes(scan, tmp_path):
    before = scan(*names("m", range(12)))
    after = scan(*names("m", range(12, 20)), *names("a", range(5)))
    assert before.items() <= after.items()
    assert not {shape.shard for shape in before.values()} & {after[source].shard for source in after.keys() - before}
    assert Counter(shape.label for shape in after.values() if shape.split == "test") == {"m": 4, "a": 1}
    assert json.loads((tmp_path / "data/dataset.json").read_text())["classes"] == ["m", "a"]


def test_identical_files_and_one_stem_in_two_formats_share_a_split(scan):
    first = scan(*names("a", range(20)))
    for number in range(20):
        scan(f"b/copy{number}.off", content=f"a/{number}.off")
    shapes = scan(*(f"a/{number}.stl" for number in range(20)))
    for number in range(20):
        assert shapes[f"b/copy{number}.off"].split == shapes[f"a/{number}.stl"].split == first[f"a/{number}.off"].split


def test_shapes_leave_only_with_prune(scan, tmp_path):
    scan(*names("a", range(3)))
    (tmp_path / "meshes/a/1.off").unlink()
    assert len(scan()) == 3
    assert sorted(scan(prune=True)) == ["a/0.off", "a/2.off"]


def test_an_empty_or_foreign_mesh_folder_changes_nothing(scan, tmp_path):
    scan("a/1.off")
    before = (tmp_path / "data/catalog.csv").read_bytes()
    shutil.rmtree(tmp_path / "meshes")
    with pytest.raises(mv3d.UsageError, match="holds no mesh"):
        scan(prune=True)
    with pytest.raises(mv3d.UsageError, match="none of the dataset's"):
        scan("b/1.off", prune=True)
    assert (tmp_path / "data/catalog.csv").read_bytes() == before


def test_the_up_axis_is_remembered_and_cannot_change(scan, tmp_path):
    scan("a/1.off", up="y")
    scan("a/2.off")
    assert open_catalog(Folder.at(tmp_path / "data")).up == "y"
    with pytest.raises(mv3d.UsageError, match="made with --up y"):
        scan(up="z")


def test_names_stay_text_in_a_spreadsheet_and_come_back_whole(scan, tmp_path):
    sources = ["=1+1/a.off", "'quoted/b.off", '@x/c,"d"\n.off', "-椅子/e.off"]
    assert sorted(scan(*sources)) == sorted(sources)
    with (tmp_path / "data/catalog.csv").open(newline="", encoding="utf-8") as file:
        assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(file) for cell in row)


def test_links_are_followed_and_a_loop_ends(scan, tmp_path):
    scan("a/1.off")
    (tmp_path / "meshes/b").symlink_to("a")
    (tmp_path / "meshes/a/loop").symlink_to("..")
    assert sorted(scan()) == ["a/1.off", "b/1.off"]


def test_a_newer_format_is_refused(scan, tmp_path):
    scan("a/1.off")
    (tmp_path / "data/dataset.json").write_text('{"format_version": 99}')
    with pytest.raises(mv3d.Mv3dError, match="Upgrade mv3d"):
        scan()


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 30), st.integers(31, 99)), min_size=1, max_size=60))
def test_no_tie_straddles_a_split_and_every_class_keeps_a_training_shape(rows):
    ties = {f"k{i}": marks for i, (_, *marks) in enumerate(rows)}
    labels = {f"k{i}": label for i, (label, *_) in enumerate(rows)}
    held = hold_out(group_keys(ties), labels, 0.2, {})
    assert not {mark for key in held for mark in ties[key]} & {mark for key in ties.keys() - held for mark in ties[key]}
    assert {labels[key] for key in ties.keys() - held} == set(labels.values())


@pytest.mark.parametrize(
    ("source", "layout", "label", "split", "up"),
    [
        ("02691156/1a04e3/model.obj", "shapenet-v1", "02691156", "train", "y"),
        ("02691156/1a04e3/models/model_normalized.obj", "shapenet-v2", "02691156", "train", "y"),
        ("val_normal/model_000772.obj", "shrec17-normal", None, "val", "y"),
        ("test_perturbed/000772.obj", "shrec17-perturbed", None, "test", "y"),
        ("glbs/000-023/8476c4170df24cf5bbe6967222d1a42d.glb", "objaverse", None, "all", None),
        ("000-023/8476c4170df24cf5bbe6967222d1a42d.glb", "objaverse", None, "all", None),
    ],
)
def test_published_collections_are_recognised(scan, tmp_path, source, layout, label, split, up):
    (shape,) = scan(source, "notes/example.stl").values()
    catalog = open_catalog(Folder.at(tmp_path / "data"))
    assert (catalog.layout, shape.label, shape.split, catalog.up) == (layout, label, split, up)


def test_shapenet_models_are_split_although_they_share_one_file_name(scan):
    shapes = scan(*(f"02691156/{number}/model.obj" for number in range(10))).values()
    assert Counter(shape.split for shape in shapes) == {"train": 8, "test": 2}


def test_normal_and_perturbed_shrec_shapes_are_never_mixed(scan):
    with pytest.raises(mv3d.UsageError, match="must not be mixed"):
        scan("train_normal/000001.obj", "test_perturbed/000002.obj")
    assert list(scan(layout="shrec17-perturbed")) == ["test_perturbed/000002.obj"]


def test_one_stem_in_two_classes_is_two_shapes_and_a_class_of_one_is_reported(scan, caplog):
    assert len({shape.key for shape in scan("a/part.stl", "b/part.stl").values()}) == 2
    assert "too small to split, and have no test shape: a, b" in caplog.text


@pytest.fixture
def labelled(scan, tmp_path):
    def run(text, *sources, **settings):
        (tmp_path / "list.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return scan(*sources, labels=tmp_path / "list.csv", **settings)

    return run


@pytest.mark.parametrize(
    "text",
    [
        "file,label\njob 1/007.stl,écrou\nold/deep/M4 v1.2.obj,bolt\n",
        "007,écrou\nM4 v1.2,bolt",
        "\ufeffParts list;;\r\n;;\r\nNotes;File Name;Class\r\nx;7;écrou\r\n;;\r\n;m4 V1.2.OBJ; bolt \r\n",
        'sep=\t\nlabel\tpath\n"e\u0301crou"\tC:\\parts\\job 1\\007.stl\nbolt\t./deep/M4 v1.2.obj\nbolt\tM4 v1.2\n',
    ],
)
def test_a_list_of_labels_is_read_however_a_spreadsheet_saved_it(labelled, text):
    shapes = labelled(text, "job 1/007.stl", "old/deep/M4 v1.2.obj")
    assert {source: shape.label for source, shape in shapes.items()} == {
        "job 1/007.stl": "écrou",
        "old/deep/M4 v1.2.obj": "bolt",
    }


@pytest.mark.parametrize(
    "source", ["train_normal/model_000772.obj", "train_normal/000772.obj", "02690373/521eab/model.obj"]
)
def test_the_shrec17_list_gives_synsets_and_splits(labelled, source):
    (shape,) = labelled("id,synsetId,subSynsetId,modelId,split\n772,2691156,02690373,521eab,test\n", source).values()
    assert (shape.label, shape.split) == ("02691156", "test")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,label\nx/a,nut\nx/a.stl,bolt\n", "lines 2 and 3 disagree about x/a.stl"),
        ("file,label\na,nut\n", "line 2: a could be x/a.stl or y/a.stl"),
        ("file,label\nx/a,Nut\ny/a,nut\n", "line 2 has 'Nut' and line 3 has 'nut'"),
        ("file,label,split\nx/a,nut,holdout\n", "line 2: the split is 'holdout'"),
        ("file,label\nx/a,nut, big\n", "more cells"),
        ("x/a,nut,train\n", "needs a row of headings"),
        ("file,label\nz,nut\n", "No row"),
        ("file,label\nx/a,écrou\n".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_an_ambiguous_list_is_refused_with_its_line(labelled, tmp_path, text, cause):
    with pytest.raises(mv3d.Mv3dError, match=cause):
        labelled(text, "x/a.stl", "y/a.stl")
    assert not (tmp_path / "data/catalog.csv").exists()


def test_unmatched_rows_and_files_are_reported_and_the_list_is_remembered(labelled, scan, caplog):
    shapes = labelled("file,label\na,nut\nlater,nut\n", "a.stl", "b.stl")
    assert "match no file: later (line 3)" in caplog.text and "left out of training: b.stl" in caplog.text
    assert (shapes["b.stl"].label, shapes["b.stl"].split) == (None, "all")
    assert scan("later.stl")["later.stl"].label == "nut"
    assert labelled("file,label\na,bolt\nb,nut\nlater,nut\n")["b.stl"].split in ("train", "test")


def test_relabelling_moves_no_shape_and_a_new_split_moves_only_its_own(labelled):
    before = labelled("file,label,split\na,nut,train\nb,nut,train\n", "a.stl", "b.stl")
    after = labelled("file,label,split\na,bolt,train\nb,nut,test\n")
    assert after["a.stl"] == before["a.stl"]._replace(label="bolt")
    assert (after["b.stl"].split, after["b.stl"].shard) == ("test", "test-000000")


def test_groups_and_a_stem_in_two_folders_of_formats_stay_on_one_side(labelled):
    sources = [f"{kind}/{number}.{kind}" for kind in ("stl", "obj") for number in range(60)]
    shapes = labelled(
        "file,label,group\n" + "".join(f"{n},nut,{n // 3 if n < 30 else ''}\n" for n in range(60)), *sources
    )
    assert all(shapes[f"stl/{n}.stl"].split == shapes[f"obj/{n}.obj"].split for n in range(60))
    assert all(shapes[f"stl/{n}.stl"].split == shapes[f"stl/{n // 3 * 3}.stl"].split for n in range(30))
    assert Counter(shape.split for shape in shapes.values())["test"] == pytest.approx(24, abs=2)


def test_with_a_list_of_labels_later_files_may_lie_at_any_depth(tmp_path):
    rows = ["file,label"]
    for number, path in enumerate(["box/a.off", "b.off", "box/deep/c.off"]):
        write_mesh(tmp_path / "parts" / path, number=number)
        rows.append(f"{path},class {number}")
        (tmp_path / "list.csv").write_text("\n".join(rows))
        found = mv3d.scan(
            mv3d.ScanSettings(mesh_dir=tmp_path / "parts", out=tmp_path / "data", labels=tmp_path / "list.csv")
        )
    assert found.classes == ("class 0", "class 1", "class 2")
