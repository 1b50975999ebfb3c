"""Layers of the form max(ReLU(BatchNorm(Linear(x)))), computed without the large tensor that the max reduces.

Batch normalisation and ReLU keep the order of a channel's values, or reverse it where the scale is negative. So the
winner can be found first, and the batch statistics follow from sums over the much smaller input. Only the products
that find winners run in mixed precision.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mv3d.models.base import pick
from mv3d.models.neighbours import flat_neighbours, neighbour_max, neighbour_mean


class _Moments(NamedTuple):
    mean: Tensor
    variance: Tensor
    rows: int


def _exactly(like: Tensor) -> torch.autocast:
    return torch.autocast(like.device.type, enabled=False)


def _direction(norm: nn.BatchNorm1d) -> Tensor:
    return torch.where(norm.weight < 0, -1.0, 1.0)


def _scale_and_shift(norm: nn.BatchNorm1d, moments: Callable[[], _Moments]) -> tuple[Tensor, Tensor]:
    """What `norm` does to a batch that has these moments."""
    assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        with _exactly(mean):
            mean, variance, rows = moments()
        variance = variance.clamp(min=0)
        with torch.no_grad():
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * rows / (rows - 1), norm.momentum)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale, norm.bias - mean * scale


def _split(linear: nn.Linear, features: Tensor) -> tuple[Tensor, Tensor]:
    """linear([xᵢ, xⱼ − xᵢ]) = own[i] + other[j]. features: (B, N, C); both results: (B·N, C')."""
    on_centre, on_offset = linear.weight.chunk(2, dim=1)
    rows = features.flatten(0, 1)
    with _exactly(rows):
        return functional.linear(rows, on_centre - on_offset), functional.linear(rows, on_offset)


def _edge_moments(own: Tensor, other: Tensor, edges: Tensor) -> _Moments:
    share = own.new_zeros(len(own)).index_add_(0, edges.flatten(), own.new_ones(edges.numel())) / edges.numel()
    own_mean, other_mean = own.mean(dim=0), share @ other
    own, other = own - own_mean, other - other_mean
    variance = (own * (own + 2 * neighbour_mean(other, edges))).mean(dim=0) + share @ other.square()
    return _Moments(own_mean + other_mean, variance, edges.numel())


def _linear_moments(weight: Tensor, features: Tensor) -> _Moments:
    """Of features @ weight.T, from the covariance of the features (B, ..., C)."""
    clouds = features.flatten(1, -2)
    rows = clouds.shape[0] * clouds.shape[1]
    mean = clouds.sum(dim=(0, 1)) / rows
    half = (clouds.detach().transpose(1, 2) @ clouds).sum(dim=0) / rows
    covariance = 2 * half - half.detach() - torch.outer(mean, mean)  # symmetric, so one product gives its gradient
    return _Moments(weight @ mean, ((weight @ covariance) * weight).sum(dim=1), rows)


def every_edge(linear: nn.Linear, norm: nn.BatchNorm1d, features: Tensor, neighbours: Tensor) -> Tensor:
    """ReLU(BatchNorm(Linear([xᵢ, xⱼ − xᵢ]))). features: (B, N, C), neighbours: (B, N, K) -> (B, N, K, C')"""
    (own, other), edges = _split(linear, features), flat_neighbours(neighbours)
    scale, shift = _scale_and_shift(norm, lambda: _edge_moments(own, other, edges))
    values = (other * scale).index_select(0, edges.flatten()).unflatten(0, edges.shape)
    return (values + torch.addcmul(shift, own, scale)[:, None]).relu_().unflatten(0, features.shape[:2])


def pooled(linear: nn.Linear, norm: nn.BatchNorm1d, features: Tensor) -> Tensor:
    """max over M of ReLU(BatchNorm(Linear(x))). (B, ..., M, C) -> (B, ..., C')"""
    weight, direction = linear.weight, _direction(norm)
    if features.ndim > 3:
        values = direction * functional.linear(features, weight * direction[:, None]).max(dim=-2).values
    else:  # of a whole cloud, only each channel's winning point is kept for the backward pass
        with torch.no_grad():
            winners = ((weight * direction[:, None]) @ features.transpose(1, 2)).max(dim=-1).indices
        values = (pick(features, winners) * weight).sum(dim=-1)
    scale, shift = _scale_and_shift(norm, lambda: _linear_moments(weight, features))
    return torch.addcmul(shift, values, scale).relu()


class EdgeConv(nn.Module):
    """max over neighbours j of ReLU(BatchNorm(Linear([xᵢ, xⱼ − xᵢ])))."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(2 * inputs, outputs, bias=False), nn.BatchNorm1d(outputs)

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        """features: (B, N, C), neighbours: (B, N, K) -> (B, N, C')"""
        (own, other), edges = _split(self.linear, features), flat_neighbours(neighbours)
        direction = _direction(self.norm)
        winners = own + direction * neighbour_max(direction * other, edges)
        scale, shift = _scale_and_shift(self.norm, lambda: _edge_moments(own, other, edges))
        return torch.addcmul(shift, winners, scale).relu().unflatten(0, features.shape[:2])


class PooledLayer(nn.Module):
    """max over a cloud's points of ReLU(BatchNorm(Linear(x))). (B, N, C) -> (B, C')"""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        return pooled(self.linear, self.norm, features)
