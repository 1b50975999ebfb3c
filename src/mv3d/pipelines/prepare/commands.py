"""scan, render and sample-points."""

import logging
import re
from contextlib import nullcontext
from dataclasses import dataclass

from mv3d.datasets.catalog import Catalog, open_catalog
from mv3d.datasets.columns import Column, Recipe, begin_column
from mv3d.datasets.folder import TEMPORARY, Folder
from mv3d.datasets.scanning import check_dataset_settings, update_catalog
from mv3d.errors import UsageError
from mv3d.pipelines.prepare.building import ShardPlan, Tally, build_here, plan_shard
from mv3d.pipelines.prepare.pool import allowed_cores
from mv3d.pipelines.prepare.recipes import point_recipe, view_recipe
from mv3d.pipelines.prepare.worker import Job
from mv3d.reports.progress import progress
from mv3d.settings import ColumnSettings, RenderSettings, SampleSettings, ScanSettings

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
    meshes, dataset = _folders(settings)
    catalog = update_catalog(meshes, dataset, settings)
    return ScanResult(str(dataset), catalog.layout, catalog.classes, catalog.splits, len(catalog.shards))


def render_views(settings: RenderSettings) -> ColumnResult:
    """Scan, then render the shapes that the column lacks."""
    name = settings.column or f"views-{settings.config}-{settings.size}"
    return _fill_column(settings, name, view_recipe(settings), settings.backend)


def sample_points(settings: SampleSettings) -> ColumnResult:
    """Scan, then sample the shapes that the column lacks."""
    return _fill_column(settings, settings.column or f"points-{settings.points}", point_recipe(settings), None)


def _folders(settings: ScanSettings) -> tuple[Folder, Folder]:
    meshes = Folder.at(settings.mesh_dir)
    return meshes, Folder.at(settings.out or f"{meshes.name}-mv3d")


def _fill_column(settings: ColumnSettings, name: str, recipe: Recipe, backend: str | None) -> ColumnResult:
    meshes, dataset = _folders(settings)
    if settings.shard_slice:
        share = _parse_slice(settings.shard_slice)
    else:
        share = slice(None)
        update_catalog(meshes, dataset, settings)

    with nullcontext() if settings.shard_slice else dataset.lock(re.sub(r"\W", "-", name)):
        catalog = open_catalog(dataset)  # under the lock: the command that we waited for may have added shards
        check_dataset_settings(catalog, settings, dataset)
        splits = ", ".join(f"{count:,} {split}" for split, count in catalog.splits.items())
        log.info("%s: %s, %d classes, %s", meshes.name, catalog.layout, len(catalog.classes), splits)
        column = begin_column(dataset, name, recipe | {"normalisation": catalog.normalisation})
        shards = list(catalog.shards)[share]
        tallies, plans, begun_with = _survey(column, catalog, shards, settings.retry_failed)
        if plans:
            job = Job(meshes, catalog.up, column.recipe, backend, begun_with, settings.mesh_timeout)
            with progress(name, sum(plan.task_count for plan in plans)) as advance:
                if settings.executor == "ray":
                    from mv3d.pipelines.prepare.cluster import build_on_ray

                    tallies += build_on_ray(job, column, plans, advance)
                else:
                    tallies += build_here(job, column, plans, settings.workers or allowed_cores(), advance)
        _sweep(column, set(shards), None if settings.shard_slice else catalog)

    failures = [Refusal(failure.source, failure.cause) for tally in tallies for failure in tally.failures]
    written, skipped = sum(tally.written for tally in tallies), sum(tally.skipped for tally in tallies)
    return ColumnResult(str(dataset), name, written, skipped, len(failures), sorted(failures, key=lambda f: f.source))


def _parse_slice(text: str) -> slice:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise UsageError(f"--shard-slice is {text!r}. Give I/N with I from 0 to N-1, such as 0/8.")
    return slice(int(match[1]), None, int(match[2]))


def _survey(
    column: Column, catalog: Catalog, shards: list[str], retry: bool
) -> tuple[list[Tally], list[ShardPlan], str | None]:
    """The finished shards' tallies, plans for the others, and the backend that the column began with."""
    tallies, plans, begun_with = [], [], None
    for name, receipt in column.receipts(shards):
        shapes = catalog.shards[name]
        if receipt:
            begun_with = begun_with or receipt.backend
            stands = not any(retry or failure.retry for failure in receipt.failures)
            if stands and receipt.agrees_with(shapes, catalog.class_ids, column.fingerprint):
                tallies.append(Tally(0, len(receipt.samples), receipt.failures))
                continue
        class_ids = [catalog.class_ids.get(shape.label) for shape in shapes]
        plans.append(plan_shard(name, shapes, class_ids, receipt, retry))
    return tallies, plans, begun_with


def _sweep(column: Column, ours: set[str], catalog: Catalog | None) -> None:
    """Remove the drafts that killed writers left of our shards, and shards whose shapes were all pruned."""
    for name in column.folder.children():
        shard = name.partition(".")[0]
        if name.endswith(TEMPORARY) and shard in ours:
            column.folder.remove(name)
        elif catalog and re.fullmatch(r"[a-z]+-\d{6}\.(tar|json)", name) and shard not in catalog.shards:
            log.info("Removing %s, whose shapes have left the catalog", column.folder / name)
            column.folder.remove(name)
