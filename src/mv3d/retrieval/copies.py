"""Which of an index's rows are a query's own part: a copy, rescaled or mirrored."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from mv3d.errors import MeshError
from mv3d.geometry.fingerprint import Fingerprint, are_exact, disagreement
from mv3d.preprocess.identity import Identity, fingerprint_rows
from mv3d.preprocess.shapes import read_surface_mesh
from mv3d.retrieval.index_files import IndexRow
from mv3d.retrieval.moves import unchanged_file

if TYPE_CHECKING:
    from mv3d.geometry.surface import Surface

_COMPARED = 8
"""Of a crowd of copies, the rest are taken on their fingerprints."""
_ORDER = ("itself", "copy", "unconfirmed", "rescaled", "mirrored")

ReadSurface = Callable[[], "tuple[Surface, float] | None"]
"""Gives a surface and the length of its unit, or None if its file is out of reach."""


class Copies:
    def __init__(self, rows: list[IndexRow]) -> None:
        self._rows = rows
        self._fingerprints = fingerprint_rows(Identity("", row.fingerprint) for row in rows)

    def of_row(self, row: int) -> dict[int, str]:
        return self.find(self._fingerprints[row], lambda: _surface(self._rows[row]), row)

    def find(self, fingerprint: Fingerprint, read: ReadSurface, itself: int | None = None) -> dict[int, str]:
        """By row, what it is to the query, in the order of results. Fingerprints propose, and the surfaces decide."""
        gaps, read = disagreement(self._fingerprints, fingerprint), cache(read)
        kinds = {} if itself is None else {itself: "itself"}
        near = np.flatnonzero(gaps <= 1)
        compared: dict[str, str | None] = {} if itself is None else {self._rows[itself].source_sha256: "copy"}
        for row in near[np.argsort(gaps[near], kind="stable")].tolist():
            checksum = self._rows[row].source_sha256
            if checksum not in compared and len(compared) < _COMPARED:
                compared[checksum] = _verdict(read(), self._rows[row])
            kind = compared.get(checksum) or ("unconfirmed" if are_exact(self._fingerprints[row], fingerprint) else "")
            if kind in _ORDER:
                kinds.setdefault(row, kind)
        return dict(sorted(kinds.items(), key=lambda item: _ORDER.index(item[1])))


def _verdict(query: tuple[Surface, float] | None, row: IndexRow) -> str | None:
    from mv3d.geometry.matching import match

    if not (query and (other := _surface(row))):
        return None
    return match(query[0], other[0], other[1] / query[1]).kind


def _surface(row: IndexRow) -> tuple[Surface, float] | None:
    from mv3d.geometry.surface import normalise

    with suppress(MeshError, OSError):
        if unchanged_file(row):
            mesh = read_surface_mesh(row.path)
            return normalise(mesh), mesh.unit_length(row.units)
    return None
