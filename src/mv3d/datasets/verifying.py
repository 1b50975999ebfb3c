"""Checking every tar of a column."""

from dataclasses import dataclass

from mv3d.datasets.catalog import Catalog
from mv3d.datasets.columns import Column
from mv3d.datasets.entries import Entry
from mv3d.datasets.shards import is_intact
from mv3d.preprocess.preprocessor import Refusal
from mv3d.reports.progress import progress
from mv3d.reports.wording import some


@dataclass(frozen=True)
class ColumnState:
    name: str
    shapes: int
    failed: int
    bytes: int
    problem: str | None


def verify_column(column: Column, catalog: Catalog) -> tuple[ColumnState, dict[str, Entry], list[Refusal]]:
    entries: dict[str, Entry] = {}
    failures, unfinished, damaged, size = [], [], [], 0
    with progress(column.name, len(catalog.shapes)) as advance:
        for shard, receipt in column.receipts(catalog.shards):
            if not (receipt and receipt.agrees_with(catalog.shards[shard], catalog.class_ids, column.config_digest)):
                unfinished.append(shard)
            elif not is_intact(column, shard, receipt):
                damaged.append(f"{shard}.tar")
            else:
                entries |= {s.key: Entry(s.key, shard, -1, {column.kind: s}) for s in receipt.samples}
                failures += [Refusal(failure.source, failure.cause) for failure in receipt.failures]
                size += receipt.tar_size
            advance(len(catalog.shards[shard]))
    problems = [f"Damaged, so delete them: {some(damaged)}."] * bool(damaged)
    problems += [f"Unfinished: {some(unfinished)}."] * bool(unfinished)
    problem = " ".join([*problems, f"Run: {column.command}"]) if problems else None
    return ColumnState(column.name, len(entries), len(failures), size, problem), entries, failures
