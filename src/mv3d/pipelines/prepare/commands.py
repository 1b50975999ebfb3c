"""scan, render, sample-points and import-images."""

import logging
import re
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import PurePosixPath

from mv3d.datasets.catalog import Catalog, canonical_path, open_catalog, read_catalog
from mv3d.datasets.collections import Collection, Views, mesh_collection, picture_collection
from mv3d.datasets.columns import Column, Recipe, begin_column, view_count
from mv3d.datasets.folder import Folder
from mv3d.datasets.following import check_same_files
from mv3d.datasets.image_names import check_camera_order
from mv3d.datasets.labels import some
from mv3d.datasets.scanning import check_dataset_settings, update_catalog
from mv3d.errors import UsageError
from mv3d.geometry.rigs import rig_name
from mv3d.pipelines.prepare.execution import Executor
from mv3d.pipelines.prepare.recipes import backend_for, point_recipe, rig_recipe, view_recipe
from mv3d.pipelines.prepare.survey import Tally, survey, sweep
from mv3d.settings import (
    CatalogSettings,
    ColumnSettings,
    ImportSettings,
    RenderSettings,
    SampleSettings,
    ScanSettings,
    WorkerSettings,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScanResult:
    dataset: str
    layout: str
    classes: tuple[str, ...]
    splits: dict[str, int]
    shards: int
    passed_over: dict[str, int]
    """By kind, what the folder holds beside its shapes."""


@dataclass(frozen=True, order=True)
class Refusal:
    source: str
    cause: str


@dataclass(frozen=True)
class ColumnResult:
    dataset: str
    column: str
    written: int
    skipped: int
    """Shapes whose samples were there already."""
    failed: int
    failures: list[Refusal]
    warnings: list[Refusal]
    """About shapes that were made: lost textures, stray fragments, nearly empty views."""
    passed_over: dict[str, int]


def scan(settings: ScanSettings) -> ScanResult:
    """Make or update a dataset's catalog."""
    collection = mesh_collection(Folder.at(settings.mesh_dir))
    dataset = _dataset(settings, collection)
    with closing(Executor(collection, WorkerSettings())) as executor:
        catalog = update_catalog(collection, dataset, settings, executor.identify)
    return ScanResult(
        str(dataset), catalog.layout, catalog.classes, catalog.splits, len(catalog.shards), collection.passed_over
    )


def render_views(settings: RenderSettings) -> ColumnResult:
    """Scan, then render the shapes that the column lacks."""
    recipe, backend = view_recipe(settings), backend_for(settings.shading, settings.backend)
    return _fill_column(settings, mesh_collection(Folder.at(settings.mesh_dir)), recipe, backend)


def sample_points(settings: SampleSettings) -> ColumnResult:
    """Scan, then sample the shapes that the column lacks."""
    return _fill_column(settings, mesh_collection(Folder.at(settings.mesh_dir)), point_recipe(settings))


def import_images(settings: ImportSettings) -> ColumnResult:
    """Make a column of views from pictures: of a dataset of meshes, by name, or else as a dataset of their own."""
    recipe = rig_recipe(settings, "imported")
    collection = picture_collection(Folder.at(settings.image_dir), view_count(recipe))
    check_camera_order(collection.pictures.values(), settings.config)
    return _fill_column(settings, collection, recipe)


def _dataset(settings: CatalogSettings, collection: Collection) -> Folder:
    return Folder.at(settings.out or f"{collection.folder.name}-mv3d")


def _fill_column(
    settings: ColumnSettings, collection: Collection, recipe: Recipe, backend: str | None = None
) -> ColumnResult:
    dataset, share = _dataset(settings, collection), _parse_slice(settings.shard_slice or "0/1")
    is_views = recipe["kind"] == "views"
    name = settings.column or (
        f"views-{rig_name(recipe['rig'])}-{recipe['size']}" if is_views else f"points-{recipe['points']}"
    )
    joins_meshes = collection.pictures and (old := read_catalog(dataset)) and old.content == "meshes"
    if (joins_meshes or settings.shard_slice) and (settings.labels or settings.prune):
        raise UsageError("This command leaves the catalog as it is. Give --labels and --prune to mv3d scan.")
    with ExitStack() as stack:
        executor = stack.enter_context(closing(Executor(collection, settings, recipe, backend, dataset / name)))
        if not (joins_meshes or settings.shard_slice):
            update_catalog(collection, dataset, settings, executor.identify)
        if not settings.shard_slice:
            stack.enter_context(dataset.lock("column-" + re.sub(r"\W", "-", name)))
        catalog = open_catalog(dataset)  # under the lock: the command that we waited for may have added shards
        check_dataset_settings(catalog, settings, dataset)
        if settings.shard_slice and not joins_meshes:
            check_same_files(catalog, dataset, collection)
        splits = ", ".join(f"{count:,} {split}" for split, count in catalog.splits.items())
        log.info("%s: %s, %d classes, %s", collection.folder.name, catalog.layout, len(catalog.classes), splits)
        pictures = _pictures_by_key(collection, catalog)
        column = begin_column(dataset, name, recipe | ({} if pictures else {"normalisation": catalog.normalisation}))
        shards = list(catalog.shards)[share]
        tallies, plans = survey(column, catalog, shards, collection, pictures, settings.retry_failed)
        tallies += executor.build(catalog, column, plans) if plans else []
        sweep(column, set(shards), None if settings.shard_slice else catalog)
    return _result(column, tallies, collection)


def _result(column: Column, tallies: list[Tally], collection: Collection) -> ColumnResult:
    samples = [sample for tally in tallies for sample in tally.receipt.samples]
    failures = sorted(Refusal(failure.source, failure.cause) for tally in tallies for failure in tally.receipt.failures)
    warnings = sorted(Refusal(str(sample.source), clause) for sample in samples for clause in sample.warnings)
    if warnings:
        log.warning("%s", some([f"{own.source}: {own.cause}." for own in warnings], "\n"))
    written = sum(tally.written for tally in tallies)
    counts = written, len(samples) - written, len(failures)
    return ColumnResult(str(column.dataset), column.name, *counts, failures, warnings, collection.passed_over)


def _parse_slice(text: str) -> slice:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise UsageError(f"--shard-slice is {text!r}. Give I/N with I from 0 to N-1, such as 0/8.")
    return slice(int(match[1]), None, int(match[2]))


def _pictures_by_key(collection: Collection, catalog: Catalog) -> dict[str, Views]:
    """A mesh takes the pictures that have its path or, where only one mesh and one set have it, its stem."""
    if not collection.pictures or catalog.content == "pictures":
        return {s.key: collection.pictures[s.source] for s in catalog.shapes if s.source in collection.pictures}
    paths = {shape.key: PurePosixPath(canonical_path(shape.source)).with_suffix("") for shape in catalog.shapes}
    sets = {PurePosixPath(canonical_path(source)): source for source in collection.pictures}
    meshes_called, sets_called = Counter(p.name for p in set(paths.values())), Counter(p.name for p in sets)
    by_stem = {p.name: source for p, source in sets.items() if meshes_called[p.name] == sets_called[p.name] == 1}
    matched = {key: source for key, path in paths.items() if (source := sets.get(path) or by_stem.get(path.name))}
    if not matched:
        raise UsageError(
            f"No pictures in {collection.folder} have the name of a mesh of the dataset. Choose another --out."
        )
    if others := sorted(collection.pictures.keys() - set(matched.values())):
        log.warning(
            "%d sets of pictures match no mesh of the dataset, and are left out: %s.", len(others), some(others)
        )
    return {key: collection.pictures[source] for key, source in matched.items()}
