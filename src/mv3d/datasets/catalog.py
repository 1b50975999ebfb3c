"""`dataset.json` and `catalog.csv`: which shapes a dataset has, and the class, split and shard of each."""

import csv
import hashlib
import io
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from mv3d.errors import Mv3dError
from mv3d.preprocess.config import normalisation_config
from mv3d.settings import Axis, Rotation, Unit
from mv3d.storage.folder import Folder
from mv3d.storage.listing import Stamp
from mv3d.storage.records import FORMAT_VERSION, csv_table, dump_json, from_cell, read_versioned

FINGERPRINTS = "fingerprints.json"
DATASET_FILES = ("dataset.json", "catalog.csv", "labels.json", FINGERPRINTS)
_HEADER = ["key", "source", "label", "split", "shard", "file_size", "file_time", "group"]


class Shape(NamedTuple):
    key: str
    """From the path that its file had when it entered the dataset."""
    source: str
    """The file's path below the mesh folder, spelled as it is on disk."""
    label: str | None
    split: str
    shard: str
    stamp: Stamp
    group: str | None = None
    """Shapes of one group share a split."""


class Origin(NamedTuple):
    """The folder that a dataset's shapes come from."""

    location: str
    from_dataset: str | None
    """The path to it from the dataset's folder, where there is one."""


@dataclass(frozen=True)
class Catalog:
    layout: str
    up: Axis | None
    """None leaves it to each file's format."""
    rotate: Rotation = "none"
    content: str = "meshes"
    """What the shapes' files are: "meshes", or "pictures" for images."""
    classes: tuple[str, ...] = ()
    shapes: tuple[Shape, ...] = ()
    """Ordered by shard, and by key within a shard."""
    units: Unit | None = None
    """Of the files that declare none. A dataset of 0.6 has none until its next scan."""
    origin: Origin | None = None
    is_fingerprinted: bool = True
    """False while it has samples that were made before there were fingerprints, and no scan has added theirs."""

    @cached_property
    def class_ids(self) -> dict[str | None, int]:
        return {name: index for index, name in enumerate(self.classes)}

    @cached_property
    def shards(self) -> dict[str, list[Shape]]:
        shards: dict[str, list[Shape]] = {}
        for shape in self.shapes:
            shards.setdefault(shape.shard, []).append(shape)
        return shards

    @property
    def splits(self) -> dict[str, int]:
        return dict(Counter(shape.split for shape in self.shapes))

    @property
    def normalisation(self) -> dict[str, str]:
        return normalisation_config(self.up, self.rotate)


def canonical_path(source: str) -> str:
    """macOS spells accents in file names differently from other systems."""
    return unicodedata.normalize("NFC", source)


def key_of(source: str) -> str:
    return hashlib.sha256(canonical_path(source).encode(errors="surrogateescape")).hexdigest()[:20]


def read_catalog(dataset: Folder) -> Catalog | None:
    # The reverse of the order of writing, so that every label read here has its class.
    table = dataset.read_if_present("catalog.csv")
    about = read_versioned(dataset, "dataset.json")
    if about is None:
        if table is not None:
            raise Mv3dError(f"{dataset} has a catalog.csv but no dataset.json. Restore it, or choose another folder.")
        return None
    try:
        rows = csv.reader(io.StringIO((table or b"").decode("utf-8-sig", "surrogateescape"), newline=""))
        if next(rows, _HEADER) != _HEADER:
            raise ValueError("its columns have changed")
        shapes = tuple(
            Shape(
                key,
                from_cell(source),
                from_cell(label) or None,
                split,
                shard,
                Stamp(int(size), int(time)),
                from_cell(group) or None,
            )
            for key, source, label, split, shard, size, time, group in rows
        )
        if not {shape.label for shape in shapes} <= {None, *about["classes"]}:
            raise ValueError("it has a label that dataset.json lacks")
    except (ValueError, csv.Error) as error:
        raise Mv3dError(
            f"{dataset / 'catalog.csv'} was edited or damaged ({error}). Restore it from a copy."
        ) from error
    up, rotate = about["normalisation"]["up"], about["normalisation"].get("rotate", "none")
    return Catalog(
        about["layout"],
        None if up == "by format" else up,
        rotate,
        about["content"],
        tuple(about["classes"]),
        shapes,
        about.get("units"),
        Origin(**about["origin"]) if about.get("origin") else None,
        about.get("fingerprinted", False),
    )


def open_catalog(dataset: Folder) -> Catalog:
    catalog = read_catalog(dataset)
    if catalog is None or not catalog.shapes:
        raise Mv3dError(f"{dataset} is not a dataset. Make one with mv3d render, sample-points or scan.")
    return catalog


def write_catalog(dataset: Folder, catalog: Catalog, earlier_classes: tuple[str, ...]) -> None:
    about = {
        "format_version": FORMAT_VERSION,
        "content": catalog.content,
        "layout": catalog.layout,
        "classes": catalog.classes,
        "normalisation": catalog.normalisation,
        "splits": catalog.splits,
        "units": catalog.units,
        "origin": catalog.origin and catalog.origin._asdict(),
        "fingerprinted": catalog.is_fingerprinted,
    }
    rows = ((s.key, s.source, s.label, s.split, s.shard, *s.stamp, s.group) for s in catalog.shapes)
    table = csv_table(chain([_HEADER], rows))
    # Until the table is replaced, dataset.json must hold the old table's classes too.
    classes = tuple(dict.fromkeys((*earlier_classes, *catalog.classes)))
    dataset.write("dataset.json", dump_json(about | {"classes": classes}))
    dataset.write("catalog.csv", table.encode(errors="surrogateescape"))
    if classes != catalog.classes:
        dataset.write("dataset.json", dump_json(about))
