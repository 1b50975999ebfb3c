"""Building shards: what can be kept is copied, and the rest goes to workers. Every executor runs this."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from zlib import crc32

from mv3d.datasets.catalog import Shape
from mv3d.datasets.columns import Column
from mv3d.datasets.receipts import Failure
from mv3d.datasets.shards import Packed, read_members, write_shard
from mv3d.pipelines.prepare.making import Job, Outcome
from mv3d.pipelines.prepare.pool import Pool
from mv3d.pipelines.prepare.survey import ShardPlan, Tally

log = logging.getLogger(__name__)


def _without_lost_samples(column: Column, plan: ShardPlan) -> ShardPlan:
    """The tar may be damaged, or replaced by an earlier try at this very plan."""
    samples = plan.samples.items()
    return replace(plan, samples={k: s for k, s in samples if crc32(read_members(column, plan.name, s)) == s.crc32})


def _build_shard(
    column: Column, plan: ShardPlan, backend: str | None, outcomes: Iterator[Outcome], advance: Callable[[int], None]
) -> Tally:
    """Takes one of `outcomes` for each of the plan's tasks."""
    written = 0

    def entry(shape: Shape) -> Packed | Failure:
        nonlocal written
        if not plan.is_settled(shape):
            outcome = next(outcomes)
            advance(1)
            if outcome is not None:
                written += isinstance(outcome, Packed)
                return outcome
        if shape.key in plan.failures:
            return plan.failures[shape.key]
        sample = plan.samples[shape.key]
        return Packed(
            shape, sample.class_id, sample.source_sha256, sample.side_files, read_members(column, plan.name, sample)
        )

    receipt = write_shard(column, plan.name, backend, map(entry, plan.shapes))
    return Tally(written, len(receipt.samples) - written, receipt.failures)


def build_shards(pool: Pool, column: Column, plans: list[ShardPlan], advance: Callable[[int], None]) -> list[Tally]:
    """Meshes, not shards, are dealt to the workers, so that no core idles while a last shard is built."""
    plans = [_without_lost_samples(column, plan) for plan in plans]
    outcomes = pool.map((task for plan in plans for task in plan.tasks()), sum(plan.task_count for plan in plans))
    return [_build_shard(column, plan, pool.backend, outcomes, advance) for plan in plans]


def build_here(
    job: Job, column: Column, plans: list[ShardPlan], workers: int, advance: Callable[[int], None]
) -> list[Tally]:
    count = sum(plan.task_count for plan in plans)
    workers = max(1, min(workers, count))
    with closing(Pool(job, workers)) as pool:
        level = logging.WARNING if pool.description.endswith("in software") else logging.INFO
        log.log(
            level, "%s: making %s shapes with %s; workers: %d", column.name, f"{count:,}", pool.description, workers
        )
        return build_shards(pool, column, plans, advance)
