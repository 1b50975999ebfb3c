"""A shape is its geometry: copies, renamed files, test folders, and folders that moved or shrank."""

import json
import os
import shutil
from collections import Counter

import pytest
from copies import catalog_of, part, save, without_workers
from scenes import members

import mv3d
from mv3d.datasets.catalog import open_catalog
from mv3d.datasets.columns import find_columns
from mv3d.storage.folder import Folder
from mv3d.training.splits import divide

in_process = pytest.fixture(without_workers, autouse=True)
FORMATS = ("stl", "obj", "ply")


class Drive:
    def __init__(self, root):
        self.parts, self.data, self._count = root / "parts", root / "data", 0

    def add(self, *folders, each=5):
        """New parts, in files that are named by their numbers."""
        for folder in folders:
            for _ in range(each):
                save(self.parts / folder / f"{self._count}.stl", part(self._count))
                self._count += 1

    def move(self, old, new):
        (self.parts / new).parent.mkdir(parents=True, exist_ok=True)
        (self.parts / old).rename(self.parts / new)

    def scan(self, **settings):
        mv3d.scan(**{"mesh_dir": self.parts, "out": self.data} | settings)
        return catalog_of(self.data)

    def sample(self, **settings):
        return mv3d.sample_points(**{"mesh_dir": self.parts, "out": self.data, "points": 16} | settings)

    def refuses(self, cause, **settings):
        before = {path: path.read_bytes() for path in self.data.rglob("*.*")}
        with pytest.raises(mv3d.UsageError, match=cause):
            self.sample(**settings)
        assert {path: path.read_bytes() for path in self.data.rglob("*.*")} == before


@pytest.fixture
def drive(tmp_path):
    return Drive(tmp_path)


def three_ways(drive, count, folders=("", "", "")):
    """Each part's number, by source. No two of its files share a stem."""
    numbers = {}
    for number in range(count):
        for way, extension in enumerate(FORMATS):
            source = f"{'ab'[number % 2]}/{folders[way]}{number}-{way}.{extension}"
            numbers[source] = number
            save(drive.parts / source, part(number, way))
    return numbers


def test_copies_share_a_side_of_the_split_and_of_the_validation_set(drive):
    numbers = three_ways(drive, 30)
    drive.sample()
    shapes, dataset = catalog_of(drive.data), Folder.at(drive.data)
    assert Counter(split for _, split in {(numbers[s], shapes[s].split) for s in shapes}) == {"train": 24, "test": 6}
    settings, by_key = mv3d.TrainSettings(model="dgcnn", data=drive.data), {shapes[s].key: numbers[s] for s in shapes}
    division = divide(open_catalog(dataset), find_columns(dataset, {"points": None}), True, settings)
    assert list(Counter(by_key[entry.key] for entry in division.validation).values()) == [3, 3]


def test_a_later_copy_joins_its_original_even_in_another_class_or_in_its_place(drive):
    drive.add("a", each=10)
    drive.sample()
    first = catalog_of(drive.data)
    for number in range(10):
        save(drive.parts / f"b/x{number}.obj", part(number, 1))
        (drive.parts / f"a/{number}.stl").unlink()
    drive.add("a", each=1)
    save(drive.parts / "a/0.stl", part(0))
    shapes = drive.scan(prune=True, max_pruned=9)
    assert [shapes[f"b/x{n}.obj"].split for n in range(10)] == [first[f"a/{n}.stl"].split for n in range(10)]


def test_a_file_beside_a_test_folder_is_trained_on_unless_it_repeats_a_test_file(drive):
    drive.add("a/test", "a", "b/train", "b/test")
    save(drive.parts / "a/copy.obj", part(0, 1))
    save(drive.parts / "a/1.obj", part(99))
    save(drive.parts / "b/train/given.obj", part(15, 1))
    splits = {source: shape.split for source, shape in drive.scan().items()}
    assert [splits[f"a/{n}.stl"] for n in range(5, 10)] == ["train"] * 5
    assert (splits["a/copy.obj"], splits["a/1.obj"], splits["b/train/given.obj"]) == ("test", "test", "train")


