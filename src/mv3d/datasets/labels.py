"""Matching a list of labels to a collection's files."""

import logging
import os
from collections.abc import Callable, Mapping

from mv3d.datasets.catalog import canonical_path
from mv3d.datasets.label_files import Row
from mv3d.datasets.layouts import Placement
from mv3d.errors import Mv3dError

_SHOWN = 20

log = logging.getLogger(__name__)


def some(items: list[str], separator: str = ", ") -> str:
    return separator.join(items[:_SHOWN]) + (
        f"{separator}and {len(items) - _SHOWN:,} more" if len(items) > _SHOWN else ""
    )


def _loosely(name: str) -> str:
    """Spreadsheets drop the zeros that a number starts with, and Windows does not mind case."""
    return name.lstrip("0") if name.isdigit() else name.casefold()


def _finder(placements: Mapping[str, Placement], spell: Callable[[str], str]) -> Callable[[str], list[str]]:
    """A name is a file's whole path, or the end of it, with or without the extension; or a longer path to it."""
    whole: dict[str, list[str]] = {}
    ends: dict[str, list[str]] = {}
    for source, placement in placements.items():
        path = canonical_path(source)
        for name in {path, os.path.splitext(path)[0]}:  # noqa: PTH122 (much faster)
            whole.setdefault(spell(name), []).append(source)
            parts = name.split("/")
            for start in range(1, len(parts)):
                ends.setdefault(spell("/".join(parts[start:])), []).append(source)
        if placement.id:
            whole.setdefault(spell(placement.id), []).append(source)

    def find(name: str) -> list[str]:
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        own, *shorter = (spell("/".join(parts[start:])) for start in range(len(parts) or 1))
        return whole.get(own) or ends.get(own) or next((whole[end] for end in shorter if end in whole), [])

    return find


def match_labels(rows: list[Row], placements: Mapping[str, Placement], file: str) -> dict[str, Row]:
    """Each listed source's row. Conflicts stop the scan; rows and files without a partner are reported."""
    finders = [_finder(placements, spell) for spell in (str, _loosely)]
    matched: dict[str, Row] = {}
    unmatched, conflicts = [], []
    for row in rows:
        sources = next((found for find in finders for name in (row.name, row.alias) if (found := find(name))), [])
        if not sources:
            unmatched.append(f"{row.name} (line {row.line})")
        if len({source.rpartition(".")[2].lower() for source in sources}) < len(set(sources)):
            conflicts.append(f"line {row.line}: {row.name} could be {some(sorted(sources), ' or ')}. Give its path.")
            continue
        for source in sources:
            first = matched.setdefault(source, row)
            if (first.label, first.split, first.group) != (row.label, row.split, row.group):
                conflicts.append(f"lines {first.line} and {row.line} disagree about {source}. Keep one.")
    if conflicts:
        raise Mv3dError(f"{file} has conflicts:\n  " + some(conflicts, "\n  "))
    if not matched:
        raise Mv3dError(f"No row of {file} names a file such as {next(iter(placements))}. Give paths or file names.")
    if unmatched:
        log.warning("%d rows of %s match no file: %s.", len(unmatched), file, some(unmatched))
    if unlisted := [source for source in placements if source not in matched]:
        log.warning(
            "%d files have no label in %s, and are left out of training: %s.", len(unlisted), file, some(unlisted)
        )
    return matched
