"""The object that `mv3d.open_index` gives."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mv3d.errors import MeshError, UsageError
from mv3d.geometry.fingerprint import fingerprint
from mv3d.geometry.rigs import rig_cameras
from mv3d.preprocess.preprocessor import Job, Preprocessor, Refusal
from mv3d.preprocess.shapes import ShapeLike, read_surface_mesh
from mv3d.preprocess.sizes import Size
from mv3d.preprocess.sources import are_unchanged
from mv3d.render import open_renderer
from mv3d.reports.images import captioned_sheet
from mv3d.reports.wording import millimetres
from mv3d.retrieval.copies import Copies
from mv3d.retrieval.index_files import IndexRow, part_names, read_about, read_current
from mv3d.retrieval.moves import unchanged_file
from mv3d.retrieval.nearest import Gallery
from mv3d.retrieval.ranking import Features, ViewRanking
from mv3d.retrieval.sizes import are_within, size_of, unit_factor, units_at, with_declared_unit
from mv3d.settings import Axis, Location, SearchSettings, Unit
from mv3d.storage.folder import Folder

if TYPE_CHECKING:
    from mv3d.inference.engine import Engine

_DRAWN, _TILE = 59, 224
_CHECKED_FOR_UNITS = 10
"""At least so many of the nearest shapes that the size filter drops."""


@dataclass(frozen=True)
class Match:
    source: str
    distance: float
    extents: list[float]
    """Its box, in the file's units: along the file's axes or, in an any-pose index, along its own."""
    folder: str
    """The --mesh-dir that `source` lies in."""
    size_mm: list[float] | None
    """`extents` in millimetres. None for a 3MF or DAE file that an earlier release indexed, and that is gone since."""
    query: str | None = None
    """The file that was asked about."""


@dataclass(frozen=True)
class OtherUnits:
    """A shape that the size filter dropped, and that is the query in another unit."""

    match: Match
    factor: float
    """Its size over the query's: 25.4, 1,000, or the inverse of one."""


@dataclass(frozen=True)
class SearchResult:
    extents: list[float] | None
    """The query's. None where there are several."""
    results: list[Match]
    picture: str | None = None
    size_mm: list[float] | None = None
    """The query's."""
    other_units: list[OtherUnits] = field(default_factory=list)
    failures: list[Refusal] = field(default_factory=list)
    """Among several queries, those that could not be read."""


Nearest = Callable[[int, NDArray[np.bool_]], list[tuple[int, float]]]
"""Gives so many of the allowed rows, the best first, with their distances."""


