"""Bringing a catalog up to date with a collection. A shape keeps its split and shard unless the user moves it."""

import hashlib
import logging
import math
from collections import Counter
from dataclasses import replace

from mv3d.datasets import layouts
from mv3d.datasets.assignment import Assignments, assign
from mv3d.datasets.catalog import (
    DATASET_FILES,
    Catalog,
    Shape,
    key_of,
    read_catalog,
    write_catalog,
)
from mv3d.datasets.collections import Collection
from mv3d.datasets.folder import TEMPORARY, Folder
from mv3d.datasets.labels import some
from mv3d.datasets.splits import group_keys, hold_out, name_ties
from mv3d.errors import Mv3dError, UsageError
from mv3d.geometry.readers import MAX_FILE_BYTES
from mv3d.settings import CatalogSettings, flag

TEST_SHARE = 0.2
UNSPLIT = "all"
"""The split of shapes that have neither a label nor a given split."""

log = logging.getLogger(__name__)


def update_catalog(collection: Collection, dataset: Folder, settings: CatalogSettings) -> Catalog:
    with dataset.lock("catalog"):
        old = read_catalog(dataset) or _new_catalog(collection, settings)
        check_dataset_settings(old, settings, dataset)
        if old.content != collection.content:
            raise UsageError(f"{dataset} was made from {old.content}. Choose another --out.")
        assigned = assign(collection, dataset, old.layout, settings)
        new = _merge(replace(old, layout=assigned.layout), _find_shapes(collection, assigned), collection, settings)
        assigned.save(dataset)
        for name in dataset.children():
            if name.startswith(DATASET_FILES) and name.endswith(TEMPORARY):  # left by a scan that was killed
                dataset.remove(name)
        if new != old:
            write_catalog(dataset, new)
    return new


def _new_catalog(collection: Collection, settings: CatalogSettings) -> Catalog:
    layout = settings.layout or layouts.recognise(list(collection.shapes), labelled=bool(settings.labels))
    up, rotate = getattr(settings, "up", None), getattr(settings, "rotate", None)
    return Catalog(layout, up or layouts.LAYOUTS[layout].up, rotate or "none", collection.content)


def check_dataset_settings(catalog: Catalog, settings: CatalogSettings, dataset: Folder) -> None:
    for name in ("layout", "up", "rotate"):
        have, want = getattr(catalog, name), getattr(settings, name, None)
        if want not in (None, have):
            made = f"with {flag(name)} {have}" if have else f"without {flag(name)}"
            raise UsageError(f"{dataset} was made {made}. Leave {flag(name)} out, or choose another --out.")


def _find_shapes(collection: Collection, assigned: Assignments) -> dict[str, Shape]:
    """By key, without shards, and with only the splits that are given."""
    found: dict[str, Shape] = {}
    for source, (label, split, group) in assigned.shapes.items():
        shape = Shape(key_of(source), source, label, split or "", "", collection.shapes[source], group)
        if found.setdefault(shape.key, shape) is not shape:
            raise Mv3dError(f"Two files are called {source}, with their accents encoded differently. Rename one.")
    return found


def _merge(old: Catalog, found: dict[str, Shape], collection: Collection, settings: CatalogSettings) -> Catalog:
    known = {shape.key: shape for shape in old.shapes}
    gone = [shape for shape in old.shapes if shape.key not in found]
    if gone and len(gone) == len(known):
        raise UsageError(
            f"{collection.folder} holds none of the dataset's {len(known):,} shapes, such as {gone[0].source}. "
            "Check its name, or choose another --out."
        )
    if gone and not settings.prune:
        log.warning(
            "The files of %d shapes are gone, such as %s. They stay until you give --prune.", len(gone), gone[0].source
        )
    kept, added = [] if settings.prune else gone, []
    for key, now in sorted(found.items()):
        before = known.get(key)
        if before and (now.split == before.split if now.split else not (before.split == UNSPLIT and now.label)):
            kept.append(now._replace(split=before.split, shard=before.shard))
        else:
            added.append(now if now.split or now.label else now._replace(split=UNSPLIT))
    if any(not shape.split for shape in added):
        added = _with_splits(added, kept, collection)
    shapes = kept + _with_shards(added, old, settings.shard_size)
    if any(shape.group for shape in shapes):
        sides = Counter(group for group, _ in {(shape.group, shape.split) for shape in shapes if shape.group})
        if straddling := sorted(group for group, count in sides.items() if count > 1):
            log.warning("Splits that were given, or made earlier, divide the groups %s.", some(straddling))
    classes = sorted({shape.label for shape in shapes if shape.label} - set(old.classes))
    return replace(old, classes=(*old.classes, *classes), shapes=tuple(sorted(shapes, key=lambda s: (s.shard, s.key))))


def _with_splits(added: list[Shape], kept: list[Shape], collection: Collection) -> list[Shape]:
    """Identical files, one stem in several formats, and the members of a group stay on one side."""
    shapes = [shape for shape in kept + added if shape.split != UNSPLIT]
    ties, sizes = name_ties(shapes), Counter(shape.stamp.size for shape in shapes)
    suspect = {
        shape.stamp.size for shape in added if sizes[shape.stamp.size] > 1 and shape.stamp.size <= MAX_FILE_BYTES
    }
    for shape in shapes:
        if shape.stamp.size in suspect and (data := collection.read(shape.source)):
            ties[shape.key].append(hashlib.sha256(data).digest())
    groups, splits = group_keys(ties), {shape.key: shape.split for shape in shapes if shape.split}
    labels = {shape.key: shape.label for shape in shapes}
    test = hold_out(groups, labels, TEST_SHARE, {key: split == "test" for key, split in splits.items()})
    for group in groups:
        side = next((splits[key] for key in group if key in splits), "test" if group[0] in test else "train")
        splits.update({key: side for key in group if key not in splits})
    if small := {str(shape.label) for shape in added if not shape.split} - {labels[key] for key in test}:
        log.warning("These classes are too small to split, and have no test shape: %s.", some(sorted(small)))
    return [shape._replace(split=shape.split or splits[shape.key]) for shape in added]


def _with_shards(added: list[Shape], old: Catalog, shard_size: int) -> list[Shape]:
    """Cut each split's new shapes, in key order, into new shards of nearly equal size."""
    placed = []
    for split in {shape.split for shape in added}:
        members = [shape for shape in added if shape.split == split]
        first = max(
            (int(name.rpartition("-")[2]) + 1 for name in old.shards if name.startswith(f"{split}-")), default=0
        )
        count = math.ceil(len(members) / shard_size)
        placed += [s._replace(shard=f"{split}-{first + i * count // len(members):06d}") for i, s in enumerate(members)]
    return placed
