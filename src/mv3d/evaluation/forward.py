"""A run's network over a dataset's shapes: the one part of scoring that needs torch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from mv3d.datasets.columns import Column
from mv3d.datasets.entries import Entry
from mv3d.inference.inputs import InputSource
from mv3d.inference.outputs import Outputs, run_over
from mv3d.models.base import Network
from mv3d.reports.progress import progress
from mv3d.runs.devices import choose_hardware
from mv3d.runs.record import Run
from mv3d.runs.weights import load_network
from mv3d.storage.folder import Folder
from mv3d.stream.loader import Batch, Stream

CacheFeatures = Callable[[Network, InputSource], Any]
"""Makes a data source of features, which other runs may share."""


def forward(
    folder: Folder,
    run: Run,
    columns: Mapping[str, Column],
    entries: list[Entry],
    device: str | None,
    point_count: int | None = None,
    cache: CacheFeatures | None = None,
) -> Outputs:
    hardware = choose_hardware(device, exact=True)
    network = load_network(folder, run).to(hardware.device)
    architecture = replace(run.architecture, point_count=point_count or run.architecture.point_count)
    source = InputSource(Stream(columns, entries, hardware.inference_batch), architecture, hardware)
    source = cache(network, source) if cache else source
    with progress(run.model, len(entries)) as advance:

        def batches() -> Iterator[Batch]:
            for batch in chain.from_iterable(source.epochs()):
                yield batch
                advance(len(batch.rows))

        return run_over(network, batches(), source.has_features, hardware)
