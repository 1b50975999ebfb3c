"""The class, split and group that the user gave each file, through its folders or a sheet of labels."""

import json
import logging
from dataclasses import dataclass
from typing import NamedTuple

from mv3d.datasets import layouts
from mv3d.datasets.catalog import FORMAT_VERSION, read_versioned
from mv3d.datasets.collections import Collection
from mv3d.datasets.folder import Folder
from mv3d.datasets.label_files import Row, parse_labels
from mv3d.datasets.labels import match_labels
from mv3d.errors import UsageError
from mv3d.settings import CatalogSettings

log = logging.getLogger(__name__)


class Given(NamedTuple):
    label: str | None
    split: str | None
    """None where the user does not say."""
    group: str | None


@dataclass(frozen=True)
class Assignments:
    layout: str
    """What the dataset is to remember."""
    shapes: dict[str, Given]
    """By source, for the files that are shapes."""
    has_sheet: bool
    """Whether the labels come from a sheet, given now or earlier."""
    new_rows: list[Row] | None

    def save(self, dataset: Folder) -> None:
        """Keep a sheet that was given now."""
        if self.new_rows is not None:
            dataset.write("labels.json", json.dumps({"format_version": FORMAT_VERSION, "rows": self.new_rows}).encode())


def assign(collection: Collection, dataset: Folder, layout: str, settings: CatalogSettings) -> Assignments:
    """`layout` is the dataset's. Nothing is written."""
    new_rows = None
    if settings.labels:
        folder, name = Folder.holding(settings.labels)
        if (data := folder.read_if_present(name)) is None:
            raise UsageError(f"There is no file {settings.labels}. Check --labels.")
        new_rows = parse_labels(data, name)
    stored = read_versioned(dataset, "labels.json")
    rows = [Row(*row) for row in stored["rows"]] if new_rows is None and stored else new_rows
    # The list replaces the folders' meaning, so any depth will do.
    placements = layouts.place(
        "flat" if rows is not None and layout == "class/file" else layout, list(collection.shapes)
    )
    if others := [source for source in collection.shapes if source not in placements]:
        log.warning("%d meshes are no part of %s, and are left out, such as %s.", len(others), layout, others[0])
    shapes = {source: Given(label, split, None) for source, (label, split, _) in placements.items()}
    if rows is not None:
        listed = match_labels(rows, placements, str(settings.labels or "the dataset's labels"))
        for source, given in shapes.items():
            row = listed.get(source, Row(0, "", "", "", "", ""))
            shapes[source] = Given(row.label or None, row.split or given.split, row.group or None)
    return Assignments(layout, shapes, rows is not None, new_rows)
