"""The object that `mv3d.open_index` gives."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mv3d.errors import MeshError, UsageError
from mv3d.geometry.rigs import rig_cameras
from mv3d.inference.engine import Engine
from mv3d.preprocess.shapes import ShapeLike, read_surface_mesh
from mv3d.preprocess.sizes import Size
from mv3d.render import open_renderer
from mv3d.reports.images import captioned_sheet
from mv3d.reports.wording import millimetres
from mv3d.retrieval.index_files import IndexRow, part_names, read_about, read_part
from mv3d.retrieval.indexing import load_engine
from mv3d.retrieval.nearest import Gallery
from mv3d.retrieval.sizes import are_within, size_of, unit_factor, units_at, with_declared_unit
from mv3d.settings import Axis, Location, SearchSettings, Unit
from mv3d.storage.folder import Folder

_DRAWN, _TILE = 59, 224
_CHECKED_FOR_UNITS = 10
"""At least so many of the nearest shapes that the size filter drops."""


@dataclass(frozen=True)
class Match:
    source: str
    distance: float
    extents: list[float]
    """Its box, in the file's units: along the file's axes or, in an any-pose index, along its principal axes."""
    folder: str
    """The --mesh-dir that `source` lies in."""
    size_mm: list[float] | None
    """`extents` in millimetres. None for a 3MF or DAE file that an earlier release indexed, and that is gone since."""


@dataclass(frozen=True)
class OtherUnits:
    """A shape that the size filter dropped, and that is the query in another unit."""

    match: Match
    factor: float
    """Its size over the query's: 25.4, 1,000, or the inverse of one."""


@dataclass(frozen=True)
class SearchResult:
    extents: list[float]
    """The query's."""
    results: list[Match]
    picture: str | None = None
    size_mm: list[float] | None = None
    """The query's."""
    other_units: list[OtherUnits] = field(default_factory=list)


class Index:
    """An index in memory, with the model that made it."""

    def __init__(
        self, index: Location, device: str | None = None, up: Axis | None = None, units: Unit | None = None
    ) -> None:
        SearchSettings(index=index, mesh="", units=units)
        folder, self._units = Folder.at(index), units
        if (about := read_about(folder)) is None or not (names := part_names(folder)):
            raise UsageError(f"{folder} holds no index, or an empty one. Make one with mv3d index.")
        self._about, self._engine = about, load_engine(folder, about, device, up)
        parts = [read_part(folder, name) for name in names]
        self._members = [member for part in parts for member in part.members]
        self._gallery = Gallery([part.embeddings for part in parts])
        self._counts = np.zeros(len(self._members), bool)
        self._rows = {member.path: row for row, member in enumerate(self._members)}
        self._counts[list(self._rows.values())] = True

    def __len__(self) -> int:
        return int(self._counts.sum())

    def search(
        self, shape: ShapeLike, top: int = 10, size_within: float | None = None, units: Unit | None = None
    ) -> SearchResult:
        """The nearest shapes, exactly. `size_within` is the greatest factor between the diagonals of the boxes."""
        SearchSettings(index="", mesh="", top=top, size_within=size_within, units=units)
        (embeddings, size), units = self.embed(shape), units or self._units or self._units_of(shape)
        allowed, other_units = self._counts, []
        if size_within:
            lengths = size.lengths(units)
            allowed = allowed & are_within(self._lengths, lengths, size_within)
            dropped = self._gallery.nearest(embeddings, max(top, _CHECKED_FOR_UNITS), self._counts & ~allowed)
            other_units = [
                OtherUnits(self._match(row, distance), factor)
                for row, distance in dropped
                if (factor := unit_factor(self._lengths[row], lengths))
            ]
        results = [self._match(*found) for found in self._gallery.nearest(embeddings, top, allowed)]
        return SearchResult(size.extents, results, size_mm=size.in_mm(units), other_units=other_units)

    def embed(self, shape: ShapeLike) -> tuple[NDArray[np.float32], Size]:
        """(P, E), for each pose that the shape is tried in; and its size."""
        engine = self._engine
        if engine.is_aligned:
            mesh = read_surface_mesh(shape, engine.job.is_painted)
            poses = list(engine.preprocessor.poses(mesh))
            made, size = list(map(engine.preprocessor.make, poses)), Size.of(poses[0], mesh.millimetres)
        else:
            arrays, size = engine.preprocess(shape)
            made = [arrays]
        outputs = (engine.outputs(engine.extract([arrays])) for arrays in made)
        return np.concatenate([own[self._about.output] for own in outputs]), size

    def _units_of(self, shape: ShapeLike) -> Unit | None:
        """Those of the indexed file or folder that it is or lies in, or else those that the whole index has."""
        if isinstance(shape, str | os.PathLike) and self._stated_units != {None}:
            path = str(Folder.at(os.fspath(shape)))
            indexed = self._rows.get(path)
            if units := units_at(path, self._about.units) if indexed is None else self._members[indexed].units:
                return units
        return next(iter(self._stated_units)) if len(self._stated_units) == 1 else None

    @cached_property
    def _stated_units(self) -> set[Unit | None]:
        return {member.units for member in self._members if not member.declared_mm}

    def _member(self, row: int) -> IndexRow:
        self._members[row] = with_declared_unit(self._members[row])
        return self._members[row]

    @cached_property
    def _lengths(self) -> NDArray[np.float64]:
        members = map(self._member, range(len(self._members)))
        return np.array([size_of(member).lengths(member.units) for member in members])

    def _match(self, row: int, distance: float) -> Match:
        member = self._member(row)
        return Match(member.source, distance, member.extents, member.folder, size_of(member).in_mm(member.units))

    def picture(self, shape: ShapeLike, result: SearchResult) -> Image.Image:
        """The query and its results, drawn from their files."""
        renderer = open_renderer("cpu", rig_cameras("ring-8-25", _TILE))
        indexed = replace(self._engine, up=self._about.up)

        def tile(own: ShapeLike, engine: Engine) -> Image.Image | None:
            try:
                surface = engine.preprocessor.surface(read_surface_mesh(own))
            except MeshError:
                return None
            return Image.fromarray(renderer.render(surface.triangles, None)[1])

        tiles = [(tile(shape, self._engine), ["the query", millimetres(result.size_mm)])]
        for rank, match in enumerate(result.results[:_DRAWN], 1):
            lines = [
                f"{rank}. {match.source.rpartition('/')[2]}",
                millimetres(match.size_mm),
                f"distance {match.distance:.3g}",
            ]
            tiles.append((tile(f"{match.folder}/{match.source}", indexed), lines))
        return captioned_sheet(tiles, _TILE)


def open_index(index: Location, device: str | None = None, up: Axis | None = None, units: Unit | None = None) -> Index:
    """Open an index for many searches. It needs neither the run nor the internet. `up` and `units` are the queries'."""
    return Index(index, device, up, units)
