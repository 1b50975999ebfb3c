import gzip
import io
import os
import stat
import struct
import tracemalloc
import zipfile

import pytest
from files import png
from hypothesis import given
from hypothesis import strategies as st
from scenes import members

import mv3d
from mv3d.datasets.catalog import key_of
from mv3d.datasets.collections import mesh_collection
from mv3d.errors import MeshError
from mv3d.geometry.readers import format_of, read_mesh
from mv3d.geometry.readers.gzipped import gunzip
from mv3d.preprocess.shapes import read_shape
from mv3d.storage.folder import Folder

OBJ = b"v 0 0 0\nv 3 0 0\nv 0 2 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name) if isinstance(name, str) else name, data, method)
    return buffer.getvalue()


def with_directory_field(data, offset, layout, value):
    data = bytearray(data)
    struct.pack_into(layout, data, data.index(b"PK\1\2") + offset, value)
    return bytes(data)


@pytest.fixture(params=["disk", "url"])
def folder(request, tmp_path):
    return Folder.at(tmp_path if request.param == "disk" else f"memory://{tmp_path.name}")


def test_an_archive_reads_as_a_folder(folder):
    (folder / "sub").write("A.ZIP", zipped({"dir/": b"", "dir/a.obj": OBJ, "dir\\b.txt": b"hello", "./c.txt": b""}))
    (folder / "real.zip").write("d.txt", b"plain")
    files = folder.files()
    assert sorted(files) == ["real.zip/d.txt", "sub/A.ZIP/c.txt", "sub/A.ZIP/dir/a.obj", "sub/A.ZIP/dir/b.txt"]
    assert files["sub/A.ZIP/dir/a.obj"] == folder.stamp("sub/A.ZIP/dir/a.obj")
    assert [folder.read("sub/A.ZIP/dir/b.txt", 1, 3), folder.read("real.zip/d.txt")] == [b"ell", b"plain"]
    assert folder.read_if_present("sub/A.ZIP/none") is folder.stamp("sub/A.ZIP/dir") is None
    inside = folder / "sub/A.ZIP"
    assert [inside.children(), (inside / "dir").children()] == [["c.txt", "dir"], ["a.obj", "b.txt"]]
    assert sorted((inside / "dir").files()) == ["a.obj", "b.txt"]
    assert [place.is_folder() for place in (inside, inside / "dir", inside / "c.txt")] == [True, True, False]


def test_packed_meshes_give_the_samples_of_plain_ones(tmp_path):
    parts = Folder.at(tmp_path / "parts")
    parts.write("plain.obj", OBJ)
    parts.write("packed.obj.gz", gzip.compress(OBJ))
    parts.write("a.zip", zipped({"x/b.obj": OBJ, "c.obj.gz": gzip.compress(OBJ)}))
    settings = {"points": 32, "layout": "flat", "workers": 1}
    mv3d.sample_points(mv3d.SampleSettings(mesh_dir=tmp_path / "parts", out=tmp_path / "data", **settings))
    stored = members(tmp_path / "data/points-32")
    sources = ("plain.obj", "packed.obj.gz", "a.zip/x/b.obj", "a.zip/c.obj.gz")
    clouds = [data for s in sources for name, data in stored.items() if name.startswith(key_of(s)) and "npy" in name]
    assert clouds == [clouds[0]] * 4
    alone = mv3d.SampleSettings(mesh_dir=tmp_path / "parts/a.zip", out=tmp_path / "alone", **settings)
    assert mv3d.sample_points(alone).written == 2


def test_a_mesh_finds_its_material_and_texture_in_its_archive(folder):
    obj = b"mtllib a.mtl\nusemtl red\nv 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nf 1/1 2/1 3/1\n"
    files = {"m/a.obj": obj, "m/a.mtl": b"newmtl red\nmap_Kd ../t/red.png\n", "t/red.png": png([[[255, 0, 0]]])}
    folder.write("a.zip", zipped(files | {"m/red.png": files["t/red.png"]}))
    (material, _), *_ = read_shape(f"{folder}/a.zip/m/a.obj", painted=True).paint.by_material()
    assert material.texture.tolist() == [[[255, 0, 0]]]


def test_a_members_stamp_follows_its_content_alone(tmp_path):
    stamps = []
    for content in (b"one", b"two"):
        (tmp_path / "a.zip").write_bytes(zipped({"a.obj": content, "b.obj": OBJ}, zipfile.ZIP_STORED))
        os.utime(tmp_path / "a.zip", (1, 1))
        stamps.append(Folder.at(tmp_path).files())
    assert [stamps[0][name] == stamps[1][name] for name in ("a.zip/a.obj", "a.zip/b.obj")] == [False, True]


