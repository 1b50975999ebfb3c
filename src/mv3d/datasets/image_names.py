"""Which images are the views of one shape, from their names."""

import logging
import re
from collections.abc import Iterable

from mv3d.errors import UsageError
from mv3d.geometry.rigs import MAX_VIEWS

_RENDERING = re.compile(
    r"(?P<shape>.+?)(?:\.(?:obj|off)(?:[._][a-z]+(?=[_.-]v))?)?(?:\.shaded)?"
    r"(?P<mark>[_.-](?:v|view)?|/)(?P<view>[0-9]{1,9})\.(?:png|jpe?g)",
    re.I | re.S,
)
_NUMBERED_SHAPE = re.compile(r"[_.-][0-9]+$")
_TURNTABLE = re.compile(r"(.+_\d+)_(\d+)_(\d+)_crop\.png", re.S)
_TURNTABLE_45_DEGREES = "2"
"""The RGB-D Object set numbers its three cameras 1, 2 and 4, from the lowest."""
_PUBLISHED_FOR_VIEW_GCN = re.compile(r"(?:.*/)?[a-z_]+_\d{4}_\d{3}\.png", re.S)

log = logging.getLogger(__name__)

Views = dict[int, str]
"""A shape's images, by view, counted from 0."""


def image_sets(names: list[str], count: int) -> dict[str, Views]:
    """By source, for a rig of `count` cameras."""
    return _turntable_sets(names, count) or _rendering_sets(names, count)


def check_camera_order(sets: Iterable[Views], rig: str) -> None:
    """Names cannot prove where images come from, so this only warns."""
    if rig != "dodecahedron":
        return
    names = (name for views in sets for name in views.values())
    if example := next(filter(_PUBLISHED_FOR_VIEW_GCN.fullmatch, names), None):
        log.warning(
            "%s is named like the ModelNet images that view-GCN trains on (modelnet40v2png_ori4). If these are those, "
            "import them with --config dodecahedron-view-gcn: dodecahedron gives images 018 and 019 each other's "
            "camera, which is the opposite one.",
            example,
        )


def _source(prefix: str) -> str:
    """A folder that is named after its shape stands for it."""
    folder, _, name = prefix.rpartition("/")
    return folder if folder.rpartition("/")[2] == name and "/" in folder else prefix


def _rendering_sets(names: list[str], count: int) -> dict[str, Views]:
    sets: dict[str, Views] = {}
    for match in _views(list(filter(None, map(_RENDERING.fullmatch, names))), count):
        other = sets.setdefault(_source(match["shape"]), {}).setdefault(int(match["view"]), match[0])
        if other != match[0]:
            raise UsageError(f"{other} and {match[0]} are the same view of one shape. Remove one.")
    first = 0 if 2 * sum(0 in views for views in sets.values()) > len(sets) else 1
    return {source: {number - first: name for number, name in views.items()} for source, views in sets.items()}


def _views(matches: list[re.Match[str]], count: int) -> list[re.Match[str]]:
    """The number in chair_0001.png or chair/1.png may be a shape's. It is a view's where such numbers fit the rig."""
    shapes = {path for match in matches for path in (match["shape"], _source(match["shape"]))}
    views: list[re.Match[str]] = []
    doubtful: dict[str, dict[re.Match[str], int]] = {}
    for match in matches:
        is_long = len(match["view"]) > 3 and len(match["mark"]) == 1
        if match["mark"] != "/" and not is_long:
            views.append(match)
        elif match[0].rpartition(".")[0] in shapes:  # a thumbnail, beside that shape's views
            continue
        elif match["mark"] != "/" and _NUMBERED_SHAPE.search(match["shape"]) and int(match["view"]) <= MAX_VIEWS:
            views.append(match)
        else:
            doubtful.setdefault(match["shape"], {})[match] = int(match["view"])
    series = [numbers for numbers in doubtful.values() if min(numbers.values()) <= count < 2 * len(numbers)]
    if all(max(numbers.values()) <= count for numbers in series):
        views += [match for numbers in series for match in numbers]
    return views


def _turntable_sets(names: list[str], count: int) -> dict[str, Views]:
    """Evenly spaced frames of one turn, from the 45° camera or from the only one."""
    frames: dict[str, dict[int, str]] = {}
    matches = list(filter(None, map(_TURNTABLE.fullmatch, names)))
    cameras = {match[2] for match in matches}
    for match in matches:
        by_number = frames.setdefault(_source(match[1]), {})
        if match[2] == _TURNTABLE_45_DEGREES or len(cameras) == 1:
            by_number[int(match[3])] = match[0]
    sets = {}
    for source, by_number in frames.items():
        ordered = [by_number[number] for number in sorted(by_number)]
        sets[source] = dict(
            enumerate(
                ordered if len(by_number) < count else [ordered[i * len(by_number) // count] for i in range(count)]
            )
        )
    return sets
