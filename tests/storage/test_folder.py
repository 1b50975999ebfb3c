import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

from mv3d.errors import MachineError, UsageError
from mv3d.preprocess.sources import are_unchanged
from mv3d.storage.folder import Folder
from mv3d.storage.listing import Stamp


class FileServer(LocalFileSystem):
    """As SFTP is: it takes no option that it does not know, and an upload shows as it grows."""

    protocol, drops = "server", False

    def __init__(self):
        super().__init__()

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("server://"))

    def put_file(self, source, target):
        self.pipe_file(target, self.cat_file(source, end=1 if self.drops else None))
        if self.drops:
            raise ConnectionResetError


def test_a_cut_upload_to_a_file_server_leaves_the_old_file(tmp_path, monkeypatch):
    fsspec.register_implementation("server", FileServer, clobber=True)
    folder = Folder.at(f"server://{tmp_path.as_posix()}")
    folder.write("checkpoint", b"first")
    assert (folder.children(), folder.read("checkpoint", 2), folder.read("checkpoint", 0, 2)) == (
        ["checkpoint"],
        b"rst",
        b"fi",
    )
    monkeypatch.setattr(FileServer, "drops", True)
    with pytest.raises(MachineError):
        folder.write("checkpoint", b"second")
    assert folder.read("checkpoint") == b"first"


def test_a_password_in_a_url_is_refused_and_not_repeated():
    with pytest.raises(UsageError, match="password") as refusal:
        Folder.at("ftp://user:hunter2@host/parts")
    assert "hunter2" not in str(refusal.value)
    assert Folder.at("sftp://user@host:22/a:b@c").name == "a:b@c"


def test_an_unknown_scheme_is_a_usage_error():
    with pytest.raises(UsageError, match="cannot be opened"):
        Folder.at("s4://bucket").children()


@pytest.mark.parametrize(
    ("was", "now", "same"),
    [
        ((5, 7_000_000, ""), Stamp(5, 7_250_000), True),
        ((5, 7_100_000, ""), Stamp(5, 7_250_000), False),
        ((5, 7_000_000, ""), Stamp(6, 7_000_000), False),
        ((5, 7_000_000, ""), None, False),
        (None, Stamp(5, 0), False),
        (None, None, True),
    ],
)
def test_a_side_file_is_unchanged_to_the_precision_that_it_was_noted_in(was, now, same):
    assert are_unchanged({"a.bin": was}, {"a.bin": now} if now else {}) is same
