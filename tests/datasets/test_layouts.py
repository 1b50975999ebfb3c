import pytest
from hypothesis import given
from hypothesis import strategies as st

import mv3d
from mv3d.datasets import layouts
from mv3d.datasets.assignment import assign
from mv3d.datasets.catalog import Catalog, Shape, key_of, write_catalog
from mv3d.datasets.collections import Collection
from mv3d.storage.folder import Folder
from mv3d.storage.listing import Stamp

NAMEABLE = [name for name, layout in layouts.LAYOUTS.items() if not layout.pattern]


@pytest.fixture
def placed(tmp_path):
    """Each source's "label:split"."""

    def run(sources, layout=None, known=None):
        dataset, stamps = Folder.at(tmp_path / "data"), dict.fromkeys(sources, Stamp(1, 1))
        layout = layout or layouts.recognise(list(sources), labelled=False)
        shapes = ()
        if known:
            shapes = tuple(
                Shape(key_of(s), s, label, "train", "train-000000", Stamp(1, 1)) for s, label in known.items()
            )
            write_catalog(dataset, Catalog(layout, None, classes=tuple(set(known.values())), shapes=shapes), ())
        collection = Collection(Folder.at(tmp_path), stamps, stamps)
        assigned = assign(
            collection, dataset, layout, mv3d.ScanSettings(mesh_dir=tmp_path), {s.source: s for s in shapes}
        )
        rest = dict.fromkeys(assigned.for_training, "train")
        return {s: f"{given.label or ''}:{given.split or rest.get(s, '')}" for s, given in assigned.shapes.items()}

    return run


def tree(text):
    return dict(entry.split("=") for entry in text.split())


@pytest.mark.parametrize(
    "name",
    ["test_set", "Test Data", "TestSet", "testing", "holdout", "held-out", "02_test", "test_v2", "tests", "test "],
)
def test_a_test_folder_is_no_class(placed, name):
    assert placed(["bolt/a.stl", "nut/b.stl", f"{name}/c.stl"])[f"{name}/c.stl"] == ":test"


@pytest.mark.parametrize(
    "name", ["test_tube", "valve", "latest", "contest", "interval", "trainer", "train", "test rig"]
)
def test_a_class_may_resemble_a_split(placed, name):
    assert placed(["car/a.stl", "tube/b.stl", f"{name}/c.stl"])[f"{name}/c.stl"] == f"{name}:"


@pytest.mark.parametrize(
    "text",
    [
        "train_set/a.stl=:train test_set/b.stl=:test",
        "bolt/a.stl=bolt: nut/b.stl=nut: test/c.stl=:test",
        "bolt/a.stl=bolt:train nut/b.stl=nut: test/bolt/c.stl=bolt:test",
        "bolt/a.stl=bolt:train bolt/test/b.stl=bolt:test nut/c.stl=nut:",
        "bolt/a.stl=bolt: bolt/val/b.stl=bolt:val",
        "bolt/train/a.stl=bolt:train bolt/test/b.stl=bolt:test nut/c.stl=nut:",
        "train/bolt/a.stl=bolt:train train/nut/b.stl=nut:train test/c.stl=:test",
        "v1/bolt/train/a.stl=bolt:train v1/bolt/test/b.stl=bolt:test v1/nut/c.stl=nut:",
        "v1/bolt/train/a.stl=bolt:train v1/bolt/test/b.stl=bolt:test",
        "x/y/train/bolt/a.stl=bolt:train x/y/test/nut/b.stl=nut:test x/y/test/c.stl=:test",
        "train/train/bolt/a.stl=bolt:train test/test/bolt/b.stl=bolt:test",
        "bolt_train/a.stl=bolt:train bolt_test/b.stl=bolt:test nut/c.stl=nut:train nut-(test)/d.stl=nut:test",
        "train/bolt/a.stl=bolt:train test_hard/bolt/b.stl=bolt:test AcmeTest/bolt/c.stl=bolt:test",
        "v1/bolt/train/a.stl=bolt:train v2/nut/test/b.stl=nut:test",
        "acme_train/bolt/a.stl=bolt:train acme_test/nut/b.stl=nut:test",
        "train/bolt/a.stl=bolt:train test/Bolt/b.stl=bolt:test val/BOLT/c.stl=bolt:val",
        "train/hex_nut/a.stl=hex_nut:train train/hex_nut/b.stl=hex_nut:train test/Hex-Nut/c.stl=hex_nut:test",
        "train/\u00e9/a.stl=\u00e9:train test/e\u0301/b.stl=\u00e9:test",
        "a/1.stl=a: A/2.stl=A:",
        "valid/a.stl=valid: invalid/b.stl=invalid:",
        "car/train/a.stl=car:train car/test/b.stl=car:test train/train/c.stl=train:train train/test/d.stl=train:test",
        "train/car/a.stl=car:train train/train/b.stl=train:train test/train/c.stl=train:test",
        "car/a.stl=car: train/b.stl=train:train train/test/c.stl=train:test",
        "car/a.stl=car: train/b.stl=train:train test/train/c.stl=train:test",
        "bolt/m4.zip/m4.stl=bolt: bolt/all.zip/x/y/m5.stl=bolt: nut/a.obj.gz=nut:",
        "bolt.zip/m4.stl=bolt: nut.zip/nut/m5.stl=nut: test.zip/a.stl=:test",
        "data.zip/train/bolt/m4.stl=bolt:train data.zip/test/nut/m5.stl=nut:test",
        "bolt/a.stl=bolt: more.zip/bolt/b.stl=bolt: nut/c.stl=nut:",
        "train/bolt.zip/a.stl=bolt:train test.zip/test/bolt/b.stl=bolt:test",
        "bolt/train.zip/a.stl=bolt:train bolt/more.zip/test/b.stl=bolt:test",
        "a.stl=: more.zip/b.stl=:",
        "m4.zip/m4.stl=: m5.zip/m5.obj=:",
        "02691156.zip/02691156/1a/model.obj=02691156: 02691156/2b/model.obj.gz=02691156:",
        "test/glbs/000-023/a.glb=:test glbs/000-023/b.glb=:",
    ],
)
def test_folders_give_the_class_and_split_that_their_owner_means(placed, text):
    assert placed(tree(text)) == tree(text)


