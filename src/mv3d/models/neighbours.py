"""Each point's nearest neighbours, and reductions over them that store no tensor of all the edges."""

import torch
from torch import Tensor
from torch.nn import functional

_GROUP = 8


@torch.no_grad()
def nearest_points(features: Tensor, count: int) -> Tensor:
    """(B, N, C) -> (B, N, min(count, N)): each point's nearest, itself included, in no order."""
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


def neighbour_max(values: Tensor, edges: Tensor) -> Tensor:
    """values: (R, C), edges: (R, K) -> (R, C)"""
    if torch.compiler.is_compiling():  # the compiler fuses the look-up into the reduction
        return values.gather(0, edges.gather(1, values.detach()[edges].argmax(dim=1)))
    return functional.embedding_bag(edges, values, mode="max")


def neighbour_mean(values: Tensor, edges: Tensor) -> Tensor:
    if torch.compiler.is_compiling():
        return values[edges].mean(dim=1)
    return functional.embedding_bag(edges, values, mode="sum") / edges.shape[1]  # only sum has a fast CPU kernel
