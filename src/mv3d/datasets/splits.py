"""Stratified splits that keep groups of related shapes together. They follow from the keys alone."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence

from mv3d.datasets.catalog import Shape
from mv3d.datasets.layouts import stem_of


def name_ties(shapes: Sequence[Shape]) -> dict[str, list[Hashable]]:
    """By key, the marks of a given group and of one stem in several formats, beside each other or in one class."""
    names = {shape.key: (stem := stem_of(shape.source), shape.source[len(stem) :]) for shape in shapes}
    stems = {shape.key: (shape.label, names[shape.key][0].rpartition("/")[2]) for shape in shapes}
    # A stem that a class has twice in one format, such as ShapeNet's `model`, names no shape.
    common = {stem for (stem, _), count in Counter((stems[key], names[key][1]) for key in names).items() if count > 1}
    return {
        shape.key: [
            names[shape.key][0],
            *([stems[shape.key]] if stems[shape.key] not in common else []),
            *([(shape.group,)] if shape.group else []),
        ]
        for shape in shapes
    }


def group_keys(ties: Mapping[str, Iterable[Hashable]]) -> list[list[str]]:
    """Keys that share a tie, directly or through other keys, form a group. Groups and their members are sorted."""
    leader = {key: key for key in ties}

    def find(key: str) -> str:
        while leader[key] != key:
            leader[key] = leader[leader[key]]
            key = leader[key]
        return key

    first_with: dict[Hashable, str] = {}
    for key, marks in ties.items():
        for mark in marks:
            leader[find(key)] = find(first_with.setdefault(mark, key))
    groups: dict[str, list[str]] = {}
    for key in sorted(ties):
        groups.setdefault(find(key), []).append(key)
    return list(groups.values())


def hold_out(
    groups: list[list[str]], labels: Mapping[str, str | None], share: float, settled: Mapping[str, bool]
) -> set[str]:
    """The keys to hold out, so that each class comes as near to `share` as its groups allow.

    `settled` says, of keys that were placed before, whether they are held out. They stay, and their groups follow them.
    A class of two or more groups gets at least one on each side.
    """
    total = Counter(labels[key] for group in groups for key in group)
    held: set[str] = set()
    free = []
    for group in groups:
        before = [settled[key] for key in group if key in settled]
        if before:
            held.update(key for key in group if settled.get(key, before[0]))
        else:
            free.append(group)
    count = Counter(labels[key] for key in held)
    for group in free:
        label, members = labels[group[0]], Counter(labels[key] for key in group)
        nearer = count[label] + members[label] / 2 <= share * total[label] or count[label] == 0
        if nearer and all(count[name] + more < total[name] for name, more in members.items()):
            held.update(group)
            count.update(members)
    return held
