"""What a walk through a folder finds, and what it cannot look into."""

import errno
import os
from dataclasses import dataclass, field
from typing import NamedTuple

LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Stamp(NamedTuple):
    """What tells, without reading a file, that it may have changed."""

    size: int
    time: int
    """Microseconds since 1970. A member of an archive has its CRC instead: zip's times are coarse, and often fixed."""


@dataclass(frozen=True)
class Listing:
    """Names are POSIX paths below the folder that was walked."""

    files: dict[str, Stamp] = field(default_factory=dict)
    hidden_files: set[str] = field(default_factory=set)
    hidden_folders: set[str] = field(default_factory=set)
    """They are never entered."""
    broken_links: set[str] = field(default_factory=set)
    """They are among `files` too, so that one with a mesh's name is refused with its cause."""
    unsafe_members: set[str] = field(default_factory=set)
    """Those of archives that are links, or whose paths are absolute or climb."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """Folders and archives whose files are unknown, each with the cause."""

    def add(self, name: str, stamp: Stamp) -> None:
        """A file from a flat list of all files, as object stores and archives give."""
        parts = name.split("/")
        depth = next((depth for depth, part in enumerate(parts, 1) if is_hidden(part)), None)
        if depth is None:
            self.files[name] = stamp
        else:
            self.add_hidden("/".join(parts[:depth]), is_folder=depth < len(parts))

    def add_hidden(self, name: str, is_folder: bool) -> None:
        last = name.rpartition("/")[2]
        if last.startswith(".") and not last.startswith("._"):  # macOS leaves a ._ file beside each that it copies
            (self.hidden_folders if is_folder else self.hidden_files).add(name)


def is_hidden(name: str) -> bool:
    """The empty name ends an object store's marker for a folder."""
    return name.startswith(".") or name in ("__MACOSX", "")


def local_stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, status.st_mtime_ns // 1000)


def walk(listing: Listing, path: str, prefix: str = "", ancestors: frozenset[str] = frozenset()) -> None:
    """Add a local folder's files, through links."""
    real = os.path.realpath(path)
    if real in ancestors:
        return
    with os.scandir(path) as found:
        entries = list(found)
    for entry in entries:
        name = prefix + entry.name
        try:
            if is_hidden(entry.name):
                listing.add_hidden(name, os.path.isdir(entry))  # noqa: PTH112 (never raises)
            elif entry.is_symlink() and _is_broken(entry):
                listing.files[name] = local_stamp(entry.stat(follow_symlinks=False))
                listing.broken_links.add(name)
            elif entry.is_dir():
                walk(listing, entry.path, f"{name}/", ancestors | {real})
            elif entry.is_file():
                listing.files[name] = local_stamp(entry.stat())
        except FileNotFoundError:  # another process's temporary file
            continue
        except OSError as error:
            listing.unreadable[name] = error.strerror or str(error)


def _is_broken(link: os.DirEntry[str]) -> bool:
    try:
        link.stat()
    except OSError as error:
        if error.errno in LEADS_NOWHERE:
            return True
        raise
    return False
