"""Reading a list of labels: SHREC'17's, or a CSV file as a spreadsheet saves it."""

import csv
import io
import logging
import re
from typing import NamedTuple

from mv3d.datasets.catalog import canonical_path
from mv3d.datasets.layouts import SPLITS
from mv3d.errors import Mv3dError

_HEADINGS = {
    "name": ("path", "filepath", "file", "filename", "source", "mesh", "stem", "uid", "name", "model", "part", "id"),
    "label": ("label", "class", "category", "synsetid"),
    "split": ("split", "set", "subset", "partition"),
    "group": ("group", "groupid", "groupname"),
    "alias": ("modelid",),
    "sub_label": ("subsynsetid",),
}
"""For each field, the headings that name it, the preferred one first."""

log = logging.getLogger(__name__)


class Row(NamedTuple):
    line: int
    name: str
    label: str
    split: str
    group: str
    alias: str
    """SHREC'17's list also gives each model's name in ShapeNet."""
    sub_label: str = ""
    """And its finer class."""


def parse_labels(data: bytes, file: str) -> list[Row]:
    try:
        text = data.decode("utf-8-sig")
        tables = [_table(text, delimiter) for delimiter in ",;\t|"]
    except (UnicodeDecodeError, csv.Error) as error:
        raise Mv3dError(f"{file} is not CSV in UTF-8 ({error}). In a spreadsheet, save it as 'CSV UTF-8'.") from error
    for table in tables:
        for position, (_, cells) in enumerate(table[:50]):
            headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            found = {field: [headings.index(h) for h in names if h in headings] for field, names in _HEADINGS.items()}
            if found["name"] and found["label"]:
                columns = {field: places[0] for field, places in found.items() if places}
                used = ", ".join(f"{field} from {cells[place]!r}" for field, place in columns.items())
                log.info("%s: taking %s", file, used)
                body = [row for row in table[position + 1 :] if row[1] != cells]
                return _rows(body, columns, len(cells), file, synsets="synsetid" in headings)
    for table in tables:
        if table and all(len(cells) == 2 for _, cells in table):
            return _rows(table, {"name": 0, "label": 1}, 2, file, synsets=False)
    raise Mv3dError(f"{file} needs a row of headings, with `file` and `label`, and perhaps `split` and `group`.")


def _table(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, with their line numbers."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=delimiter != "\t")
    rows = [(reader.line_num, [canonical_path(cell).replace("\0", "").strip() for cell in cells]) for cells in reader]
    return [(line, cells) for line, cells in rows if any(cells)]


def _rows(
    table: list[tuple[int, list[str]]], columns: dict[str, int], width: int, file: str, synsets: bool
) -> list[Row]:
    rows: list[Row] = []
    spellings: dict[str, Row] = {}
    for line, cells in table:
        if any(cells[width:]):
            raise Mv3dError(f"{file}, line {line}: it has more cells than there are headings. Put quotes around names.")
        row = Row(line, *(dict(enumerate(cells)).get(columns.get(field, -1), "") for field in _HEADINGS))
        if not row.label:
            continue
        if "\n" in row.name + row.label + row.group:
            raise Mv3dError(f"{file}, line {line}: a cell runs over several lines. Close its quotes.")
        if row.split and row.split.lower() not in SPLITS:
            raise Mv3dError(f"{file}, line {line}: the split is {row.split!r}. Write train, val or test, or nothing.")
        # A spreadsheet drops the zeros that a synset's number starts with.
        label = row.label.zfill(8) if synsets else " ".join(row.label.split())
        row = row._replace(label=label, split=SPLITS.get(row.split.lower(), ""))
        first = spellings.setdefault(label.casefold(), row)
        if first.label != label:
            raise Mv3dError(
                f"{file}: line {first.line} has {first.label!r} and line {line} has {label!r}. Spell it one way."
            )
        rows.append(row)
    return rows
