"""A dataset's copies and near-duplicates that differ in split or label."""

from collections.abc import Hashable, Iterable
from itertools import product

import numpy as np
from numpy.typing import NDArray

from mv3d.datasets.catalog import Catalog, Shape
from mv3d.datasets.columns import Column
from mv3d.datasets.entries import Entry, read_encoded
from mv3d.datasets.members import decode
from mv3d.datasets.previews import spread_views
from mv3d.geometry.fingerprint import copy_groups
from mv3d.preprocess.identity import Identity, fingerprint_rows
from mv3d.reports.images import view_image
from mv3d.reports.progress import progress
from mv3d.settings import POINTS, VIEWS

_AXES, _BLOCK = 24, 256
_ALIKE = {VIEWS: 0.008, POINTS: 0.016}
"""The root-mean-square difference of descriptors below which two shapes are near-duplicates."""
_PROBES = np.array(list(product(np.linspace(-0.7, 0.7, 6), repeat=3)), np.float32)
Pair = tuple[Shape, Shape]


def near_pairs(
    descriptors: NDArray[np.float32], kinds: NDArray[np.integer], radius: float
) -> list[tuple[int, int, float]]:
    """Each row's nearest row of another kind, where that is within `radius`. Each pair comes once, the closest first.

    Distances along principal axes never exceed the true ones. So the first axis bounds the rows to compare, and the
    first few pick those worth measuring in full.
    """
    if len(descriptors) < 2:
        return []
    sample = descriptors[:: 1 + len(descriptors) // 2000]
    axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2][:_AXES]
    coarse = descriptors @ axes.T - sample.mean(axis=0) @ axes.T
    order = np.argsort(coarse[:, 0])
    coarse, kinds, squares = coarse[order], kinds[order], np.square(coarse[order]).sum(axis=1)
    pairs = {}
    for start in range(0, len(order), _BLOCK):
        rows = slice(start, start + _BLOCK)
        low, high = np.searchsorted(
            coarse[:, 0], [coarse[rows][0, 0] - 1.01 * radius, coarse[rows][-1, 0] + 1.01 * radius]
        )
        gaps = squares[low:high] - 2 * coarse[rows] @ coarse[low:high].T
        gaps[kinds[rows, None] == kinds[low:high]] = np.inf
        limits = 1.01 * radius**2 - squares[rows]
        for row in np.flatnonzero(gaps.min(axis=1, initial=np.inf) <= limits):
            nearest = np.flatnonzero(gaps[row] <= limits[row])
            if len(nearest) > _BLOCK:  # a crowd of near-duplicates: any of the nearest will do
                nearest = nearest[np.argpartition(gaps[row, nearest], _BLOCK)[:_BLOCK]]
            query, others = order[start + row], order[low + nearest]
            distances = np.linalg.norm(descriptors[others] - descriptors[query], axis=1)
            if distances.min() <= radius:
                pairs[tuple(sorted((int(query), int(others[distances.argmin()]))))] = float(distances.min())
    return sorted(((a, b, distance) for (a, b), distance in pairs.items()), key=lambda pair: (pair[2], pair[:2]))


def find_duplicates(
    catalog: Catalog, identities: dict[str, Identity], column: Column, entries: dict[str, Entry]
) -> tuple[list[Pair], list[Pair]]:
    """Identical and near-duplicate pairs that differ in split or label."""
    kind, places = column.kind, sorted(set(map(_place, catalog.shapes)))
    if len(places) < 2:
        return [], []
    shapes = [shape for shape in catalog.shapes if shape.key in entries]
    identical = _repeats(shapes, (identities[shape.key].sha256 for shape in shapes))
    shapes = list({identities[shape.key].sha256: shape for shape in reversed(shapes)}.values())
    shapes.sort(key=lambda shape: (shape.shard, shape.key))
    printed = [shape for shape in shapes if identities[shape.key].fingerprint]
    groups = copy_groups(fingerprint_rows(identities[shape.key] for shape in printed)).tolist()
    group_of: dict[str, Hashable] = {shape.key: group for shape, group in zip(printed, groups, strict=True)}
    if kind not in _ALIKE:
        return identical, _repeats(printed, groups)

    descriptors = np.empty(0, np.float32)
    with progress("duplicates", len(shapes)) as advance:
        for row, members in enumerate(read_encoded(column, [entries[shape.key] for shape in shapes])):
            descriptor = _descriptor(kind, members)
            descriptors = descriptors if row else np.empty((len(shapes), len(descriptor)), np.float32)
            descriptors[row] = descriptor
            advance(1)
    numbers = {place: number for number, place in enumerate(places)}
    kinds = np.array([numbers[_place(shape)] for shape in shapes])
    pairs = near_pairs(descriptors, kinds, _ALIKE[kind] * len(descriptors[0]) ** 0.5)
    near = [(shapes[first], shapes[second]) for first, second, _ in pairs]
    different = [(a, b) for a, b in near if group_of.get(a.key, a.key) != group_of.get(b.key, b.key)]
    return identical, _repeats(printed, groups) + different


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


def _descriptor(kind: str, members: list[bytes]) -> NDArray[np.float32]:
    """Four tiny views or, without views, the distance to the cloud from each point of a grid."""
    if kind == VIEWS:
        tiny = [view_image(png, 14).convert("L") for png in spread_views(members, 4)]
        return np.array(tiny, np.float32).ravel() / np.float32(255)
    points = decode(kind, [members])[0, :2048]
    squares = (np.square(points).sum(axis=1) - 2 * _PROBES @ points.T).min(axis=1) + np.square(_PROBES).sum(axis=1)
    return np.sqrt(squares.clip(0))