@pytest.mark.parametrize(
    ("layout", "text"),
    [
        ("class/file", "bolt/old/test/a.stl=bolt:test nut/x/y/b.stl=nut:"),
        ("class/file", "train/bolt/a.stl=bolt:train test/bolt/b.stl=bolt:test"),
        ("class/file", "car/a.stl=car: train/b.stl=train: test/c.stl=:test"),
        ("class/file", "car/sedan/a.stl=car: train/steam/b.stl=train:"),
        ("split/file", "misc/a.stl=: train/b.stl=:train test/c.stl=:test"),
        ("flat", "a.stl=: x/y/Test/z/b.stl=:test"),
        ("class/split/file", "bolt/train/m4/a.stl=bolt:train nut/test/m5/b.stl=nut:test"),
        ("class/split/file", "v1/bolt/train/a.stl=bolt:train v2/nut/test/b.stl=nut:test"),
        ("split/class/file", "train/bolt/m4/a.stl=bolt:train v1/test/nut/b.stl=nut:test"),
        ("folders/class/file", "v1/bolt/a.stl=bolt: v2/old/nut/test/b.stl=nut:test gear/c.stl=gear:"),
    ],
)
def test_a_named_layout_settles_the_class_and_still_obeys_test_folders(placed, layout, text):
    assert placed(tree(text), layout) == tree(text)


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        ("car/a.stl train/b.stl test/c.stl", "train/ may be a split, or a class like car/"),
        ("m4/bolt/test/a.stl m5/nut/test/b.stl", "class/file for m4, --layout folders/class/file for bolt"),
        ("testing/bolt/train/a.stl testing/bolt/test/b.stl", "below both testing/ and train/"),
        ("a.stl bolt/b.stl", "such as a.stl. Move them into a class's folder"),
    ],
)
def test_folders_with_two_meanings_are_refused(placed, sources, cause):
    with pytest.raises(mv3d.UsageError, match=cause):
        placed(sources.split())


def test_a_folder_inside_an_innermost_class_does_not_become_one(placed):
    with pytest.raises(mv3d.UsageError, match="holds no folders but splits"):
        placed(["v1/bolt/a.stl", "v1/bolt/old/b.stl", "v1/nut/c.stl"], "folders/class/file")


def test_a_class_keeps_the_spelling_that_the_dataset_has(placed):
    found = placed(["Bolt/a.stl", "bolt/b.stl", "bolt/c.stl", " bolt /d.stl"], "class/file", {"Bolt/a.stl": "Bolt"})
    assert set(found.values()) == {"Bolt:"}


FOLDERS = ["bolt", "nut", "v1", "train", "Train Set", "test", "Test Data", "val", "x.zip", "test.zip"]


@given(
    st.lists(st.lists(st.sampled_from(FOLDERS), max_size=4), min_size=1, max_size=6),
    st.sampled_from([None, *NAMEABLE]),
    st.booleans(),
)
def test_whatever_is_accepted_keeps_test_folders_in_test(paths, layout, labelled):
    sources = ["/".join([*path, f"{number}.stl"]) for number, path in enumerate(paths)]
    try:
        found = layouts.place(layout or layouts.recognise(sources, labelled), sources, labelled)
    except mv3d.UsageError:
        return
    for source, path in zip(sources, paths, strict=True):
        assert (found[source].split == "test") == any("test" in name.lower() for name in path)
        assert "test" not in (found[source].label or "").lower()


def test_a_stem_has_neither_extension_nor_gz():
    assert [layouts.stem_of(s) for s in ("a/b v1.2.obj.GZ", "a.zip/b.stl")] == ["a/b v1.2", "a.zip/b"]
