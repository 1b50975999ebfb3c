"""Where one command's files are read: by workers on this machine, which both its passes share, or on Ray."""

from collections.abc import Mapping
from dataclasses import replace

from mv3d.datasets.building.cluster import build_on_ray, identify_on_ray
from mv3d.datasets.building.plan import ShardPlan, Tally
from mv3d.datasets.building.shards import build_here
from mv3d.datasets.catalog import Catalog
from mv3d.datasets.collections import Collection
from mv3d.datasets.columns import Column
from mv3d.datasets.receipts import read_receipts
from mv3d.preprocess.config import ColumnConfig
from mv3d.preprocess.cores import allowed_cores
from mv3d.preprocess.identity import Identity
from mv3d.preprocess.pool import Pool
from mv3d.preprocess.pose_votes import vote
from mv3d.preprocess.preprocessor import Job, ShapeFile
from mv3d.preprocess.spool import Spool
from mv3d.reports.progress import progress
from mv3d.settings import WorkerSettings
from mv3d.storage.folder import Folder


class Executor:
    """Without a config and its column's folder, it only identifies files."""

    def __init__(
        self,
        collection: Collection,
        settings: WorkerSettings,
        config: ColumnConfig | None = None,
        backend: str | None = None,
        column: Folder | None = None,
    ) -> None:
        self._collection, self._column, self._on_ray = collection, column, getattr(settings, "executor", "") == "ray"
        configs, workers = {config["kind"]: config} if config else {}, settings.workers or allowed_cores()
        self._job = Job(configs=configs, backend=backend, timeout=settings.mesh_timeout, workers=workers)
        if column and not self._on_ray:
            self._job = replace(self._job, spool=Spool.for_workers(workers))
        self._pool: Pool | None = None

    def identify(self, catalog: Catalog, expected: Mapping[str, Identity | None]) -> dict[str, Identity]:
        folder, stamps, images = self._collection.folder, self._collection.shapes, self._collection.images
        tasks = [
            ShapeFile(folder, source, stamps[source], known and known.sha256, images.get(source, {}))
            for source, known in expected.items()
        ]
        if self._on_ray:
            outcomes = identify_on_ray(self._job_for(catalog), tasks)
        else:
            outcomes = zip(tasks, self._pool_for(catalog, len(tasks)).identify(tasks), strict=True)
        found = {}
        with progress("fingerprints", len(tasks)) as advance:
            for task, identity in outcomes:
                known = expected[task.source]
                if identity:
                    found[task.source] = known if known and known.sha256 == identity.sha256 else identity
                advance(1)
        return found

    def poll(self, catalog: Catalog, sources: list[str]) -> list[object]:
        """On this machine, even beside Ray: they are few."""
        tasks = [ShapeFile(self._collection.folder, source, self._collection.shapes[source]) for source in sources]
        pool = self._pool_for(catalog, len(self._collection.shapes))
        return list(pool.map(vote, tasks, len(tasks)))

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
        job = replace(job, configs={}, backend=None) if self._on_ray else job
        if self._pool and (self._pool.job != job or self._pool.size < size):
            self._pool.close()
            self._pool = None
        self._pool = self._pool or Pool(job, size)
        return self._pool
