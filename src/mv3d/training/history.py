"""What is measured in each epoch."""

from typing import NamedTuple


class EpochMetrics(NamedTuple):
    stage: str
    epoch: int
    loss: float
    shapes_per_second: float
    val_loss: float | None = None
    val_accuracy: float | None = None
    val_class_accuracy: float | None = None
    data_wait: float = 0.0
    """The share of the epoch that was spent waiting for the next batch."""


def kept_epoch(history: list[EpochMetrics]) -> EpochMetrics:
    """Of one stage: the last of those with the lowest validation loss."""
    return min(reversed(history), key=lambda metrics: metrics.val_loss or 0)
