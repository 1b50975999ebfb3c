"""What the folders on a file's path stand for: a split, perhaps a class, or only packaging."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from mv3d.datasets.catalog import canonical_path
from mv3d.datasets.split_names import HELD_OUT, part_name, split_of
from mv3d.errors import UsageError

Names = tuple[str, ...]


class Route(NamedTuple):
    """The folders above a file."""

    names: Names
    """Those that may be its class."""
    split: str | None
    above_split: int
    """How many of `names` lie above the split's folder."""


def class_key(name: str) -> str:
    """Equal for spellings of one class. Single letters keep their case, since an alphabet has both."""
    name = re.sub(r"(?<=\w)[ _-]+(?=\w)", " ", " ".join(canonical_path(name).split()))
    return name if len(name) == 1 else name.casefold()


def is_archive(name: str) -> bool:
    return name.lower().endswith(".zip")


def unpacked(names: Iterable[str]) -> Names:
    """An archive reads as a folder of its name, which the folder that was zipped does not repeat."""
    folders: list[str] = []
    after_archive = False
    for name in names:
        if not (after_archive and class_key(name) == class_key(folders[-1])):
            folders.append(name[:-4] if is_archive(name) else name)
        after_archive = is_archive(name)
    return tuple(folders)


def routes(sources: list[str], layout: str | None) -> dict[str, Route]:
    """By source. Without a layout, a `train` that may be a class or a split is an error."""
    files: dict[Names, list[str]] = defaultdict(list)
    for source in sources:
        folder = source.rpartition("/")[0]
        files[tuple(canonical_path(folder).split("/")) if folder else ()].append(source)
    paths = _with_joined_names_parted(_without_packaging(files))
    tree = _Tree(set(paths.values()), layout)
    found = {folder: tree.route(path, files[folder][0]) for folder, path in paths.items()}
    return {source: route for folder, route in found.items() for source in files[folder]}


def _without_packaging(files: dict[Names, list[str]]) -> dict[Names, Names]:
    """An archive in a class's folder, beside loose files, or around one file of its own name is no further level."""
    archives = {folder: next((i for i, name in enumerate(folder) if is_archive(name)), None) for folder in files}
    members = Counter[Names]()
    for folder, at in archives.items():
        if at is not None:
            members[folder[: at + 1]] += len(files[folder])
    loose = {folder for folder, at in archives.items() if at is None}
    classes = {class_key(name) for folder in loose for name in folder if not split_of(name)}
    paths = {}
    for folder, at in archives.items():
        if at is None:
            paths[folder] = folder
            continue
        above, (name, *inside) = folder[:at], unpacked(folder[at:])
        file = files[folder][0].rpartition("/")[2]
        is_one_part = members[folder[: at + 1]] == 1 and class_key(file).startswith(class_key(name) + ".")
        is_in_class = not all(map(split_of, above))
        if split_of(name):
            paths[folder] = (*above, name, *inside)
        elif is_in_class or above in loose or is_one_part:
            paths[folder] = (*above, *inside) if any(map(split_of, inside)) else above
        elif class_key(name) not in classes and classes & set(map(class_key, inside)):
            paths[folder] = (*above, *inside)
        else:
            paths[folder] = (*above, name, *inside)
    return paths


def _with_joined_names_parted(paths: dict[Names, Names]) -> dict[Names, Names]:
    """`bolt_test` is `bolt/test` beside `bolt_train` or `bolt`. `test_tube` is a class even beside `tube`.

    `test_hard` is `test` where `train` and other splits alone lie beside it.
    """
    folders = {path[: depth + 1] for path in paths.values() for depth in range(len(path))}
    joined = {folder: parts for folder in folders if (parts := part_name(folder[-1]))}
    plain = {(folder[:-1], class_key(folder[-1])) for folder in folders}
    splits = defaultdict(set)
    for folder, (rest, split) in joined.items():
        splits[folder[:-1], class_key(rest)].add(split_of(split))
    beside_train = {folder[:-1] for folder in folders if split_of(folder[-1]) == "train"}
    beside_train -= {folder[:-1] for folder in folders if folder not in joined and not split_of(folder[-1])}
    parted: dict[Names, Names] = {
        folder: (rest, split)
        for folder, (rest, split) in joined.items()
        if len(splits[folder[:-1], class_key(rest)]) > 1
        or (folder[-1].startswith(rest) and split_of(split) != "train" and (folder[:-1], class_key(rest)) in plain)
    }
    parted |= {folder: (split,) for folder, (_, split) in joined.items() if folder[:-1] in beside_train}
    return {
        folder: tuple(part for depth, name in enumerate(path) for part in parted.get(path[: depth + 1], (name,)))
        for folder, path in paths.items()
    }


class _Tree:
    """A name alone does not tell a split: `train` is also a vehicle, and `valid` the opposite of `invalid`."""

    def __init__(self, with_files: set[Names], layout: str | None) -> None:
        self.with_files, self.layout = with_files, layout
        self.children: dict[Names, set[str]] = defaultdict(set)
        for path in with_files:
            for depth, name in enumerate(path):
                self.children[path[:depth]].add(name)
        self.kinds = {parent: self._kinds(names) for parent, names in self.children.items()}
        self.held = {parent for parent, kinds in self.kinds.items() if set(kinds.values()) & set(HELD_OUT)}
        self.with_classes = {parent for parent, kinds in self.kinds.items() if None in kinds.values()}
        self.split_depths = {len(parent) for parent in self.held if "train" in self.kinds[parent].values()}
        self.tests_trains = any(
            len(path) > 1 and path[-1].lower() == "train" and split_of(path[-2]) in HELD_OUT for path in with_files
        )

    @staticmethod
    def _kinds(names: set[str]) -> dict[str, str | None]:
        has_invalid = any(name.lower() == "invalid" for name in names)
        return {name: None if has_invalid and name.lower() == "valid" else split_of(name) for name in names}

    def route(self, path: Names, example: str) -> Route:
        names: list[str] = []
        split, split_folder, above_split = None, "", 0
        for depth, name in enumerate(path):
            kind = self.kinds[path[:depth]][name]
            if kind is None or (kind == "train" and self._is_vehicle(path[: depth + 1])):
                names.append(name)
            elif kind == "train" and split in HELD_OUT:
                raise UsageError(
                    f"{example} lies below both {split_folder}/ and {name}/, so its split is unclear. Rename the one "
                    "that is no split, or name the folder inside it."
                )
            elif split != "test":
                split, split_folder, above_split = kind, name, len(names)
        return Route(tuple(names), split, above_split)

    def _is_vehicle(self, folder: Names) -> bool:
        parent, name = folder[:-1], folder[-1].lower()
        has_files, is_in_split = folder in self.with_files, bool(parent and split_of(parent[-1]))
        if "training" in name:
            return False
        if parent not in self.with_classes:
            return parent not in self.held and is_in_split and has_files and self.tests_trains
        is_named = self.layout == "class/file" and not parent
        if parent not in self.held:
            if is_in_split or is_named or folder not in self.with_classes:
                return len(parent) not in self.split_depths or is_in_split
            return False
        if name != "train" or not has_files or (parent and not self.tests_trains):
            return False
        if self.layout is None and not self.tests_trains:
            other = min(name for name, kind in self.kinds[parent].items() if kind is None)
            raise UsageError(
                f"{folder[-1]}/ may be a split, or a class like {other}/. Give --layout class/file if it is a class. "
                "If it is a split, give the classes with --labels, or --layout split/file for none."
            )
        return is_named or self.tests_trains
