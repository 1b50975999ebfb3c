"""The shapes that a folder holds: each a mesh file, or a set of pictures."""

import logging
import re
from collections import Counter
from dataclasses import dataclass, field

from mv3d.datasets.folder import Folder, Stamp
from mv3d.errors import UsageError
from mv3d.geometry.readers import FORMATS, format_of

_UNREAD_FORMATS = {"iges", "igs", "fbx", "3ds", "usd", "usdz", "wrl", "blend", "sldprt"}
_RENDERING = re.compile(r"(.+?)(?:\.(?:obj|off))?(?:\.shaded)?[_.-](?:v|view)?(\d{1,3})\.(?:png|jpe?g)", re.I | re.S)
_TURNTABLE = re.compile(r"(.+_\d+)_(\d+)_(\d+)_crop\.png", re.S)
_TURNTABLE_45_DEGREES = "2"
"""The RGB-D Object set numbers its three cameras 1, 2 and 4, from the lowest."""

log = logging.getLogger(__name__)

Views = dict[int, str]
"""A shape's pictures, by view, counted from 0."""


@dataclass(frozen=True)
class Collection:
    folder: Folder
    files: dict[str, Stamp]
    shapes: dict[str, Stamp]
    """By source. A set of pictures has the path that a mesh would have, without an extension."""
    pictures: dict[str, Views] = field(default_factory=dict)

    @property
    def content(self) -> str:
        return "pictures" if self.pictures else "meshes"

    def read(self, source: str) -> bytes | None:
        """What tells this shape from its copies."""
        name = min(self.pictures.get(source, {}).values(), default=source)
        try:
            return self.folder.read_if_present(name) if name in self.files else None
        except PermissionError:  # it is refused later, with this cause
            return None


def mesh_collection(folder: Folder, other_formats: tuple[str, ...] = ()) -> Collection:
    files = folder.files()
    formats = {source: format_of(source) for source in sorted(files)}
    if unread := Counter(extension for extension in formats.values() if extension in _UNREAD_FORMATS):
        counts = ", ".join(f"{count:,} .{extension}" for extension, count in unread.items())
        log.warning("Left out, because mv3d does not read their format: %s.", counts)
    wanted = {*FORMATS, *other_formats}
    shapes = {source: files[source] for source, extension in formats.items() if extension in wanted}
    if not shapes:
        raise UsageError(f"{folder} is missing or holds no mesh ({', '.join(FORMATS)}). Check --mesh-dir.")
    return Collection(folder, files, shapes)


def picture_collection(folder: Folder, views: int) -> Collection:
    files = folder.files()
    sets = _turntable_sets(sorted(files), views) or _rendering_sets(sorted(files))
    if not sets:
        raise UsageError(f"{folder} is missing, or holds no pictures with names like chair_0001_001.png.")
    stamps = {source: [files[name] for name in names.values()] for source, names in sets.items()}
    shapes = {
        s: Stamp(sum(size for size, _ in own), max((time for _, time in own), default=0)) for s, own in stamps.items()
    }
    return Collection(folder, files, shapes, sets)


def _source(prefix: str) -> str:
    """A folder that is named after its shape stands for it."""
    folder, _, name = prefix.rpartition("/")
    return folder if folder.rpartition("/")[2] == name and "/" in folder else prefix


def _rendering_sets(names: list[str]) -> dict[str, Views]:
    sets: dict[str, Views] = {}
    for match in filter(None, map(_RENDERING.fullmatch, names)):
        other = sets.setdefault(_source(match[1]), {}).setdefault(int(match[2]), match[0])
        if other != match[0]:
            raise UsageError(f"{other} and {match[0]} are the same view of one shape. Remove one.")
    first = 0 if 2 * sum(0 in views for views in sets.values()) > len(sets) else 1
    return {source: {number - first: name for number, name in views.items()} for source, views in sets.items()}


def _turntable_sets(names: list[str], count: int) -> dict[str, Views]:
    """Evenly spaced frames of one turn, from the 45° camera or from the only one."""
    frames: dict[str, dict[int, str]] = {}
    matches = list(filter(None, map(_TURNTABLE.fullmatch, names)))
    cameras = {match[2] for match in matches}
    for match in matches:
        own = frames.setdefault(_source(match[1]), {})
        if match[2] == _TURNTABLE_45_DEGREES or len(cameras) == 1:
            own[int(match[3])] = match[0]
    sets = {}
    for source, own in frames.items():
        ordered = [own[number] for number in sorted(own)]
        sets[source] = dict(
            enumerate(ordered if len(own) < count else [ordered[i * len(own) // count] for i in range(count)])
        )
    return sets
