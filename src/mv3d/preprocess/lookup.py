"""Where a file is that a mesh names by another spelling, or without its folder."""

import posixpath
import re
import time
import unicodedata
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from functools import lru_cache, wraps
from typing import Any
from urllib.parse import unquote

from mv3d.geometry.readers import FORMATS, format_of
from mv3d.storage.folder import Folder

MAX_LEVELS_UP = 3
MAX_FOLDERS = 500
"""A folder with more than these below it is a collection or a drive, and no model's own."""
_KEPT_FOR = 20
_FILE_NAME = re.compile(r"(?i)\.(?!fbm$)[a-z][a-z0-9]{1,5}$")

Names = dict[str, list[str]]
"""Paths, by the folded spelling of their last part."""


def respelled(collection: Folder, name: str) -> list[str]:
    """The paths that differ from `name` only in case, Unicode form or URL quoting."""
    found = [""]
    for part in name.split("/"):
        found = [path for folder in found for path in _children(collection, folder).get(_folded(part), [])]
    return found


def nearby(collection: Folder, folder: str, reference: str) -> list[str]:
    """The nearest files with `reference`'s last part for a name, less those whose folders match it worse."""
    wanted = _folded(reference).split("/")[::-1]

    def agreement(path: str) -> int:
        return len(posixpath.commonprefix([wanted, _folded(path).split("/")[::-1]]))

    for level in range(MAX_LEVELS_UP + 1):
        found = [] if level else _children(collection, folder).get(wanted[0], [])
        if not found and (loose := _loose_files(collection, folder)) is not None:
            found = loose.get(wanted[0], [])
        if found:
            best = max(map(agreement, found))
            return [path for path in found if agreement(path) == best]
        if not folder or loose is None:
            break
        folder = posixpath.dirname(folder)
    return []


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", unquote(name)).casefold()


def _by_name(paths: Iterable[str]) -> Names:
    names = defaultdict(list)
    for path in paths:
        names[_folded(posixpath.basename(path))].append(path)
    return dict(names)


def _briefly_cached(function: Callable[[Folder, str], Any]) -> Callable[[Folder, str], Any]:
    """A listing is kept for a multiple of the time that it took, so listing takes a bounded share of a run however
    many meshes share a folder, and a process that lives on still sees new files.
    """

    @lru_cache(64)
    def slot(collection: Folder, folder: str) -> list[Any]:
        return [None, -1.0]

    @wraps(function)
    def cached(collection: Folder, folder: str) -> Any:
        kept, start = slot(collection, folder), time.perf_counter()
        if start > kept[1]:
            value, end = function(collection, folder), time.perf_counter()
            kept[:] = value, end + _KEPT_FOR * (end - start)
        return kept[0]

    return cached


def _listing(collection: Folder, folder: str) -> list[str]:
    try:
        names = (collection / folder if folder else collection).children()
    except OSError:  # a file, a link to itself, or a folder that is locked
        return []
    return [posixpath.join(folder, name) for name in names if not name.startswith((".", "__MACOSX"))]


@_briefly_cached
def _children(collection: Folder, folder: str) -> Names:
    return _by_name(_listing(collection, folder))


@_briefly_cached
def _loose_files(collection: Folder, folder: str) -> Names | None:
    """The files below `folder` that are no other model's: those of the branches that hold no mesh."""

    def holds_mesh(paths: list[str]) -> bool:
        return any(format_of(path) in FORMATS for path in paths)

    def folders(paths: list[str]) -> list[str]:
        return [path for path in paths if not _FILE_NAME.search(path)]

    top = _listing(collection, folder)
    found, listed = [] if holds_mesh(top) else list(top), 0
    for branch in folders(top):
        loose, waiting = [], deque([branch])
        while waiting:
            if (listed := listed + 1) > MAX_FOLDERS:
                return None
            paths = _listing(collection, waiting.popleft())
            if holds_mesh(paths):
                break
            loose += paths
            waiting += folders(paths)
        else:
            found += loose
    return _by_name(found)
