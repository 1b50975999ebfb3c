"""Building shards on a Ray cluster: one task a shard, tried again wherever a node is lost."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from mv3d.datasets.building.plan import ShardPlan, Tally
from mv3d.datasets.building.shards import build_shards
from mv3d.datasets.columns import Column
from mv3d.errors import Mv3dError, UsageError
from mv3d.preprocess.identity import Identity
from mv3d.preprocess.pool import Pool
from mv3d.preprocess.preprocessor import Job, ShapeFile

RETRIES = 5
_FILES_A_TASK = 256


log = logging.getLogger(__name__)

_idle: dict[str | None, Pool] = {}
"""Ray reuses its worker processes, and each keeps its pool from shard to shard, while it is given the same GPU."""


def build_on_ray(job: Job, column: Column, plans: list[ShardPlan], advance: Callable[[int], None]) -> Iterator[Tally]:
    log.info("%s: %s shards to build on a Ray cluster", column.name, f"{len(plans):,}")
    named = {plan.name: plan for plan in plans}
    for name, tally in _map_on_ray(job, partial(_build, column), named):
        yield tally
        advance(named[name].task_count)


def identify_on_ray(job: Job, tasks: list[ShapeFile]) -> Iterator[tuple[ShapeFile, Identity | None]]:
    """In any order."""
    chunks = (tasks[start : start + _FILES_A_TASK] for start in range(0, len(tasks), _FILES_A_TASK))
    named = {f"The files from {chunk[0].source} on": chunk for chunk in chunks}
    for name, identities in _map_on_ray(job, _identify, named):
        yield from zip(named[name], identities, strict=True)


def _build(column: Column, pool: Pool, plan: ShardPlan) -> Tally:
    return build_shards(pool, column, [plan], lambda _: None)[0]


def _identify(pool: Pool, tasks: list[ShapeFile]) -> list[Identity | None]:
    return list(pool.identify(tasks))


def _on_node[T](job: Job, work: Callable[[Pool, Any], T], item: Any) -> T:
    """Meshes are read one process further down, so that one that crashes costs itself and not its shard."""
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    if _idle and (gpus not in _idle or _idle[gpus].job != job):
        _idle.popitem()[1].close()
    pool = _idle.pop(gpus, None) or Pool(job, 1)
    try:
        result = work(pool, item)
    except BaseException:
        pool.close()
        raise
    _idle[gpus] = pool
    return result


def _map_on_ray[T](job: Job, work: Callable[[Pool, Any], T], items: dict[str, Any]) -> Iterator[tuple[str, T]]:
    try:
        import ray
    except ImportError as error:
        raise UsageError("--executor ray needs Ray. In mv3d's folder, run: pip install '.[ray]'") from error

    with ExitStack() as cleanup:
        if not ray.is_initialized():
            try:
                ray.init(address="auto", logging_level=logging.ERROR, log_to_driver=False)
            except ConnectionError as error:
                raise Mv3dError("No Ray cluster answers. Start one with `ray start`, or set RAY_ADDRESS.") from error
            cleanup.callback(ray.shutdown)
        if job.backend == "auto":  # left to each node, it would mix backends in one column
            job = replace(job, backend=job.begun_with or "cpu")
        resources = ray.cluster_resources()
        cores = max(1.0, resources.get("CPU", 0))
        wants_gpu = job.backend in ("egl", "pyrender")
        gpu_share = min(1.0, resources.get("GPU", 0) / cores) if wants_gpu else 0
        if wants_gpu and not gpu_share:
            log.warning("The Ray cluster lists no GPU, so %s may draw in software.", job.backend)

        # Without max_calls=0, Ray would end a worker after each task that has a share of a GPU.
        remote: Any = ray.remote(num_gpus=gpu_share, max_calls=0, max_retries=RETRIES, retry_exceptions=True)(_on_node)
        shared = ray.put(job), ray.put(work)
        running = {remote.remote(*shared, item): name for name, item in items.items()}
        cleanup.callback(lambda: [ray.cancel(task) for task in running])
        while running:
            (task,), _ = ray.wait(list(running))
            name = running.pop(task)
            try:
                yield name, ray.get(task)
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", error)
                raise Mv3dError(f"{name} failed {1 + RETRIES} times on the cluster: {cause}") from error
