"""A folder on disk or behind an fsspec URL, with writes that are whole or absent."""

import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, ClassVar, NamedTuple

from mv3d.errors import MachineError, UsageError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

TEMPORARY = ".tmp"


class Stamp(NamedTuple):
    """What tells, without reading a file, that it may have changed."""

    size: int
    time: int
    """Microseconds since 1970."""


@dataclass(frozen=True)
class Folder:
    """Names inside a folder are POSIX paths."""

    location: str
    has_connected: ClassVar[bool] = False
    """Whether this process has opened any URL."""

    @staticmethod
    def at(location: str | Path) -> "Folder":
        text = os.fspath(location).removeprefix("file://")
        if re.search(r"://[^/@]*:[^/]*@", text):
            raise UsageError(
                "A URL holds a password, which would be saved in datasets, runs and reports. Give it in fsspec's "
                "configuration instead, such as FSSPEC_FTP_PASSWORD."
            )
        return Folder(text.rstrip("/") if "://" in text else str(Path(text).expanduser().resolve()))

    @staticmethod
    def holding(location: str | Path) -> tuple["Folder", str]:
        """A file's folder and name."""
        whole = Folder.at(location)
        return Folder(
            whole.location.rpartition("/")[0] if not whole.is_local else str(Path(whole.location).parent)
        ), whole.name

    def __str__(self) -> str:
        return self.location

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.location}/{name}")

    @property
    def name(self) -> str:
        return Path(self.location).name

    @property
    def is_local(self) -> bool:
        return "://" not in self.location

    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        if self.is_local:
            with Path(self.location, name).open("rb") as file:
                file.seek(start)
                return file.read(length)
        with self._connected() as (system, root):
            return system.cat_file(f"{root}/{name}", start=start or None, end=length and start + length)

    def read_if_present(self, name: str) -> bytes | None:
        try:
            return self.read(name)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def stamp(self, name: str) -> Stamp | None:
        """None for what `files` would not list: a name that is missing, hidden, or no plain file."""
        if any(map(_is_hidden, name.split("/"))):
            return None
        if self.is_local:
            path = Path(self.location, name)
            return _local_stamp(path.stat()) if os.path.isfile(path) else None  # noqa: PTH113 (takes over-long names)
        with suppress(FileNotFoundError), self._connected() as (system, root):
            info = system.info(f"{root}/{name}")
            return _remote_stamp(info) if info["type"] == "file" else None
        return None

    def write(self, name: str, data: bytes) -> None:
        with self.draft(name) as file:
            file.write(data)
            self.commit(file, name)

    @contextmanager
    def draft(self, name: str) -> Iterator[IO[bytes]]:
        """A local file that becomes `name` on `commit`, and otherwise leaves nothing behind."""
        parent = Path(self.location if self.is_local else tempfile.gettempdir())
        parent.mkdir(parents=True, exist_ok=True)
        path = parent / f"{name}.{uuid.uuid4().hex}{TEMPORARY}"
        try:
            with path.open("xb") as file:
                yield file
        finally:
            path.unlink(missing_ok=True)

    def commit(self, draft: IO[bytes], name: str) -> None:
        draft.flush()
        os.fsync(draft.fileno())
        draft.close()
        if self.is_local:
            Path(draft.name).replace(Path(self.location, name))
            return
        with self._connected() as (system, root):
            if system.async_impl:  # object stores show an upload only when it is whole; file servers, as it grows
                system.put_file(draft.name, f"{root}/{name}")
            else:
                system.put_file(draft.name, beside := f"{root}/{Path(draft.name).name}")
                system.mv(beside, f"{root}/{name}")

    def remove(self, name: str) -> None:
        if self.is_local:
            Path(self.location, name).unlink(missing_ok=True)
            return
        with self._connected() as (system, root):
            if system.exists(f"{root}/{name}"):
                system.rm_file(f"{root}/{name}")

    def lock(self, name: str) -> AbstractContextManager[Any]:
        """Wait until no other process holds the lock. Object stores have no locks."""
        if not self.is_local:
            return nullcontext()
        from filelock import FileLock

        Path(self.location).mkdir(parents=True, exist_ok=True)
        return FileLock(Path(self.location, f".{name}.lock"))

    def children(self) -> list[str]:
        """The names of the files and folders directly inside."""
        try:
            if self.is_local:
                return sorted(path.name for path in Path(self.location).iterdir())
            with self._connected() as (system, root):
                paths = {path.strip("/") for path in system.ls(root, detail=False)}
                return sorted(path.rpartition("/")[2] for path in paths - {root.strip("/")})  # less its own marker
        except FileNotFoundError:
            return []

    def files(self) -> dict[str, Stamp]:
        """Every file at any depth, through links, less hidden ones."""
        if self.is_local:
            return dict(_walk(self.location, "", frozenset())) if Path(self.location).is_dir() else {}
        with self._connected() as (system, root):
            listing = system.find(root, detail=True)
        stamps = {path[len(root) :].lstrip("/"): _remote_stamp(info) for path, info in listing.items()}
        return {name: stamp for name, stamp in stamps.items() if not any(map(_is_hidden, name.split("/")))}

    @contextmanager
    def _connected(self) -> Iterator[tuple["AbstractFileSystem", str]]:
        """Each store's library retries dropped connections, and has its own errors for when it gives up."""
        from fsspec import get_filesystem_class, url_to_fs

        try:
            get_filesystem_class(self.location.partition("://")[0].rpartition("::")[2])
        except (ImportError, ValueError) as error:
            raise UsageError(f"{self} cannot be opened: {error}") from error
        try:
            system, root = url_to_fs(self.location)  # fsspec keeps the connection
            Folder.has_connected = True
            system.invalidate_cache()
            yield system, root
        except FileNotFoundError:
            raise
        except Exception as error:
            raise MachineError(
                f"{self}: {error}. Check the connection and your credentials, and run it again."
            ) from error


def _is_hidden(name: str) -> bool:
    """The empty name ends an object store's marker for a folder."""
    return name.startswith(".") or name in ("__MACOSX", "")


def _walk(path: str, prefix: str, ancestors: frozenset[str]) -> Iterator[tuple[str, Stamp]]:
    real = os.path.realpath(path)
    if real in ancestors:
        return
    with os.scandir(path) as listing:
        entries = [entry for entry in listing if not _is_hidden(entry.name)]
    for entry in entries:
        try:
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
            elif entry.is_file() or not Path(entry.path).exists():  # a broken link is listed, and then refused
                yield prefix + entry.name, _local_stamp(entry.stat(follow_symlinks=entry.is_file()))
        except FileNotFoundError:  # another process's temporary file
            continue


def _local_stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, status.st_mtime_ns // 1000)


def _remote_stamp(info: dict[str, Any]) -> Stamp:
    time = next((info[key] for key in ("mtime", "LastModified", "last_modified", "created") if info.get(key)), 0)
    return Stamp(info["size"], round(1e6 * (time.timestamp() if isinstance(time, datetime) else time)))
