"""A stream's batches, as a network takes them."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from mv3d.models.base import Tensors
from mv3d.runs.devices import Hardware
from mv3d.settings.architecture import Architecture
from mv3d.stream.loader import Batch, Stream, epochs
from mv3d.stream.plan import Seed
from mv3d.stream.transforms import model_inputs


@dataclass(frozen=True)
class InputSource:
    stream: Stream
    architecture: Architecture
    hardware: Hardware
    change: Callable[[Tensors], Tensors] = lambda inputs: inputs
    has_features: ClassVar = False

    def epochs(self, seeds: Sequence[Seed] = (None,)) -> Generator[Iterator[Batch]]:
        sizes = self.architecture.image_size, self.architecture.point_count, self.architecture.cropped
        for batches in epochs(replace(self.stream, seeds=seeds), self.hardware.device, self.hardware.workers):
            yield (batch._replace(inputs=self.change(model_inputs(batch.inputs, *sizes))) for batch in batches)
