"""A caller's code, run after each step and each epoch."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from mv3d.models.base import Network
from mv3d.plugins import Registry
from mv3d.training.history import EpochMetrics


class Step(NamedTuple):
    stage: str
    epoch: int
    step: int
    """In the epoch. Both count from 1."""
    loss: Tensor
    """This process's, still on the device: reading it waits for a GPU."""
    learning_rate: float


class Callback:
    """Override either method. Under torchrun, they are called in every process."""

    is_main_process = True

    def on_step(self, step: Step, network: Network) -> None:
        """After the optimizer's step."""

    def on_epoch(self, metrics: EpochMetrics, network: Network) -> None:
        """After validation and the checkpoint."""


CALLBACKS = Registry[Callable[[], Callback]]("callback", {})


def register_callback(name: str, build: Callable[[], Callback]) -> None:
    """Let `--callbacks NAME` make one of these for each run."""
    CALLBACKS.add(name, build)
