import errno
import os

import pytest

from mv3d.datasets.collections import mesh_collection
from mv3d.storage.folder import Folder


@pytest.mark.parametrize("is_local", [True, False])
def test_what_is_no_shape_is_counted_by_kind_in_one_line(tmp_path, caplog, is_local):
    folder = Folder.at(tmp_path if is_local else "memory://passed-over")
    names = (
        "a.stl bolt/.250-20.stl ._a.stl .DS_Store .git/b.stl .git/x/c.stl a.7z b.tar.gz c.SLDPRT d.prt.3 e.dwg f.pdf"
    )
    for name in names.split():
        parent, last = Folder.holding(str(folder / name))
        parent.write(last, b"x")
    collection = mesh_collection(folder)
    assert list(collection.shapes) == ["a.stl"]
    expected = {"hidden_files": 1, "other_archives": 2, "other_3d_formats": 3, "hidden_folders": 1, "other_files": 1}
    assert collection.passed_over == expected
    (line,) = caplog.messages
    assert "hidden names: 1 (bolt/.250-20.stl)" in line and "1 .sldprt" in line


def test_links_that_loop_or_lead_nowhere_do_not_end_a_scan(tmp_path):
    (tmp_path / "a.stl").write_bytes(b"x")
    links = {"self": "self", "one": "two", "two": "one", "here": ".", "drive": "none/x", "past": "a.stl/x"}
    for name, target in (links | {"b.stl": "b.stl"}).items():
        (tmp_path / name).symlink_to(target)
    collection = mesh_collection(Folder.at(tmp_path))
    assert (list(collection.shapes), collection.passed_over) == (["a.stl", "b.stl"], {"broken_links": 5})
    assert collection.folder.read_if_present("b.stl") is None
    assert Folder.at(tmp_path / "self").files() == {}


def test_a_folder_that_cannot_be_read_is_named_and_the_rest_is_scanned(tmp_path, monkeypatch, caplog):
    for name in ("open", "locked"):
        Folder.at(tmp_path / name).write("a.stl", b"x")

    def locking(real):  # root may read any folder
        def listing(path):
            if str(path).endswith("locked"):
                raise PermissionError(errno.EACCES, "Permission denied")
            return real(path)

        return listing

    for name in ("scandir", "listdir"):
        monkeypatch.setattr(os, name, locking(getattr(os, name)))
    collection = mesh_collection(Folder.at(tmp_path))
    assert (list(collection.shapes), collection.passed_over) == (["open/a.stl"], {"unreadable": 1})
    assert "locked cannot be listed" in caplog.text
    assert "Permission denied" in Folder.at(tmp_path / "locked").obstacle()
