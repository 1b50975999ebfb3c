"""What brings an index up to date with a folder. Nothing is written here."""

import os
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from typing import NamedTuple

from mv3d.datasets.collections import Collection
from mv3d.preprocess.preprocessor import ShapeFile
from mv3d.preprocess.sources import are_unchanged
from mv3d.retrieval.index_files import IndexRow, Place, Rows, lies_in
from mv3d.retrieval.moves import follow_moves, is_present, missing_folders, moved_folders, relocated
from mv3d.retrieval.sizes import units_at, with_declared_unit
from mv3d.settings import Unit
from mv3d.storage.folder import Folder
from mv3d.storage.listing import Stamp


class Pending(NamedTuple):
    """A file to embed."""

    source: str
    """Below the folder that is being indexed. The task goes through the folder of the file's row."""
    task: ShapeFile
    units: Unit | None


@dataclass
class IndexPlan:
    files: int
    """In the folder, each counted once however many links lead to it."""
    units: dict[str, Unit]
    """By folder."""
    gone: dict[Place, str]
    """The folder's rows whose files are gone, with their paths below it."""
    total: int
    """The folder's rows, with those."""
    missing: dict[str, int]
    """Other folders that cannot be found, with the number of their rows."""
    edits: dict[Place, IndexRow | None] = field(default_factory=dict)
    """None removes a second row of one file."""
    pending: list[Pending] = field(default_factory=list)


class _Sorted(NamedTuple):
    by_source: dict[str, list[Place]]
    gone: dict[Place, str]
    elsewhere: Rows


def plan_index(rows: Rows, collection: Collection, remembered: dict[str, Unit], given: Unit | None) -> IndexPlan:
    here, real = collection.folder, _real_paths()
    sources = _by_real_path(collection, real)
    held = _sort_rows(rows, collection, sources, real)
    current = {
        place: source
        for source, places in held.by_source.items()
        for place in places
        if rows[place].stamp == collection.shapes[source]
    }
    of_folder = chain(held.gone, *held.by_source.values())
    displaced = {place: rows[place] for place in of_folder if place not in current}
    arrived = sorted(set(sources.values()) - set(current.values()))
    moved = follow_moves(collection, arrived, displaced, held.elsewhere) if arrived else {}
    went = moved_folders(list(remembered), rows, moved)
    units = {went.get(folder, folder): unit for folder, unit in remembered.items()}
    units |= {str(here): given} if given else {}

    now = rows | moved
    held = _sort_rows(now, collection, sources, real) if moved else held
    missing = {folder: len(lost) for folder, lost in missing_folders(held.elsewhere).items()}
    plan = IndexPlan(len(sources), units, held.gone, len(held.gone) + len(held.by_source), missing, dict(moved))
    for path, source in sources.items():
        stamp, stated = collection.shapes[source], units_at(path, units) or units_at(f"{here}/{source}", units)
        if source not in held.by_source:
            plan.pending.append(Pending(source, ShapeFile(here, source, stamp), stated))
            continue
        place, *doubles = sorted(held.by_source[source], key=lambda place: now[place].stamp != stamp)
        plan.edits |= dict.fromkeys(doubles)
        member = now[place]._replace(units=stated) if given else now[place]
        is_in_outer_folder = member.path == path and len(member.folder) <= len(str(here))
        if path == f"{here}/{source}" and not is_in_outer_folder:
            member = relocated(member, here, source)
        if _is_current(member, stamp, collection):
            member = with_declared_unit(member)
        else:
            plan.pending.append(Pending(source, ShapeFile(Folder(member.folder), member.source, stamp), member.units))
        if member != rows[place]:
            plan.edits[place] = member
    return plan


def _real_paths() -> Callable[[str], str]:
    """Gives a file's path through no link, and resolves each folder only once."""
    real_folder = cache(os.path.realpath)

    def real(path: str) -> str:
        if not Folder(path).is_local:
            return path
        if os.path.islink(path):  # noqa: PTH114 (never raises)
            return os.path.realpath(path)
        return posixpath.join(real_folder(posixpath.dirname(path)), posixpath.basename(path))

    return real


def _by_real_path(collection: Collection, real: Callable[[str], str]) -> dict[str, str]:
    """One source for each file: the one that leads through no link, if there is one."""
    sources: dict[str, str] = {}
    for source in collection.shapes:
        path = real(given := f"{collection.folder}/{source}")
        if path == given or path not in sources:
            sources[path] = source
    return sources


def _sort_rows(rows: Rows, collection: Collection, sources: dict[str, str], real: Callable[[str], str]) -> _Sorted:
    here, held = str(collection.folder), _Sorted({}, {}, {})

    @cache
    def is_readable(folder: str) -> bool:
        return not lies_in(folder, here) or (is_readable(posixpath.dirname(folder)) and not Folder(folder).obstacle())

    for place, member in rows.items():
        path = real(member.path)
        inside = next((name for name in (member.path, path) if lies_in(name, here)), None)
        if path in sources:
            held.by_source.setdefault(sources[path], []).append(place)
        elif inside and not is_readable(posixpath.dirname(inside)):
            continue
        elif inside and (member.folder == here or not is_present(member)):  # a hidden folder may have been indexed
            held.gone[place] = inside[len(here) + 1 :]
        else:
            held.elsewhere[place] = member
    return held


def _is_current(member: IndexRow, stamp: Stamp, collection: Collection) -> bool:
    side_files, files = member.side_files or {}, collection.files
    if member.folder != str(collection.folder):
        files = {name: found for name in side_files if (found := Folder(member.folder).stamp(name))}
    return member.stamp == stamp and are_unchanged(side_files, files)
