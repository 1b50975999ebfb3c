"""Layers of the form max(ReLU(BatchNorm(Linear(x)))), computed without the large tensor that the max reduces.

Batch normalisation and ReLU keep the order of a channel's values, or reverse it where the scale is negative. So the
winner can be found first, and the batch statistics follow from sums over the much smaller input. Only the products
that find winners run in mixed precision.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mv3d.models.ops.neighbours import (
    by_clouds,
    flat_neighbours,
    linear_max,
    neighbour_max,
    neighbour_mean,
    neighbour_values,
)


def _direction_of(scale: Tensor) -> Tensor:
    """1 where a normalisation with this scale keeps a channel's order, and -1 where it reverses it."""
    return torch.where(scale < 0, -1.0, 1.0)


@torch.no_grad()
def _track(norm: nn.BatchNorm1d, mean: Tensor, variance: Tensor, rows: int) -> None:
    """Update the running statistics, as `norm` would for a batch with these moments."""
    assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
    norm.num_batches_tracked.add_(1)  # type: ignore[union-attr]
    norm.running_mean.lerp_(mean, norm.momentum)
    norm.running_var.lerp_(variance * rows / (rows - 1), norm.momentum)


class _Moments(NamedTuple):
    mean: Tensor
    variance: Tensor
    rows: int


def _exactly(like: Tensor) -> torch.autocast:
    return torch.autocast(like.device.type, enabled=False)


def _scale_and_shift(norm: nn.BatchNorm1d, moments: Callable[[], _Moments]) -> tuple[Tensor, Tensor]:
    """What `norm` does to a batch that has these moments."""
    assert norm.running_mean is not None and norm.running_var is not None
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        with _exactly(mean):
            mean, variance, rows = moments()
        variance = variance.clamp(min=0)
        _track(norm, mean, variance, rows)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale, norm.bias - mean * scale


def _split(linear: nn.Linear, features: Tensor) -> tuple[Tensor, Tensor]:
    """linear([xᵢ, xⱼ − xᵢ]) = centre[i] + other[j]. features: (B, N, C); both results: (B·N, C')."""
    on_centre, on_offset = linear.weight.chunk(2, dim=1)
    rows = features.flatten(0, 1)
    with _exactly(rows):
        return functional.linear(rows, on_centre - on_offset), functional.linear(rows, on_offset)


def _edge_moments(centre: Tensor, other: Tensor, edges: Tensor) -> _Moments:
    share = centre.new_zeros(len(centre)).index_add_(0, edges.flatten(), centre.new_ones(edges.numel())) / edges.numel()
    centre_mean, other_mean = centre.mean(dim=0), share @ other
    centre, other = centre - centre_mean, other - other_mean
    variance = (centre * (centre + 2 * neighbour_mean(other, edges))).mean(dim=0) + share @ other.square()
    return _Moments(centre_mean + other_mean, variance, edges.numel())


def _sums(features: Tensor) -> tuple[Tensor, Tensor]:
    """For each cloud, the sum of its rows (B, C) and of their outer products (B, C, C). features: (B, ..., C)"""
    rows = features.flatten(1, -2)
    with _exactly(rows):
        half = rows.detach().transpose(1, 2) @ rows
    return rows.sum(dim=1), 2 * half - half.detach()  # symmetric, so one product gives its gradient


def _linear_moments(weight: Tensor, sums: Sequence[Tensor], rows: int) -> _Moments:
    """Of a linear layer's outputs, from the `_sums` of its inputs."""
    mean, products = (total.sum(dim=0) / rows for total in sums)
    return _Moments(weight @ mean, ((weight @ (products - torch.outer(mean, mean))) * weight).sum(dim=1), rows)


def two_layer_edge_conv(
    linears: Sequence[nn.Linear], norms: Sequence[nn.BatchNorm1d], features: Tensor, neighbours: Tensor
) -> Tensor:
    """An EdgeConv with two layers before its max. Of the edges, only the first layer's output is stored."""
    (centre, other), direction = _split(linears[0], features), _direction_of(norms[1].weight)
    scale, shift = _scale_and_shift(norms[0], lambda: _edge_moments(centre, other, flat_neighbours(neighbours)))
    weight = linears[1].weight * direction[:, None]

    def second_layer(centre: Tensor, other: Tensor, neighbours: Tensor) -> tuple[Tensor, ...]:
        hidden = (neighbour_values(other, neighbours) + centre[:, :, None]).relu_()
        winners = linear_max(hidden.flatten(0, 1), weight).unflatten(0, hidden.shape[:2])
        return winners, *(_sums(hidden) if norms[1].training else ())

    first_layer = (
        part.unflatten(0, features.shape[:2]) for part in (torch.addcmul(shift, centre, scale), other * scale)
    )
    winners, *sums = by_clouds(second_layer, *first_layer, neighbours)
    scale, shift = _scale_and_shift(norms[1], lambda: _linear_moments(linears[1].weight, sums, neighbours.numel()))
    return torch.addcmul(shift, direction * winners, scale).relu()


class EdgeConv(nn.Module):
    """max over neighbours j of ReLU(BatchNorm(Linear([xᵢ, xⱼ − xᵢ])))."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(2 * inputs, outputs, bias=False), nn.BatchNorm1d(outputs)

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        """features: (B, N, C), neighbours: (B, N, K) -> (B, N, C')"""
        (centre, other), direction = _split(self.linear, features), _direction_of(self.norm.weight)
        edges = flat_neighbours(neighbours)
        winners = centre + direction * neighbour_max(direction * other, edges)
        scale, shift = _scale_and_shift(self.norm, lambda: _edge_moments(centre, other, edges))
        return torch.addcmul(shift, winners, scale).relu().unflatten(0, features.shape[:2])


class PooledLayer(nn.Module):
    """max over a cloud's points of ReLU(BatchNorm(Linear(x))). (B, N, C) -> (B, C')"""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        weight, rows = self.linear.weight, features.shape[0] * features.shape[1]
        signed = weight * (direction := _direction_of(self.norm.weight))[:, None]

        def winning_values(clouds: Tensor) -> tuple[Tensor, ...]:
            return linear_max(clouds, signed, exact=True), *(_sums(clouds) if self.training else ())

        values, *sums = by_clouds(winning_values, features)
        scale, shift = _scale_and_shift(self.norm, lambda: _linear_moments(weight, sums, rows))
        return torch.addcmul(shift, direction * values, scale).relu()
