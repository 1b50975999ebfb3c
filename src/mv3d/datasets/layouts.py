"""How a file's path gives its class and split."""

import os
import re
from typing import NamedTuple

from mv3d.datasets.catalog import canonical_path
from mv3d.errors import UsageError
from mv3d.settings import Axis

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "val"
)
_LABEL, _SPLIT = "(?P<label>[^/]+)", f"(?P<split>(?i:{'|'.join(SPLITS)}))"
_FILE = "(?P<deeper>.+/)?[^/]+"
_SHAPENET = r"(?P<label>\d{8})/(?P<id>[^/]+)"


class Placement(NamedTuple):
    label: str | None
    split: str | None
    """None where the path does not say."""
    id: str | None
    """What a list of labels calls the shape, where that is not its file's name."""


class Layout(NamedTuple):
    pattern: str
    """Paths that fill the group `deeper` may mean anything, so they fit only where the layout is named."""
    published: bool = False
    """A published collection is recognised by any one path, and its other meshes are not shapes."""
    up: Axis | None = None


LAYOUTS = {
    "shapenet-v2": Layout(_SHAPENET + r"/models/model_normalized\.\w+", True, "y"),
    "shapenet-v1": Layout(_SHAPENET + r"/model\.\w+", True, "y"),
    "shrec17-normal": Layout(_SPLIT + r"_normal/(?:model_)?(?P<id>[^/]+)\.\w+", True, "y"),
    "shrec17-perturbed": Layout(_SPLIT + r"_perturbed/(?:model_)?(?P<id>[^/]+)\.\w+", True, "y"),
    "objaverse": Layout(r"(?:(?:[^/]+/)?glbs/\d{3}-\d{3}/[^/]+|\d{3}-\d{3}/[0-9a-f]{32})\.glb", True),
    "class/split/file": Layout(f"{_LABEL}/{_SPLIT}/{_FILE}"),
    "split/class/file": Layout(f"{_SPLIT}/{_LABEL}/{_FILE}"),
    "split/file": Layout(f"{_SPLIT}/{_FILE}"),
    "class/file": Layout(f"{_LABEL}/{_FILE}"),
    "flat": Layout(_FILE),
}


def _matches(layout: str, sources: list[str]) -> dict[str, dict[str, str | None]]:
    pattern = re.compile(LAYOUTS[layout].pattern, re.DOTALL)
    return {source: match.groupdict() for source in sources if (match := pattern.fullmatch(canonical_path(source)))}


def recognise(sources: list[str], labelled: bool) -> str:
    """The first layout that fits. With a list of labels, folders need not mean anything."""
    published = [name for name, layout in LAYOUTS.items() if layout.published and _matches(name, sources)]
    if len(published) > 1:
        raise UsageError(
            f"The folder holds {' and '.join(published)}, which must not be mixed. Give --layout one of them."
        )
    if published:
        return published[0]
    misfits = {}
    for name in (name for name, layout in LAYOUTS.items() if not layout.published):
        fitting = {source for source, groups in _matches(name, sources).items() if not groups["deeper"]}
        misfits[name] = [source for source in sources if source not in fitting]
        if not misfits[name]:
            return name
    if labelled:
        return "flat"
    nearest = min(misfits, key=lambda name: len(misfits[name]))
    raise _misfit_error(nearest, misfits[nearest], len(sources))


def place(layout: str, sources: list[str]) -> dict[str, Placement]:
    """The sources that are shapes, and where each belongs."""
    matches = _matches(layout, sources)
    if len(matches) < len(sources) and not (matches and LAYOUTS[layout].published):
        raise _misfit_error(layout, [source for source in sources if source not in matches], len(sources))
    return {
        source: Placement(groups.get("label"), SPLITS.get((groups.get("split") or "").lower()), groups.get("id"))
        for source, groups in matches.items()
    }


def _misfit_error(layout: str, misfits: list[str], total: int) -> UsageError:
    return UsageError(
        f"{len(misfits):,} of {total:,} shapes do not fit the layout {layout}, such as {misfits[0]}. Move them, name "
        "the folder one level up or down, or give --layout or --labels."
    )


def stem_of(source: str) -> str:
    """The path without its extension, and without the `.gz` that may follow it."""
    return os.path.splitext(source[:-3] if source.lower().endswith(".gz") else source)[0]  # noqa: PTH122 (much faster)
