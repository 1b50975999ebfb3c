"""Building shards: what can be kept is copied, and the rest goes to workers. Every executor runs this."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from zlib import crc32

from mv3d.datasets.building.plan import SampleTask, ShardPlan, Tally
from mv3d.datasets.catalog import Shape, canonical_path
from mv3d.datasets.columns import Column
from mv3d.datasets.members import encode_members, encoded_bytes
from mv3d.datasets.receipts import Failure
from mv3d.datasets.shards import Packed, pack_shape, read_members, unpack, write_shard
from mv3d.errors import MachineError
from mv3d.preprocess.pool import Pool
from mv3d.preprocess.preprocessor import Fault, Loaded, Preprocessor

log = logging.getLogger(__name__)


Outcome = Packed | Fault | None
"""None says that the present sample still holds."""


def _make_sample(preprocessor: Preprocessor, task: SampleTask) -> Outcome:
    if not isinstance(loaded := preprocessor.run(task), Loaded):
        return loaded
    members = pack_shape(task.shape, task.class_id, encode_members(loaded.arrays), loaded.about)
    checksum, fingerprint = loaded.identity
    return Packed(task.shape, task.class_id, checksum, loaded.side_files, members, fingerprint, loaded.warnings)


def _stored(column: Column, plan: ShardPlan, key: str) -> bytes | None:
    """None where the tar is damaged, or was replaced by an earlier try at this very plan."""
    with suppress(FileNotFoundError):
        members = read_members(column, plan.donors.get(key, plan.name), plan.samples[key])
        return members if crc32(members) == plan.samples[key].crc32 else None
    return None


def _without_lost_samples(column: Column, plan: ShardPlan) -> ShardPlan:
    return replace(plan, samples={key: sample for key, sample in plan.samples.items() if _stored(column, plan, key)})


def _build_shard(
    column: Column, plan: ShardPlan, backend: str | None, outcomes: Iterator[Outcome], advance: Callable[[int], None]
) -> Tally:
    """Takes one of `outcomes` for each of the plan's tasks."""
    written = 0

    def entry(shape: Shape, class_id: int | None) -> Packed | Failure:
        nonlocal written
        if not plan.is_settled(shape):
            outcome = next(outcomes)
            advance(1)
            if isinstance(outcome, Fault):
                return Failure(shape.key, shape.source, outcome.cause, *shape.stamp, outcome.retry)
            if outcome:
                written += 1
                return outcome
        if shape.key in plan.failures:
            return plan.failures[shape.key]
        sample, members = plan.samples[shape.key], _stored(column, plan, shape.key)
        if members is None:
            raise MachineError(f"The sample of {shape.source} was replaced while it was copied. Run it again.")
        if not sample.is_named_as(shape, class_id):
            about = json.loads((unpacked := unpack(members))["json"])
            written += about["source"] == canonical_path(shape.source) and about["label"] != shape.label
            members = pack_shape(shape, class_id, unpacked, about)
        return Packed(
            shape, class_id, sample.source_sha256, sample.side_files, members, sample.fingerprint, sample.warnings
        )

    receipt = write_shard(column, plan.name, backend, map(entry, plan.shapes, plan.class_ids, strict=True))
    return Tally(written, receipt)


def build_shards(pool: Pool, column: Column, plans: list[ShardPlan], advance: Callable[[int], None]) -> list[Tally]:
    """Meshes, not shards, are dealt to the workers, so that no core idles while a last shard is built."""
    plans = [_without_lost_samples(column, plan) for plan in plans]
    tasks, count = (task for plan in plans for task in plan.tasks()), sum(plan.task_count for plan in plans)
    outcomes = pool.map(_make_sample, tasks, count, encoded_bytes(column.config))
    return [_build_shard(column, plan, pool.backend, outcomes, advance) for plan in plans]


def build_here(pool: Pool, column: Column, plans: list[ShardPlan], advance: Callable[[int], None]) -> list[Tally]:
    count = sum(plan.task_count for plan in plans)
    level = logging.WARNING if pool.description.endswith("in software") else logging.INFO
    log.log(level, "%s: making %s shapes with %s; workers: %d", column.name, f"{count:,}", pool.description, pool.size)
    return build_shards(pool, column, plans, advance)