class Index:
    """An index in memory. Its model is loaded by the first query that needs it."""

    def __init__(
        self, index: Location, device: str | None = None, up: Axis | None = None, units: Unit | None = None
    ) -> None:
        SearchSettings(index=index, mesh=(), up=up, units=units)
        self._folder, self._device, self._up, self._units = Folder.at(index), device, up, units
        if (about := read_about(self._folder)) is None or not part_names(self._folder):
            raise UsageError(f"{self._folder} holds no index, or an empty one. Make one with mv3d index.")
        self._about, (self._members, stored) = about, read_current(self._folder)
        self._rows = {member.path: row for row, member in enumerate(self._members)}
        if about.has_views:
            self._ranking, self._copies = ViewRanking(stored), Copies(self._members)
        else:
            self._embeddings, self._gallery = stored, Gallery([stored.astype(np.float32, copy=False)])

    def __len__(self) -> int:
        return len(self._members)

    @property
    def paths(self) -> list[str]:
        """Of its shapes' files."""
        return list(self._rows)

    def search(
        self, shape: ShapeLike, top: int = 10, size_within: float | None = None, units: Unit | None = None
    ) -> SearchResult:
        """The nearest shapes. `size_within` is the greatest factor between the diagonals of the boxes."""
        SearchSettings(index="", mesh=(), top=top, size_within=size_within, units=units)
        name = os.fspath(shape) if isinstance(shape, str | os.PathLike) else None
        units = units or self._units or self._units_of(shape)
        nearest, size = self._by_views(shape, name, units) if self._about.has_views else self._by_embedding(shape)
        allowed, other_units = np.ones(len(self), bool), []
        if size_within:
            lengths = size.lengths(units)
            allowed = are_within(self._lengths, lengths, size_within)
            other_units = [
                OtherUnits(self._match(row, distance, name), factor)
                for row, distance in nearest(max(top, _CHECKED_FOR_UNITS), ~allowed)
                if (factor := unit_factor(self._lengths[row], lengths))
            ]
        results = [self._match(row, distance, name) for row, distance in nearest(top, allowed)]
        return SearchResult(size.extents, results, size_mm=size.in_mm(units), other_units=other_units)

    def ranking(self, row: int) -> NDArray[np.intp]:
        """All the rows, as `search` orders them for the file of this one."""
        if self._about.has_views:
            return self._ranked(self._ranking.known.take(np.array([row])), self._copies.of_row(row))[0]
        queries = self._embedded(self._members[row].path)[0] if self._about.any_pose else self._embeddings[[row]]
        return np.argsort(self._gallery.distances(queries.astype(np.float32)), kind="stable")

    def embeddings(self, stored: NDArray[np.floating] | None = None) -> NDArray[np.floating]:
        """One vector for each of its shapes, or for rows that its model has made of others."""
        if not self._about.has_views:
            return self._embeddings if stored is None else stored
        return (self._ranking.known if stored is None else self._ranking.features(stored)).pooled()

    @cached_property
    def _engine(self) -> Engine:
        from mv3d.retrieval.index_model import load_engine, posed

        return posed(load_engine(self._folder, self._about, self._device), self._about, self._up)

    def _by_embedding(self, shape: ShapeLike) -> tuple[Nearest, Size]:
        embeddings, size = self._embedded(shape)
        return partial(self._gallery.nearest, embeddings), size

    def _embedded(self, shape: ShapeLike) -> tuple[NDArray[np.float32], Size]:
        """(P, E), for each pose that the shape is tried in; and its size."""
        engine = self._engine
        if engine.alignment:
            mesh = read_surface_mesh(shape, engine.job.is_painted)
            poses = list(engine.preprocessor.poses(mesh))
            made, size = list(map(engine.preprocessor.make, poses)), Size.of(poses[0], mesh.millimetres)
        else:
            arrays, size = engine.preprocess(shape)
            made = [arrays]
        return np.concatenate([engine.outputs(engine.extract([arrays]))[self._about.output] for arrays in made]), size

    def _by_views(self, shape: ShapeLike, name: str | None, units: Unit | None) -> tuple[Nearest, Size]:
        """A copy in the index stands for the query, which then needs no network and may lie anyhow."""
        itself = self._rows.get(str(Folder.at(name))) if name else None
        if itself is not None and _is_unchanged(self._members[itself]):
            copies, size = self._copies.of_row(itself), size_of(self._members[itself])
        else:
            surface = self._posing(self._up).surface(mesh := read_surface_mesh(shape))
            copies = self._copies.find(fingerprint(surface.distinct), lambda: (surface, mesh.unit_length(units)))
            size = Size.of(surface, mesh.millimetres)
        if same := [row for row, kind in copies.items() if kind != "mirrored"]:
            features = self._ranking.known.take(np.array(same[:1]))
        else:
            from mv3d.retrieval.queries import query_features

            features = query_features(self._engine, self._about, self._ranking, mesh, bool(self._up))
        order, distances = self._ranked(features, copies)
        return lambda count, allowed: [(int(row), float(distances[row])) for row in order[allowed[order]][:count]], size

    def _ranked(self, query: Features, copies: dict[int, str]) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        distances, first = self._ranking.distances(query, list(copies)), list(copies)
        distances[first] = np.arange(-len(first), 0)
        return np.argsort(distances, kind="stable"), distances.clip(0)

    def _posing(self, up: Axis | None) -> Preprocessor:
        return Preprocessor(Job(configs={}, up=up or self._about.up, alignment=self._about.alignment))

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

    def _match(self, row: int, distance: float, query: str | None) -> Match:
        member = self._member(row)
        return Match(member.source, distance, member.extents, member.folder, size_of(member).in_mm(member.units), query)

    @cached_property
    def _runs_up_axis(self) -> Axis | None:
        return None if self._about.has_views or self._about.up else replace(self._engine, up=None).job.up

    def picture(self, shape: ShapeLike, result: SearchResult) -> Image.Image:
        """The query and its results, drawn from their files."""
        renderer = open_renderer("cpu", rig_cameras("ring-8-25", _TILE))

        def tile(drawn: ShapeLike, up: Axis | None = None) -> Image.Image | None:
            try:
                surface = self._posing(up or self._runs_up_axis).surface(read_surface_mesh(drawn))
            except MeshError:
                return None
            return Image.fromarray(renderer.render(surface.triangles, None)[1])

        tiles = [(tile(shape, self._up), ["the query", millimetres(result.size_mm)])]
        for rank, match in enumerate(result.results[:_DRAWN], 1):
            lines = [
                f"{rank}. {match.source.rpartition('/')[2]}",
                millimetres(match.size_mm),
                f"distance {match.distance:.3g}",
            ]
            tiles.append((tile(f"{match.folder}/{match.source}"), lines))
        return captioned_sheet(tiles, _TILE)


def _is_unchanged(row: IndexRow) -> bool:
    stamps = {name: stamp for name in row.side_files or {} if (stamp := Folder(row.folder).stamp(name))}
    return bool(unchanged_file(row)) and are_unchanged(row.side_files or {}, stamps)


def open_index(index: Location, device: str | None = None, up: Axis | None = None, units: Unit | None = None) -> Index:
    """Open an index for many searches. It needs neither the run nor the internet. `up` and `units` are the queries'."""
    return Index(index, device, up, units)
