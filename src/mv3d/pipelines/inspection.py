"""inspect: verify a dataset, and write a page about it."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from mv3d.datasets.catalog import Catalog, Shape, open_catalog
from mv3d.datasets.columns import POINTS_MEMBER, Column, list_columns, view_count, view_member, view_positions
from mv3d.datasets.folder import Folder
from mv3d.datasets.identities import Identity, fingerprint_rows, identities_of
from mv3d.datasets.index import Entry, read_packed
from mv3d.datasets.labels import some
from mv3d.datasets.ownership import DATASET_PAGE, claim_file
from mv3d.datasets.shards import is_intact, load_points, unpack
from mv3d.geometry.fingerprint import copy_groups
from mv3d.metrics.likeness import near_pairs
from mv3d.pipelines.prepare.commands import Refusal
from mv3d.pipelines.prepare.mesh_files import MeshFiles
from mv3d.reports.pages import render_page
from mv3d.reports.pictures import cloud_picture, data_uri, view_picture
from mv3d.reports.progress import progress
from mv3d.settings import InspectSettings

_LIMITS = {"rows": 300, "pairs": 40, "gallery": 60}
"""So that the page is as quick to open for any number of shapes."""
_ALIKE = {"views": 0.008, "points": 0.016}
"""The root-mean-square difference of descriptors below which two shapes are near-duplicates."""
_PROBES = np.array(list(product(np.linspace(-0.7, 0.7, 6), repeat=3)), np.float32)

log = logging.getLogger(__name__)

Pair = tuple[Shape, Shape]


@dataclass(frozen=True)
class ColumnState:
    name: str
    shapes: int
    failed: int
    bytes: int
    problem: str | None


@dataclass(frozen=True)
class InspectResult:
    page: str
    sound: bool
    """Whether every column is finished and every checksum correct."""
    columns: list[ColumnState]
    refused: list[Refusal]
    identical: list[tuple[str, str]]
    alike: list[tuple[str, str]]
    """Pairs of sources that differ in split or label. `alike` has copies in any pose and size, then look-alikes."""


def inspect(settings: InspectSettings) -> InspectResult:
    """Verify every tar, look for duplicates, and write one HTML page."""
    dataset = Folder.at(settings.dataset)
    catalog = open_catalog(dataset)
    folder, name = claim_file(settings.out or f"{dataset.name}.html", DATASET_PAGE)

    states = []
    refused: set[Refusal] = set()
    shown: dict[str, tuple[Column, dict[str, Entry]]] = {}  # the fullest column of each kind
    for column in list_columns(dataset, "views") + list_columns(dataset, "points"):
        state, entries, failures = _verify(column, catalog)
        states.append(state)
        refused.update(failures)
        if len(entries) > len(shown.get(kind := column.recipe["kind"], (None, {}))[1]):
            shown[kind] = column, entries
    identities = identities_of(dataset, next(iter(shown.values()))[1].values()) if shown else {}
    identical, alike = _duplicates(catalog, identities, *next(iter(shown.values()))) if shown else ([], [])
    files = MeshFiles([dataset])
    if shown and not catalog.is_fingerprinted and catalog.content == "meshes":
        log.warning("Some shapes have no fingerprints, so their rotated copies are missed. Run mv3d scan again.")

    result = InspectResult(
        str(folder / name),
        not any(state.problem for state in states),
        states,
        sorted(refused, key=lambda refusal: (refusal.source, refusal.cause)),
        *([(first.source, second.source) for first, second in pairs] for pairs in (identical, alike)),
    )  # type: ignore[misc]
    page = render_page(
        "dataset.html",
        name=dataset.name,
        catalog=catalog,
        result=result,
        limits=_LIMITS,
        splits=sorted(catalog.splits, key=["train", "val", "test", "all"].index),
        classes=Counter(shape.label for shape in catalog.shapes).most_common(),
        counts=Counter((shape.label, shape.split) for shape in catalog.shapes),
        gallery=_gallery([shape for shape in catalog.shapes if any(shape.key in held for _, held in shown.values())]),
        identical=identical,
        alike=alike,
        verdict=lambda first, second: files.match(identities[first.key], identities[second.key]),
        picture=lambda key: _picture(key, shown),
    )
    folder.write(name, page)
    return result


def _verify(column: Column, catalog: Catalog) -> tuple[ColumnState, dict[str, Entry], list[Refusal]]:
    entries: dict[str, Entry] = {}
    failures, unfinished, damaged, size = [], [], [], 0
    with progress(column.name, len(catalog.shapes)) as advance:
        for shard, receipt in column.receipts(catalog.shards):
            if not (receipt and receipt.agrees_with(catalog.shards[shard], catalog.class_ids, column.fingerprint)):
                unfinished.append(shard)
            elif not is_intact(column, shard, receipt):
                damaged.append(f"{shard}.tar")
            else:
                entries |= {s.key: Entry(s.key, shard, -1, {column.recipe["kind"]: s}) for s in receipt.samples}
                failures += [Refusal(failure.source, failure.cause) for failure in receipt.failures]
                size += receipt.tar_size
            advance(len(catalog.shards[shard]))
    problems = [f"Damaged, so delete them: {some(damaged)}."] * bool(damaged)
    problems += [f"Unfinished: {some(unfinished)}."] * bool(unfinished)
    problem = " ".join([*problems, f"Run: {column.command}"]) if problems else None
    return ColumnState(column.name, len(entries), len(failures), size, problem), entries, failures


def _members(column: Column, entries: list[Entry]) -> Iterator[dict[str, bytes]]:
    return map(unpack, read_packed(column, entries))


def _spread_views(column: Column, members: dict[str, bytes], count: int) -> list[bytes]:
    total = view_count(column.recipe)
    return [members[view_member(view)] for view in sorted({i * (total - 1) // count for i in range(count)})]


def _descriptor(column: Column, members: dict[str, bytes]) -> NDArray[np.float32]:
    """Four tiny views or, without views, the distance to the cloud from each point of a grid."""
    if column.recipe["kind"] == "views":
        tiny = [view_picture(png, 14).convert("L") for png in _spread_views(column, members, 4)]
        return np.array(tiny, np.float32).ravel() / np.float32(255)
    points = load_points(members[POINTS_MEMBER])[:2048]
    squares = (np.square(points).sum(axis=1) - 2 * _PROBES @ points.T).min(axis=1) + np.square(_PROBES).sum(axis=1)
    return np.sqrt(squares.clip(0))


def _repeats(shapes: list[Shape], marks: Iterable[Hashable]) -> list[Pair]:
    """Each shape with the first of its mark that lies in another split or class. No shape is left without a pair."""
    groups: dict[Hashable, list[Shape]] = {}
    for shape, mark in zip(shapes, marks, strict=True):
        groups.setdefault(mark, []).append(shape)
    pairs = []
    for first, *rest in groups.values():
        if others := [shape for shape in rest if _place(shape) != _place(first)]:
            pairs += [(others[0] if _place(shape) == _place(first) else first, shape) for shape in rest]
    return pairs


def _place(shape: Shape) -> tuple[str, str]:
    return shape.label or "", shape.split


def _duplicates(
    catalog: Catalog, identities: dict[str, Identity], column: Column, entries: dict[str, Entry]
) -> tuple[list[Pair], list[Pair]]:
    """Identical and near-duplicate pairs that differ in split or label."""
    kind, places = column.recipe["kind"], sorted(set(map(_place, catalog.shapes)))
    if len(places) < 2:
        return [], []
    shapes = [shape for shape in catalog.shapes if shape.key in entries]
    identical = _repeats(shapes, (identities[shape.key].sha256 for shape in shapes))
    shapes = list({identities[shape.key].sha256: shape for shape in reversed(shapes)}.values())
    shapes.sort(key=lambda shape: (shape.shard, shape.key))
    printed = [shape for shape in shapes if identities[shape.key].fingerprint]
    groups = copy_groups(fingerprint_rows(identities[shape.key] for shape in printed)).tolist()
    group_of: dict[str, Hashable] = {shape.key: group for shape, group in zip(printed, groups, strict=True)}

    descriptors = np.empty(0, np.float32)
    with progress("duplicates", len(shapes)) as advance:
        for row, members in enumerate(_members(column, [entries[shape.key] for shape in shapes])):
            descriptor = _descriptor(column, members)
            descriptors = descriptors if row else np.empty((len(shapes), len(descriptor)), np.float32)
            descriptors[row] = descriptor
            advance(1)
    numbers = {place: number for number, place in enumerate(places)}
    kinds = np.array([numbers[_place(shape)] for shape in shapes])
    pairs = near_pairs(descriptors, kinds, _ALIKE[kind] * len(descriptors[0]) ** 0.5)
    look_alikes = [(shapes[first], shapes[second]) for first, second, _ in pairs]
    different = [(a, b) for a, b in look_alikes if group_of.get(a.key, a.key) != group_of.get(b.key, b.key)]
    return identical, _repeats(printed, groups) + different


def _gallery(shapes: list[Shape]) -> list[Shape]:
    """As many classes as fit, and up to three shapes of each; more where there are hardly any classes."""
    classes: dict[str, list[Shape]] = {}
    for shape in shapes:
        classes.setdefault(shape.label or "", []).append(shape)
    each = max(1, min(3 if len(classes) > 3 else 12, _LIMITS["gallery"] // max(1, len(classes))))
    return [shape for label in sorted(classes) for shape in classes[label][:each]][: _LIMITS["gallery"]]


def _picture(key: str, shown: dict[str, tuple[Column, dict[str, Entry]]]) -> str:
    """Two views, and the points as the second view's camera sees them."""
    pictures, camera = [], np.array([1.0, -1.0, 0.8])
    for kind, (column, entries) in shown.items():
        for members in _members(column, [entries[key]] if key in entries else []):
            if kind == "views":
                pictures += [view_picture(png) for png in _spread_views(column, members, 2)[::-1]]
                camera = view_positions(column.recipe)[0]
            else:
                pictures.append(cloud_picture(load_points(members[POINTS_MEMBER]), camera))
    return data_uri(pictures)
