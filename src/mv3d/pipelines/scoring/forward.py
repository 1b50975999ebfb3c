"""A run's network over the shapes that it is scored on: the one part of scoring that needs torch."""

import tempfile
from dataclasses import replace
from itertools import chain
from pathlib import Path

from mv3d.datasets.folder import Folder
from mv3d.pipelines.scoring.subjects import Subjects
from mv3d.pipelines.training.devices import choose_hardware
from mv3d.pipelines.training.feeds import FeatureFeed, InputFeed
from mv3d.pipelines.training.outputs import Outputs, run_over
from mv3d.pipelines.training.weights import load_run
from mv3d.stream.loader import Stream


def forward(folder: Folder, subjects: Subjects, points: int | None, device: str | None, shared: Path | None) -> Outputs:
    hardware, (run, network) = choose_hardware(device, exact=True), load_run(folder)
    stream = Stream(subjects.columns, subjects.entries, 16)
    inputs = InputFeed(stream, replace(run.architecture, point_count=points), hardware)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        features = FeatureFeed(network.to(hardware.device), inputs, shared or Path(scratch))
        return run_over(network, chain.from_iterable(features.epochs()), True, hardware)
