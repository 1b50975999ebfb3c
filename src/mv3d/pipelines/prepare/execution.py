"""Where one command's files are read: by workers on this machine, which both its passes share, or on Ray."""

from collections.abc import Mapping
from dataclasses import replace

from mv3d.datasets.catalog import Catalog
from mv3d.datasets.collections import Collection
from mv3d.datasets.columns import Column, Recipe
from mv3d.datasets.folder import Folder
from mv3d.datasets.identities import Identity
from mv3d.datasets.receipts import read_receipts
from mv3d.pipelines.cores import allowed_cores
from mv3d.pipelines.prepare.building import build_here
from mv3d.pipelines.prepare.cluster import build_on_ray, identify_on_ray
from mv3d.pipelines.prepare.making import Job, file_task
from mv3d.pipelines.prepare.pool import Pool
from mv3d.pipelines.prepare.spool import Spool
from mv3d.pipelines.prepare.survey import ShardPlan, Tally
from mv3d.reports.progress import progress
from mv3d.settings import WorkerSettings


class Executor:
    """Without a recipe and its column's folder, it only identifies files."""

    def __init__(
        self,
        collection: Collection,
        settings: WorkerSettings,
        recipe: Recipe | None = None,
        backend: str | None = None,
        column: Folder | None = None,
    ) -> None:
        self._collection, self._column, self._on_ray = collection, column, getattr(settings, "executor", "") == "ray"
        workers, timeout = settings.workers or allowed_cores(), settings.mesh_timeout
        self._job = Job(collection.folder, None, "none", recipe or {}, backend, None, timeout, workers)
        self._pool: Pool | None = None

    def identify(self, catalog: Catalog, expected: Mapping[str, Identity | None]) -> dict[str, Identity]:
        folder, stamps, pictures = self._collection.folder, self._collection.shapes, self._collection.pictures
        tasks = [
            file_task(folder, source, stamps[source], own and own.sha256)._replace(pictures=pictures.get(source, {}))
            for source, own in expected.items()
        ]
        if self._on_ray:
            outcomes = identify_on_ray(self._job_for(catalog), tasks)
        else:
            if self._column and not self._job.spool:
                self._job = replace(self._job, spool=Spool.for_workers(self._job.workers))
            outcomes = zip(tasks, self._pool_for(catalog, len(tasks)).identify(tasks), strict=True)
        found = {}
        with progress("fingerprints", len(tasks)) as advance:
            for task, own in outcomes:
                known = expected[task.shape.source]
                if own:
                    found[task.shape.source] = known if known and known.sha256 == own.sha256 else own
                advance(1)
        return found

    def build(self, catalog: Catalog, column: Column, plans: list[ShardPlan]) -> list[Tally]:
        count = sum(plan.task_count for plan in plans)
        with progress(column.name, count) as advance:
            if self._on_ray:
                return list(build_on_ray(self._job_for(catalog), column, plans, advance))
            return build_here(self._pool_for(catalog, count), column, plans, advance)

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        if self._job.spool:
            self._job.spool.remove()

    def _job_for(self, catalog: Catalog) -> Job:
        backends = (receipt.backend for _, receipt in read_receipts(self._column)) if self._column else iter(())
        begun_with = next(backends, None)
        return replace(self._job, up=catalog.up, rotate=catalog.rotate, units=catalog.units, begun_with=begun_with)

    def _pool_for(self, catalog: Catalog, tasks: int) -> Pool:
        job, size = self._job_for(catalog), max(1, min(self._job.workers, tasks))
        if self._pool and (self._pool.job != job or self._pool.size < size):
            self._pool.close()
            self._pool = None
        self._pool = self._pool or Pool(job, size)
        return self._pool
