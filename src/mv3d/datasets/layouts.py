"""How a mesh's path gives its class and split."""

import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from mv3d.errors import Mv3dError

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "val"
)


class Placement(NamedTuple):
    label: str | None
    split: str | None
    """None where mv3d is to choose."""


class Layout(NamedTuple):
    place: Callable[[list[str]], Placement | None]
    """From the folders of a path; None where the path does not fit."""
    depth: int
    """It is recognised unasked only in paths with this many folders: deeper ones may mean anything."""


def _split(folder: str) -> str | None:
    return _SPLITS.get(folder.lower())


LAYOUTS: dict[str, Layout] = {
    "class/split/file": Layout(lambda f: Placement(f[0], _split(f[1])) if len(f) > 1 and _split(f[1]) else None, 2),
    "split/class/file": Layout(lambda f: Placement(f[1], _split(f[0])) if len(f) > 1 and _split(f[0]) else None, 2),
    "split/file": Layout(lambda f: Placement(None, _split(f[0])) if f and _split(f[0]) else None, 1),
    "class/file": Layout(lambda f: Placement(f[0], None) if f else None, 1),
    "flat": Layout(lambda f: Placement(None, "all"), 0),
}


def _folders(directory: str) -> list[str]:
    return unicodedata.normalize("NFC", directory).split("/") if directory else []


def _directory(source: str) -> str:
    return source.rpartition("/")[0]


def recognise(sources: list[str]) -> str:
    """The first layout that every path fits."""
    folders = {directory: _folders(directory) for directory in map(_directory, sources)}
    misfits = {}
    for name, layout in LAYOUTS.items():
        wrong = {directory for directory, f in folders.items() if len(f) != layout.depth or layout.place(f) is None}
        if not wrong:
            return name
        misfits[name] = [source for source in sources if _directory(source) in wrong]
    nearest = min(misfits, key=lambda name: len(misfits[name]))
    raise _misfit_error(nearest, misfits[nearest], len(sources))


def place(layout: str, sources: list[str]) -> list[Placement]:
    placements = {directory: LAYOUTS[layout].place(_folders(directory)) for directory in set(map(_directory, sources))}
    misfits = [source for source in sources if placements[_directory(source)] is None]
    if misfits:
        raise _misfit_error(layout, misfits, len(sources))
    return [placement for source in sources if (placement := placements[_directory(source)])]


def _misfit_error(layout: str, misfits: list[str], total: int) -> Mv3dError:
    return Mv3dError(
        f"{len(misfits):,} of {total:,} meshes do not fit the layout {layout}, such as {misfits[0]}. Move them, point "
        f"--mesh-dir at another level, or give --layout ({', '.join(LAYOUTS)})."
    )
