"""scan, render, sample-points and import-images."""

import logging
import re
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import PurePosixPath

from mv3d.datasets.catalog import Catalog, canonical_path, open_catalog, read_catalog
from mv3d.datasets.collections import Collection, Views, mesh_collection, picture_collection
from mv3d.datasets.columns import Recipe, begin_column, view_count
from mv3d.datasets.folder import Folder
from mv3d.datasets.labels import some
from mv3d.datasets.scanning import check_dataset_settings, update_catalog
from mv3d.errors import UsageError
from mv3d.geometry.rigs import rig_name
from mv3d.pipelines.cores import allowed_cores
from mv3d.pipelines.prepare.building import build_here
from mv3d.pipelines.prepare.cluster import build_on_ray
from mv3d.pipelines.prepare.making import Job
from mv3d.pipelines.prepare.recipes import backend_for, point_recipe, rig_recipe, view_recipe
from mv3d.pipelines.prepare.survey import survey, sweep
from mv3d.reports.progress import progress
from mv3d.settings import CatalogSettings, ColumnSettings, ImportSettings, RenderSettings, SampleSettings, ScanSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScanResult:
    dataset: str
    layout: str
    classes: tuple[str, ...]
    splits: dict[str, int]
    shards: int


@dataclass(frozen=True)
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


def scan(settings: ScanSettings) -> ScanResult:
    """Make or update a dataset's catalog."""
    collection = mesh_collection(Folder.at(settings.mesh_dir))
    dataset = _dataset(settings, collection)
    catalog = update_catalog(collection, dataset, settings)
    return ScanResult(str(dataset), catalog.layout, catalog.classes, catalog.splits, len(catalog.shards))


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
    return _fill_column(settings, picture_collection(Folder.at(settings.image_dir), view_count(recipe)), recipe)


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
    if not (joins_meshes or settings.shard_slice):
        update_catalog(collection, dataset, settings)

    with nullcontext() if settings.shard_slice else dataset.lock("column-" + re.sub(r"\W", "-", name)):
        catalog = open_catalog(dataset)  # under the lock: the command that we waited for may have added shards
        check_dataset_settings(catalog, settings, dataset)
        splits = ", ".join(f"{count:,} {split}" for split, count in catalog.splits.items())
        log.info("%s: %s, %d classes, %s", collection.folder.name, catalog.layout, len(catalog.classes), splits)
        pictures = _pictures_by_key(collection, catalog)
        column = begin_column(dataset, name, recipe | ({} if pictures else {"normalisation": catalog.normalisation}))
        shards = list(catalog.shards)[share]
        tallies, plans, begun_with = survey(column, catalog, shards, collection, pictures, settings.retry_failed)
        if plans:
            workers, timeout = settings.workers or allowed_cores(), settings.mesh_timeout
            job = Job(
                collection.folder, catalog.up, catalog.rotate, column.recipe, backend, begun_with, timeout, workers
            )
            with progress(name, sum(plan.task_count for plan in plans)) as advance:
                if settings.executor == "ray":
                    tallies += build_on_ray(job, column, plans, advance)
                else:
                    tallies += build_here(job, column, plans, workers, advance)
        sweep(column, set(shards), None if settings.shard_slice else catalog)

    failures = [Refusal(failure.source, failure.cause) for tally in tallies for failure in tally.failures]
    written, skipped = sum(tally.written for tally in tallies), sum(tally.skipped for tally in tallies)
    return ColumnResult(str(dataset), name, written, skipped, len(failures), sorted(failures, key=lambda f: f.source))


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