def test_an_archive_is_parsed_once_for_all_its_members(tmp_path, monkeypatch):
    (tmp_path / "a.zip").write_bytes(zipped({f"{number}.obj": b"%d" % number for number in range(50)}))
    opened, real = [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda file: opened.append(file) or real(file))
    folder = Folder.at(tmp_path)
    assert [int(folder.read(name)) for name in folder.files()] == list(range(50))
    assert len(opened) == 1


def test_links_paths_that_lead_out_and_inner_archives_are_passed_over(tmp_path):
    link = zipfile.ZipInfo("link.obj")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    names = ["a.obj", "../up.obj", "/root.obj", "C:\\drive.obj", "x/../../up.obj", link, "__MACOSX/._a.obj", ".5.obj"]
    (tmp_path / "a.zip").write_bytes(zipped(dict.fromkeys(names, OBJ) | {"in.zip": zipped({"b.obj": OBJ})}))
    collection = mesh_collection(Folder.at(tmp_path))
    assert list(collection.shapes) == ["a.zip/a.obj"]
    assert collection.passed_over == {"hidden_files": 1, "unsafe_members": 5, "archives_in_archives": 1}
    assert collection.folder.read_if_present("a.zip/link.obj") is None


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (with_directory_field(zipped({"a.obj": OBJ}), 8, "<H", 1), "encrypted"),
        (with_directory_field(zipped({"a.obj": OBJ}), 24, "<I", 2 * 10**9 + 1), "the limit is 2,000,000,000"),
        (with_directory_field(zipped({"a.obj": OBJ}), 24, "<I", 10), "damaged"),
        (zipped({"a.obj": OBJ}, zipfile.ZIP_STORED).replace(b"v 3", b"v 4"), "damaged"),
        (zipped({"a.obj": OBJ}, zipfile.ZIP_BZIP2), "another method"),
    ],
    ids=["encrypted", "huge", "larger than stated", "changed", "bzip2"],
)
def test_a_member_that_cannot_be_read_is_refused_with_its_cause(tmp_path, data, cause):
    (tmp_path / "a.zip").write_bytes(data)
    assert list(mesh_collection(Folder.at(tmp_path)).shapes) == ["a.zip/a.obj"]
    with pytest.raises(MeshError, match=cause):
        read_shape(tmp_path / "a.zip/a.obj")


def test_a_damaged_archive_is_named_and_told_from_a_deleted_one(folder, caplog):
    folder.write("a.obj", OBJ)
    folder.write("cut.zip", zipped({"b.obj": OBJ})[:-30])
    assert mesh_collection(folder).passed_over == {"unreadable": 1}
    assert "cut.zip is cut short or damaged" in caplog.text
    assert "damaged" in (folder / "cut.zip").obstacle()
    assert (folder / "gone.zip").obstacle() is folder.obstacle() is None
    with pytest.raises(MeshError, match="damaged"):
        mesh_collection(folder / "cut.zip")


@given(st.integers(0, 10**6), st.integers(0, 255))
def test_a_changed_byte_in_an_archive_never_gives_other_content(place, value):
    data = bytearray(zipped({"a.obj": OBJ}))
    data[place % len(data)] = value
    folder = Folder.at("memory://changed")
    folder.write("a.zip", data)
    try:
        assert [folder.read(name) for name in folder.files()] in ([], [OBJ])
    except MeshError as error:
        assert str(error).endswith(("again.", "Unpack it.", "Simplify it."))


@pytest.mark.parametrize(
    ("name", "extension"), [("a.OBJ.gz", "obj"), ("a.gz", "gz"), ("v1.obj/a.gz", "gz"), ("a.zip/readme", "")]
)
def test_a_gzipped_file_has_the_format_of_its_content(name, extension):
    assert format_of(name) == extension


@pytest.mark.parametrize(
    "data", [gzip.compress(OBJ[:20]) + gzip.compress(OBJ[20:]), gzip.compress(OBJ) + bytes(9), OBJ]
)
def test_a_gz_file_may_have_several_streams_padding_or_no_compression(data):
    assert read_mesh(data, "a.obj.gz").vertices.max(axis=0).tolist() == [3, 2, 1]


def test_a_cut_gz_file_is_refused():
    with pytest.raises(MeshError, match="cut short"):
        read_mesh(gzip.compress(OBJ)[:-12], "a.obj.gz")


@pytest.mark.parametrize("streams", [1, 20])
def test_a_gz_file_past_the_limit_is_refused_without_being_kept(streams):
    data = gzip.compress(bytes(20 * 10**6 // streams)) * streams
    tracemalloc.start()
    with pytest.raises(MeshError, match="limit of 10,000,000"):
        gunzip(data, 10**7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 10**6
