"""Layers of the form max(ReLU(BatchNorm(Linear(x)))), computed without the large tensor that the max reduces.

Batch normalisation and ReLU keep the order of a channel's values, or reverse it where the scale is negative. So the
winner can be found first, and the batch statistics follow from sums over the much smaller input.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mv3d.models.base import pick


@torch.no_grad()
def nearest_points(features: Tensor, count: int) -> Tensor:
    """(B, N, C) -> (B, N, min(count, N)): each point's nearest, itself included, in no order."""
    nearness = torch.baddbmm(-0.5 * features.square().sum(dim=-1)[:, None], features, features.transpose(1, 2))
    return nearness.topk(min(count, features.shape[1]), dim=-1, sorted=False).indices


def _direction(norm: nn.BatchNorm1d) -> Tensor:
    return torch.where(norm.weight < 0, -1.0, 1.0)


def _activate(norm: nn.BatchNorm1d, values: Tensor, moments: tuple[Tensor, Tensor, int] | None) -> Tensor:
    """ReLU(norm(values)). In training, `moments` are the mean, variance and size of the batch that they stand for."""
    assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
    mean, variance = norm.running_mean, norm.running_var
    if moments is not None:
        mean, variance, count = moments[0], moments[1].clamp(min=0), moments[2]
        with torch.no_grad():
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return torch.addcmul(norm.bias - mean * scale, values, scale).relu()


def split_edge_layer(linear: nn.Linear, features: Tensor) -> tuple[Tensor, Tensor]:
    """linear([xᵢ, xⱼ − xᵢ]) = own[i] + other[j]. features: (B, N, C); both results: (B·N, C')."""
    on_centre, on_offset = linear.weight.chunk(2, dim=1)
    rows = features.flatten(0, 1)
    return functional.linear(rows, on_centre - on_offset), functional.linear(rows, on_offset)


def flat_neighbours(neighbours: Tensor) -> Tensor:
    """(B, N, K) indices into each cloud -> (B·N, K) indices into the batch."""
    clouds, points, _ = neighbours.shape
    return (neighbours + points * torch.arange(clouds, device=neighbours.device)[:, None, None]).flatten(0, 1)


class EdgeConv(nn.Module):
    """max over neighbours j of ReLU(BatchNorm(Linear([xᵢ, xⱼ − xᵢ])))."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(2 * inputs, outputs, bias=False), nn.BatchNorm1d(outputs)

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        """features: (B, N, C), neighbours: (B, N, K) -> (B, N, C')"""
        own, other = split_edge_layer(self.linear, features)
        edges, direction = flat_neighbours(neighbours), _direction(self.norm)
        winners = own + direction * functional.embedding_bag(edges, direction * other, mode="max")
        moments = self._edge_moments(own, other, edges) if self.training else None
        return _activate(self.norm, winners, moments).unflatten(0, features.shape[:2])

    @staticmethod
    def _edge_moments(own: Tensor, other: Tensor, edges: Tensor) -> tuple[Tensor, Tensor, int]:
        share = own.new_zeros(len(own)).index_add_(0, edges.flatten(), own.new_ones(edges.numel())) / edges.numel()
        own_mean, other_mean = own.mean(dim=0), share @ other
        own, other = own - own_mean, other - other_mean
        around = functional.embedding_bag(edges, other, mode="mean")
        variance = (own * (own + 2 * around)).mean(dim=0) + share @ other.square()
        return own_mean + other_mean, variance, edges.numel()


class PooledLayer(nn.Module):
    """max over a cloud's points of ReLU(BatchNorm(Linear(x)))."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        """(B, N, C) -> (B, C'). Only each channel's winning point is kept for the backward pass."""
        weight = self.linear.weight
        with torch.no_grad():
            winners = ((weight * _direction(self.norm)[:, None]) @ features.transpose(1, 2)).max(dim=-1).indices
        values = (pick(features, winners) * weight).sum(dim=-1)
        return _activate(self.norm, values, self._moments(features.flatten(0, 1)) if self.training else None)

    def _moments(self, rows: Tensor) -> tuple[Tensor, Tensor, int]:
        mean, weight = rows.mean(dim=0), self.linear.weight
        centred = rows - mean
        return weight @ mean, ((weight @ (centred.T @ centred)) * weight).sum(dim=1) / len(rows), len(rows)
