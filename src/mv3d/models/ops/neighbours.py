"""Each point's nearest neighbours, and reductions over them that store no tensor of all the edges."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mv3d.models.base import pick

_GROUP = 8
_POINTS_IN_CACHE = 1024


def _runs_op_by_op_on_cpu(values: Tensor) -> bool:
    return values.device.type == "cpu" and not torch.compiler.is_compiling()


def by_clouds(work: Callable[..., tuple[Tensor, ...]], *batches: Tensor) -> tuple[Tensor, ...]:
    """work(*batches), on (B, N, ...) tensors. A CPU takes a few clouds at a time, so that they stay in its cache."""
    if not _runs_op_by_op_on_cpu(batches[0]):
        return work(*batches)
    clouds = max(1, _POINTS_IN_CACHE // batches[0].shape[1])
    results = map(work, *(batch.split(clouds) for batch in batches), strict=True)
    return tuple(map(torch.cat, zip(*results, strict=True)))


@torch.no_grad()
def nearest_points(features: Tensor, count: int) -> Tensor:
    """(B, N, C) -> (B, N, min(count, N)): each point's nearest, itself included, in no order."""
    return by_clouds(lambda clouds: (_nearest(clouds, count),), features)[0]


def _nearest(features: Tensor, count: int) -> Tensor:
    with torch.autocast(features.device.type, enabled=False):  # half precision would change who is whose neighbour
        others = torch.cat([features, -0.5 * features.square().sum(dim=-1, keepdim=True)], dim=-1)
        nearness = functional.pad(features, (0, 1), value=1.0) @ others.transpose(1, 2)
    points = features.shape[1]
    if points % _GROUP or points < 3 * _GROUP * count:
        return nearness.topk(min(count, points), dim=-1, sorted=False).indices
    # The k nearest lie in the k groups whose nearest members are nearest: two short selections for one long one.
    groups = nearness.unflatten(-1, (_GROUP, -1)).amax(dim=-2).topk(count, dim=-1, sorted=False).indices
    candidates = (groups[..., None] + torch.arange(0, points, points // _GROUP, device=groups.device)).flatten(-2)
    return candidates.gather(-1, nearness.gather(-1, candidates).topk(count, dim=-1, sorted=False).indices)


def flat_neighbours(neighbours: Tensor) -> Tensor:
    """(B, N, K) indices into each cloud -> (B·N, K) indices into the batch."""
    clouds, points, _ = neighbours.shape
    return (neighbours + points * torch.arange(clouds, device=neighbours.device)[:, None, None]).flatten(0, 1)


def neighbour_values(values: Tensor, neighbours: Tensor) -> Tensor:
    """values: (B, N, C), neighbours: (B, N, K) -> (B, N, K, C)"""
    rows = values.flatten(0, 1).index_select(0, flat_neighbours(neighbours).flatten())
    return rows.unflatten(0, neighbours.shape)


def neighbour_max(values: Tensor, edges: Tensor) -> Tensor:
    """values: (M, C), edges: (R, K) rows of it -> (R, C)"""
    if _runs_op_by_op_on_cpu(values):
        from mv3d.models.ops.cpu_kernels import winning_rows

        winners = winning_rows(values.detach().contiguous().numpy(), edges.contiguous().numpy())
        return values.gather(0, torch.from_numpy(winners))
    if not torch.compiler.is_compiling():
        return functional.embedding_bag(edges, values, mode="max")
    return values.gather(0, edges.gather(1, values.detach()[edges].argmax(dim=1)))  # a compiler fuses the look-up


def linear_max(rows: Tensor, weight: Tensor, exact: bool = False) -> Tensor:
    """The greatest of rows @ weight.T. rows: (R, K, C), weight: (O, C) -> (R, O)

    With `exact`, mixed precision only chooses the winners, and their values are computed again.
    """
    if not (exact and torch.is_autocast_enabled(rows.device.type)):
        if _runs_op_by_op_on_cpu(rows):
            return _LinearMax.apply(rows.contiguous(), weight.contiguous())
        if rows.shape[1] < rows.shape[2]:
            return functional.linear(rows, weight).max(dim=1).values
    # Only the winners are kept for the backward pass.
    winners = (weight.detach() @ rows.detach().transpose(1, 2)).max(dim=-1).indices
    return (pick(rows, winners) * weight).sum(dim=-1)


class _LinearMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Tensor:
        from mv3d.models.ops.cpu_kernels import winning_rows

        values = functional.linear(rows.flatten(0, 1), weight).to(weight.dtype)
        winners = torch.from_numpy(winning_rows(values.numpy(), torch.arange(len(values)).view(rows.shape[:2]).numpy()))
        ctx.save_for_backward(rows, weight, winners)
        return values.gather(0, winners)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        from mv3d.models.ops.cpu_kernels import winners_gradients

        rows, weight, winners = ctx.saved_tensors
        given = (part.detach().contiguous().numpy() for part in (rows.flatten(0, 1), weight, winners, gradient))
        grad_rows, grad_weight = map(torch.from_numpy, winners_gradients(*given))
        return grad_rows.view_as(rows), grad_weight


def neighbour_mean(values: Tensor, edges: Tensor) -> Tensor:
    """values: (R, C), edges: (R, K) -> (R, C)"""
    if torch.compiler.is_compiling():
        return values[edges].mean(dim=1)
    if _runs_op_by_op_on_cpu(values):
        return _NeighbourSum.apply(values, edges) / edges.shape[1]
    return functional.embedding_bag(edges, values, mode="mean")


class _NeighbourSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, edges: Tensor) -> Tensor:
        ctx.save_for_backward(edges.contiguous())
        return functional.embedding_bag(edges, values.detach(), mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        from mv3d.models.ops.cpu_kernels import spread_rows

        return torch.from_numpy(spread_rows(gradient.contiguous().numpy(), ctx.saved_tensors[0].numpy())), None
