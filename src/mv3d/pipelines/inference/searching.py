"""search, and the object that `mv3d.open_index` gives."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mv3d.datasets.folder import Folder
from mv3d.datasets.ownership import claim_file, png_of, signed_png
from mv3d.errors import MeshError, Mv3dError, UsageError
from mv3d.geometry.rigs import rig_cameras
from mv3d.metrics.nearest import Gallery
from mv3d.pipelines.inference.engine import Engine
from mv3d.pipelines.inference.index_files import MODEL, part_names, read_about, read_part
from mv3d.pipelines.inference.shapes import ShapeLike, read_surface_mesh
from mv3d.pipelines.prepare.recipes import is_painted
from mv3d.render import open_renderer
from mv3d.reports.pictures import captioned_sheet
from mv3d.reports.wording import size_text
from mv3d.settings import Axis, Location, SearchSettings

_PICTURED, _TILE = 59, 224


@dataclass(frozen=True)
class Match:
    source: str
    distance: float
    extents: list[float]
    """Its box, in the file's units: along the file's axes or, in an any-pose index, along its principal axes."""
    folder: str
    """The --mesh-dir that `source` lies in."""


@dataclass(frozen=True)
class SearchResult:
    extents: list[float]
    """The query's."""
    results: list[Match]
    picture: str | None = None


class Index:
    """An index in memory, with the model that made it."""

    def __init__(self, index: Location, device: str | None = None, up: Axis | None = None) -> None:
        folder = Folder.at(index)
        if (about := read_about(folder)) is None or not (names := part_names(folder)):
            raise UsageError(f"{folder} holds no index, or an empty one. Make one with mv3d index.")
        self._about, engine = about, Engine.load(folder / MODEL, device, up or about.up)
        if engine.digest() != about.weights:
            raise Mv3dError(f"{folder / MODEL} is not the model that made this index. Copy the index again.")
        self._engine = replace(engine, is_aligned=about.any_pose)
        parts = [read_part(folder, name) for name in names]
        self._members = [member for part in parts for member in part.members]
        self._gallery = Gallery([part.embeddings for part in parts])
        self._diagonals = np.linalg.norm([member.extents for member in self._members], axis=1)
        self._counts = np.zeros(len(self._members), bool)
        self._counts[list({member[:2]: row for row, member in enumerate(self._members)}.values())] = True

    def __len__(self) -> int:
        return int(self._counts.sum())

    def search(self, shape: ShapeLike, top: int = 10, size_within: float | None = None) -> SearchResult:
        """The nearest shapes, exactly. `size_within` is the greatest factor between the diagonals of the boxes."""
        SearchSettings(index="", mesh="", top=top, size_within=size_within)
        embeddings, extents = self.embed(shape)
        allowed = self._counts
        if size_within:
            allowed = allowed & (
                np.abs(np.log(self._diagonals / np.linalg.norm(extents))) <= math.log(size_within) + 1e-6
            )
        found = ((self._members[row], distance) for row, distance in self._gallery.nearest(embeddings, top, allowed))
        return SearchResult(extents.tolist(), [Match(m.source, distance, m.extents, m.folder) for m, distance in found])

    def embed(self, shape: ShapeLike) -> tuple[NDArray[np.float32], NDArray]:
        """(P, E), for each pose that the shape is tried in; and its extents."""
        engine = self._engine
        if engine.is_aligned:
            surfaces = engine.preparer.poses(read_surface_mesh(shape, is_painted(engine.preparer.job.recipe)))
            made = [(engine.preparer.make(surface), surface.extents) for surface in surfaces]
        else:
            made = [engine.prepare(shape)]
        outputs = (engine.outputs(engine.extract([members])) for members, _ in made)
        return np.concatenate([own[self._about.output] for own in outputs]), made[0][1]

    def picture(self, shape: ShapeLike, result: SearchResult) -> Image.Image:
        """The query and its results, drawn from their files."""
        renderer = open_renderer("cpu", rig_cameras("ring-8-25", _TILE))
        indexed = replace(self._engine, up=self._about.up)

        def tile(own: ShapeLike, engine: Engine) -> Image.Image | None:
            try:
                surface = engine.preparer.surface(read_surface_mesh(own))
            except MeshError:
                return None
            return Image.fromarray(renderer.render(surface.triangles, None)[1])

        tiles = [(tile(shape, self._engine), ["the query", size_text(result.extents)])]
        for rank, match in enumerate(result.results[:_PICTURED], 1):
            lines = [
                f"{rank}. {match.source.rpartition('/')[2]}",
                size_text(match.extents),
                f"distance {match.distance:.3g}",
            ]
            tiles.append((tile(f"{match.folder}/{match.source}", indexed), lines))
        return captioned_sheet(tiles, _TILE)


def open_index(index: Location, device: str | None = None, up: Axis | None = None) -> Index:
    """Open an index for many searches. It needs neither the run nor the network."""
    return Index(index, device, up)


def search(settings: SearchSettings) -> SearchResult:
    """Find the shapes that are most like one mesh."""
    if settings.picture and not str(settings.picture).lower().endswith(".png"):
        raise UsageError(f"--picture is {settings.picture}. Give a name that ends in .png.")
    file = claim_file(settings.picture, png_of("search"), "--picture") if settings.picture else None
    index = Index(settings.index, settings.device, settings.up)
    result = index.search(settings.mesh, settings.top, settings.size_within)
    if not file:
        return result
    folder, name = file
    folder.write(name, signed_png(index.picture(settings.mesh, result), "search"))
    return replace(result, picture=str(folder / name))