def test_files_that_are_renamed_moved_or_swapped_keep_their_splits_and_samples(drive):
    drive.add("a", "b", each=10)
    drive.sample()
    before, clouds = catalog_of(drive.data), members(drive.data / "points-16")
    names = {f"a/{n}.stl": f"a/{(n + 1) % 10}.stl" for n in range(10)}
    names |= {f"b/{n}.stl": f"b/new {n}.STL" for n in range(10, 20)}
    old = drive.parts.rename(drive.parts.with_name("old"))
    for source, name in names.items():
        (drive.parts / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(old / source, drive.parts / name)
    assert drive.sample(prune=True).written == 0
    after, stored = catalog_of(drive.data), members(drive.data / "points-16")
    assert len(after) == 20
    for source, name in names.items():
        key = before[source].key
        assert (after[name].key, after[name].split) == (key, before[source].split)
        assert stored[f"{key}.points.npy"] == clouds[f"{key}.points.npy"]
        assert json.loads(stored[f"{key}.json"])["source"] == name


def test_identical_files_that_are_renamed_do_not_take_each_others_places(drive):
    for time, source in enumerate(["a/1.stl", "a/2.stl"]):
        os.utime(save(drive.parts / source, part(0)), (time, time))
    before = drive.scan()
    drive.move("a/1.stl", "a/z.stl")
    drive.move("a/2.stl", "a/y.stl")
    assert drive.scan()["a/z.stl"].key == before["a/1.stl"].key


def test_a_new_file_may_take_the_name_that_another_left(drive):
    drive.add("a")
    before = drive.scan()
    drive.move("a/0.stl", "a/old.stl")
    save(drive.parts / "a/0.stl", part(50))
    after = drive.scan()
    assert after["a/old.stl"].key == before["a/0.stl"].key != after["a/0.stl"].key


def test_a_misspelt_class_is_gone_once_its_folder_is_renamed(drive):
    drive.add("blot", "nut")
    drive.sample()
    drive.move("blot", "bolt")
    drive.sample(prune=True)
    classes, stored = open_catalog(Folder.at(drive.data)).classes, members(drive.data / "points-16")
    assert sorted(classes) == ["bolt", "nut"]
    for source, shape in catalog_of(drive.data).items():
        assert classes[int(stored[f"{shape.key}.cls"])] == source.partition("/")[0]


MADE = {"train": 4, "test": 1}


@pytest.mark.parametrize(
    "expected",
    [
        {"bolt": ("bolt", MADE), "nut": ("nut", MADE), "test": (None, "test")},
        {"train_set": (None, "train"), "test_set": (None, "test")},
        {"v1/bolt/train": ("bolt", "train"), "v1/bolt/test": ("bolt", "test")},
        {"bolt/train": ("bolt", "train"), "bolt/test": ("bolt", "test"), "nut": ("nut", MADE)},
        {"train/bolt": ("bolt", "train"), "test/Bolt": ("bolt", "test")},
    ],
    ids=" ".join,
)
def test_a_test_folder_is_never_trained_on(drive, expected):
    drive.add(*expected)
    shapes = drive.scan()
    for folder, (label, splits) in expected.items():
        inside = [shape for source, shape in shapes.items() if source.rpartition("/")[0] == folder]
        assert {shape.label for shape in inside} == {label}
        assert Counter(shape.split for shape in inside) == (splits if splits is MADE else {splits: 5})


def test_a_sheet_of_labels_leaves_the_test_folder_in_test(drive, tmp_path):
    drive.add("train", "test", "misc")
    (tmp_path / "a.csv").write_text("file,label\n" + "".join(f"{n}.stl,{'ab'[n % 2]}\n" for n in range(15)))
    shapes = drive.scan(labels=tmp_path / "a.csv")
    assert [shapes[f"test/{n}.stl"].split for n in range(5, 10)] == ["test"] * 5
    assert [shapes[f"train/{n}.stl"].split for n in range(5)] == ["train"] * 5


def test_a_late_test_folder_takes_new_and_moved_files_and_moves_no_other(drive):
    drive.add("bolt", "nut")
    drive.sample()
    before = catalog_of(drive.data)
    trained = next(source for source, shape in before.items() if (shape.label, shape.split) == ("bolt", "train"))
    drive.move(trained, "bolt/test/moved.stl")
    drive.add("bolt/test", each=20)
    assert drive.sample().written == 20
    after = catalog_of(drive.data)
    assert [shape.split for source, shape in after.items() if "test/" in source] == ["test"] * 21
    assert all(after[source] == shape for source, shape in before.items() if source != trained)


def test_a_moved_folder_is_followed_and_another_is_refused(drive, tmp_path):
    drive.add("a", "b")
    drive.sample()
    for number, source in enumerate(catalog_of(drive.data)):
        save(tmp_path / "B/parts" / source, part(100 + number))
    drive.refuses("none of the dataset's 10 shapes", mesh_dir=tmp_path / "B/parts")
    shutil.copytree(drive.parts / "a", tmp_path / "C/a")
    drive.refuses("only 5 of", mesh_dir=tmp_path / "C", prune=True, max_pruned=5)
    drive.parts = drive.parts.rename(tmp_path / "moved")
    drive.refuses("none of", mesh_dir=tmp_path / "B/parts")
    for path in drive.parts.rglob("*.stl"):
        os.utime(path, (1, 1))
    drive.add("a", each=1)
    result = drive.sample()
    assert (result.written, result.skipped) == (1, 10)


def test_a_large_loss_needs_consent(drive):
    drive.add("a", "b")
    drive.sample()
    shutil.rmtree(drive.parts / "b")
    drive.refuses("drop 5 of 10 .* --max-pruned 5", prune=True)
    drive.refuses("more than --max-pruned 4", prune=True, max_pruned=4)
    assert len(drive.scan(prune=True, max_pruned=5)) == 5


def test_a_class_on_a_drive_that_is_not_mounted_is_not_pruned(drive, tmp_path):
    drive.add("a", each=9)
    save(tmp_path / "mount/0.stl", part(50))
    (drive.parts / "b").symlink_to(tmp_path / "mount")
    drive.sample()
    shutil.rmtree(tmp_path / "mount")
    drive.refuses("not mounted", prune=True)
    (tmp_path / "mount").mkdir()
    drive.refuses("not mounted", prune=True)


@pytest.mark.parametrize("rotate", ["none", "any"])
def test_inspect_finds_copies_in_any_pose_across_given_splits(drive, tmp_path, rotate):
    numbers = three_ways(drive, 7, ("train/", "test/", "test/"))
    drive.sample(rotate=rotate, points=256)
    result = mv3d.inspect(dataset=drive.data, out=tmp_path / "page.html")
    assert {source for pair in result.alike for source in pair} == set(numbers)
    assert all(numbers[first] == numbers[second] for first, second in result.alike)
    assert "rescaled × " in (tmp_path / "page.html").read_text()


def test_units_serve_files_that_declare_none_and_are_remembered(drive):
    drive.add("a", each=1)
    drive.scan(units="inch")
    drive.sample()
    (about,) = (json.loads(data) for name, data in members(drive.data / "points-16").items() if ".json" in name)
    assert about["size_mm"] == pytest.approx([25.4 * side for side in about["extents"]])
    drive.refuses("made with --units inch", units="mm")
