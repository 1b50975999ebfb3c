"""The real sizes of a dataset's shapes, and whether they can be believed."""

import json
import logging
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from mv3d.datasets.catalog import Catalog
from mv3d.datasets.columns import Column
from mv3d.datasets.entries import Entry, read_packed
from mv3d.datasets.shards import unpack
from mv3d.errors import UsageError
from mv3d.reports.wording import some
from mv3d.settings import POINTS

_GAP, _FEW = np.log(8), 0.01
"""An inch is 25.4 mm, and a class's own sizes seldom leave a gap of 8 times."""
_ALIKE, _TINY_MM = 0.005, 0.5

log = logging.getLogger(__name__)


def sizes_mm(columns: Mapping[str, Column], entries: list[Entry]) -> NDArray[np.float64]:
    """(N, 3): the sides of their boxes."""
    column = columns.get(POINTS) or next(iter(columns.values()))  # whose samples are the smaller
    sizes = [json.loads(bytes(unpack(packed)["json"])).get("size_mm") for packed in read_packed(column, entries)]
    if None in sizes:
        raise UsageError(
            f"--use-size needs each shape's size in millimetres, which {column.folder} lacks, as imported images and "
            "datasets of 0.6 do. Make a new dataset from the meshes."
        )
    return np.array(sizes).reshape(-1, 3)


def check_believable(sizes: NDArray[np.float64], entries: list[Entry], catalog: Catalog) -> None:
    longest, labels = np.log(sizes.max(axis=1)), np.array([entry.label for entry in entries])
    if min(np.ptp(longest), np.ptp(np.log(np.linalg.norm(sizes, axis=1)))) < _ALIKE:
        raise UsageError("Every shape has the same size, so the files were scaled to fit. Leave out --use-size.")
    apart = []
    for rows in (np.flatnonzero(labels == label) for label in np.unique(labels)):
        rows = rows[longest[rows].argsort()]
        clusters = np.split(rows, 1 + np.flatnonzero(np.diff(longest[rows]) > _GAP))
        apart += [row for cluster in sorted(clusters, key=len)[:-1] for row in cluster]
    sources = {shape.key: shape.source for shape in catalog.shapes}
    named = some([f"{sources[entries[row].key]} ({sizes[row].max():.3g} mm)" for row in apart])
    problem = f"{len(apart):,} shapes are over 8 times as large or small as the rest of their class: {named}."
    if len(apart) > _FEW * len(entries):
        raise UsageError(f"{problem} The files seem to be in mixed units. Save them in one, or leave out --use-size.")
    if apart:
        log.warning("%s Are they in another unit?", problem)
    if (usual := np.exp(np.median(longest))) < _TINY_MM:
        log.warning("The usual shape is %.2g mm long. If that is wrong, make the dataset with --units.", usual)
