"""What layers that compute a batch normalisation in their own way have in common."""

import torch
from torch import Tensor, nn


def direction_of(scale: Tensor) -> Tensor:
    """1 where a normalisation with this scale keeps a channel's order, and -1 where it reverses it."""
    return torch.where(scale < 0, -1.0, 1.0)


@torch.no_grad()
def track(norm: nn.BatchNorm1d | nn.BatchNorm2d, mean: Tensor, variance: Tensor, rows: int) -> None:
    """Update the running statistics, as `norm` would for a batch with these moments."""
    assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
    norm.num_batches_tracked.add_(1)  # type: ignore[union-attr]
    norm.running_mean.lerp_(mean, norm.momentum)
    norm.running_var.lerp_(variance * rows / (rows - 1), norm.momentum)
