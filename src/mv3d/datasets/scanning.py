"""Bringing a catalog up to date with a mesh folder. A shape keeps its split and shard for good."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from mv3d.datasets import layouts
from mv3d.datasets.catalog import Catalog, Shape, key_of, read_catalog, write_catalog
from mv3d.datasets.folder import Folder
from mv3d.datasets.splits import group_keys, hold_out
from mv3d.errors import Mv3dError, UsageError
from mv3d.geometry.readers import FORMATS, MAX_FILE_BYTES, format_of
from mv3d.settings import ScanSettings

TEST_SHARE = 0.2
_UNREAD_FORMATS = {"gltf", "dae", "3mf", "step", "stp", "iges", "igs", "fbx", "3ds", "usd", "usdz", "wrl"}

log = logging.getLogger(__name__)


def update_catalog(meshes: Folder, dataset: Folder, settings: ScanSettings) -> Catalog:
    files = meshes.files()
    formats = {source: format_of(source) for source in files}
    sources = sorted(source for source in files if formats[source] in FORMATS)
    if unread := Counter(extension for extension in formats.values() if extension in _UNREAD_FORMATS):
        counts = ", ".join(f"{count:,} .{extension}" for extension, count in unread.items())
        log.warning("Left out, because mv3d does not read their format: %s.", counts)
    if not sources:
        raise UsageError(f"{meshes} is missing or holds no mesh ({', '.join(FORMATS)}). Check --mesh-dir.")

    def found_in(layout: str) -> dict[str, Shape]:
        found: dict[str, Shape] = {}
        for source, (label, split) in zip(sources, layouts.place(layout, sources), strict=True):
            shape = Shape(key_of(source), source, label, split or "", "", files[source])
            if found.setdefault(shape.key, shape) is not shape:
                raise Mv3dError(f"Two files are called {source}, with their accents encoded differently. Rename one.")
        return found

    with dataset.lock("catalog"):
        old = read_catalog(dataset) or Catalog(settings.layout or layouts.recognise(sources), settings.up)
        check_dataset_settings(old, settings, dataset)
        new = _merge(old, found_in(old.layout), meshes, settings)
        if new != old:
            write_catalog(dataset, new)
    return new


def check_dataset_settings(catalog: Catalog, settings: ScanSettings, dataset: Folder) -> None:
    if settings.layout not in (None, catalog.layout):
        raise UsageError(
            f"{dataset} was made with --layout {catalog.layout}. Leave --layout out, or choose another --out."
        )
    if settings.up is not None:
        axes = {catalog.up or FORMATS[format_of(shape.source)] for shape in catalog.shapes}
        if axes - {settings.up}:
            made = f"--up {catalog.up}" if catalog.up else "each format's own up axis"
            raise UsageError(f"{dataset} was made with {made}. Leave --up out, or choose another --out.")


def _merge(old: Catalog, found: dict[str, Shape], meshes: Folder, settings: ScanSettings) -> Catalog:
    known = {shape.key: shape for shape in old.shapes}
    gone = [shape for shape in old.shapes if shape.key not in found]
    if gone and len(gone) == len(known):
        raise UsageError(
            f"{meshes} holds none of the dataset's {len(known):,} meshes, such as {gone[0].source}. "
            "Check --mesh-dir, or choose another --out."
        )
    if gone and not settings.prune:
        log.warning(
            "%d meshes are gone, such as %s. Their shapes stay until you give --prune.", len(gone), gone[0].source
        )
    kept = [] if settings.prune else gone
    kept += [
        Shape(key, now.source, now.label, known[key].split, known[key].shard, now.stamp)
        for key, now in found.items()
        if key in known
    ]
    added = sorted(shape for key, shape in found.items() if key not in known)
    if any(not shape.split for shape in added):
        added = _with_splits(added, kept, meshes)
    shapes = kept + _with_shards(added, old, settings.shard_size)
    classes = sorted({shape.label for shape in added if shape.label} - set(old.classes))
    return replace(old, classes=(*old.classes, *classes), shapes=tuple(sorted(shapes, key=lambda s: (s.shard, s.key))))


def _with_splits(added: list[Shape], kept: list[Shape], meshes: Folder) -> list[Shape]:
    """Identical files, and one stem in several formats, stay on one side."""
    shapes = kept + added
    sizes = Counter(shape.stamp.size for shape in shapes)
    suspect = {
        shape.stamp.size for shape in added if sizes[shape.stamp.size] > 1 and shape.stamp.size <= MAX_FILE_BYTES
    }
    ties: dict[str, list[Hashable]] = {}
    for shape in shapes:
        ties[shape.key] = [shape.source.rpartition(".")[0]]
        if shape.stamp.size in suspect and (data := meshes.read_if_present(shape.source)):
            ties[shape.key].append(hashlib.sha256(data).digest())
    labels, settled = {shape.key: shape.label for shape in shapes}, {shape.key: shape.split == "test" for shape in kept}
    test = hold_out(group_keys(ties), labels, TEST_SHARE, settled)
    return [shape._replace(split="test" if shape.key in test else "train") for shape in added]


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
