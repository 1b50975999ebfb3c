"""Finding the files that a cell of a sheet names."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from mv3d.datasets.catalog import canonical_path
from mv3d.datasets.folder_roles import is_archive, unpacked
from mv3d.datasets.layouts import stem_of, without_gz

EXTENSION = re.compile(
    r"\.(?:stl|obj|off|ply|gl[bt]f?|3mf|dae|ste?p|ige?s|fbx|3ds|wrl|sld(?:prt|asm)|ipt|iam|prt|par|catpart|f3d|fcstd|"
    r"x_[tb]|3dm|scad|blend|zip)(?:\.gz)?$",
    re.I,
)
"""Of meshes, and of the CAD files that they are exported from."""
_NUMBER = re.compile(r"0*(\d+?)(?:\.0)?")
_INEXACT = 1000


class Found(NamedTuple):
    sources: list[str]
    distance: int
    """0 for a file's own name. Of two rows that fit a file, the nearer one has it."""
    deeper: Sequence[str] = ()
    """Where the name is a file's whole path: the files whose paths end in it."""


def _loosely(name: str) -> str:
    """Spreadsheets drop the zeros that a number starts with, and Windows does not mind case."""
    number = _NUMBER.fullmatch(name) if name[:1].isdigit() and len(name) < 40 else None
    return number[1] if number else " ".join(name.casefold().split())


def _spellings(source: str) -> Iterator[str]:
    path = canonical_path(source)
    paths = {path}
    if ".zip/" in path.lower():
        names = path.split("/")
        paths |= {"/".join(unpacked(names)), "/".join(name for name in names if not is_archive(name))}
        yield from ("/".join(names[: depth + 1]) for depth, name in enumerate(names) if is_archive(name))
    yield from {spelling for path in paths for spelling in (path, without_gz(path), stem_of(path))}


class _Index:
    def __init__(self, ids: Mapping[str, str | None], spell: Callable[[str], str]) -> None:
        self.spell = spell
        self.whole: dict[str, list[str]] = {}
        self.ends: dict[str, list[str]] = {}
        for source, shape_id in ids.items():
            paths = [name.split("/") for name in _spellings(source)] + ([[shape_id]] if shape_id else [])
            for name in {spell("/".join(parts)) for parts in paths}:
                self.whole.setdefault(name, []).append(source)
            for name in {spell("/".join(parts[start:])) for parts in paths for start in range(1, len(parts))}:
                self.ends.setdefault(name, []).append(source)

    def get(self, parts: list[str], ends: bool, distance: int) -> Found | None:
        name = self.spell("/".join(parts))
        deeper = self.ends.get(name, []) if ends else []
        if name in self.whole:
            return Found(self.whole[name], distance, deeper)
        return Found(deeper, distance) if deeper else None


class FileNames:
    """A name is a file's path or the end of it, with or without the extension, or a path to it on another drive."""

    def __init__(self, ids: Mapping[str, str | None]) -> None:
        """`ids` has every source, with what a published list calls it."""
        self.sources = list(ids)
        self._indexes = [_Index(ids, spell) for spell in (str, _loosely)]
        folders = {source.rpartition("/")[0] for source in ids}
        self._folders = {canonical_path(name).casefold() for folder in folders for name in folder.split("/")}

    def find(self, name: str) -> Found | None:
        parts = [part for part in name.strip('"').replace("\\", "/").split("/") if part not in ("", ".")][-64:]
        if not parts:
            return None
        if found := self._nearest(parts):
            return found._replace(distance=found.distance + is_archive(parts[-1]))
        stem = EXTENSION.sub("", parts[-1])
        found = self._nearest([*parts[:-1], stem]) if stem != parts[-1] else None
        return found._replace(distance=found.distance + _INEXACT) if found else None

    def _nearest(self, parts: list[str]) -> Found | None:
        for start in range(len(parts)):
            # A row for bolt/1.stl, which is gone, says nothing about nut/1.stl.
            ends = start == 0 or parts[start - 1].casefold() not in self._folders
            for index in self._indexes:
                if found := index.get(parts[start:], ends, _INEXACT - len(parts[start:]) if start else 0):
                    return found
        return None
