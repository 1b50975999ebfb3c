"""`dataset.json` and `catalog.csv`: which shapes a dataset has, and the class, split and shard of each."""

import csv
import hashlib
import io
import json
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from mv3d.datasets.folder import Folder, Stamp
from mv3d.errors import Mv3dError
from mv3d.settings import Axis, Rotation, Unit

FORMAT_VERSION = 1
FINGERPRINTS = "fingerprints.json"
DATASET_FILES = ("dataset.json", "catalog.csv", "labels.json", FINGERPRINTS)
_HEADER = ["key", "source", "label", "split", "shard", "file_size", "file_time", "group"]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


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
    """What the shapes' files are: meshes or pictures."""
    classes: tuple[str, ...] = ()
    shapes: tuple[Shape, ...] = ()
    """Ordered by shard, and by key within a shard."""
    units: Unit = "mm"
    """Of the files that declare none."""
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
        pose = {} if self.rotate == "none" else {"rotate": self.rotate}
        return {"up": self.up or "by format", "centre": "bounding box", "scale": "unit sphere"} | pose


def canonical_path(source: str) -> str:
    """macOS spells accents in file names differently from other systems."""
    return unicodedata.normalize("NFC", source)


def key_of(source: str) -> str:
    return hashlib.sha256(canonical_path(source).encode(errors="surrogateescape")).hexdigest()[:20]


def dump_json(value: Any) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


def digest(value: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def read_versioned(folder: Folder, name: str) -> dict[str, Any] | None:
    """A JSON file that states its format version, or None if there is no such file."""
    data = folder.read_if_present(name)
    if data is None:
        return None
    try:
        content = json.loads(data)
        newer = content["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise Mv3dError(f"{folder / name} is damaged, or was not written by mv3d. Restore it from a copy.") from error
    if newer:
        raise Mv3dError(f"{folder / name} has format version {content['format_version']}. Upgrade mv3d to open it.")
    return content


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
                _from_cell(source),
                _from_cell(label) or None,
                split,
                shard,
                Stamp(int(size), int(time)),
                _from_cell(group) or None,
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
        about.get("units", "mm"),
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


def csv_table(rows: Iterable[Iterable[Any]]) -> str:
    table = io.StringIO()
    csv.writer(table).writerows([_to_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return table.getvalue()


def _to_cell(text: str) -> str:
    """Keep a spreadsheet from running a file name as a formula."""
    return "'" + text if text.startswith(_FORMULA_STARTS) else text


def _from_cell(cell: str) -> str:
    return cell.removeprefix("'")
