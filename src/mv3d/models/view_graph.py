"""The geometry of view-GCN's graphs.

Both rigs are full of equal distances. Ties go to the lower index, within a tolerance, so that neither device nor
precision can change a graph.
"""

import torch
from torch import Tensor

from mv3d.models.base import pick

_TIE = 1e-4


def distances(cameras: Tensor) -> Tensor:
    """(B, V, 3) -> (B, V, V). Not by a matrix product, which autocast and TF32 would round."""
    cameras = cameras.to(torch.promote_types(cameras.dtype, torch.float32))
    return (cameras[:, :, None] - cameras[:, None]).square().sum(dim=-1).sqrt()


def neighbourhoods(cameras: Tensor, size: int) -> Tensor:
    """(B, V, 3) -> (B, V, min(size, V)): each node, then its nearest others."""
    nodes = torch.arange(cameras.shape[1], device=cameras.device)
    distance = distances(cameras).masked_fill(nodes[:, None] == nodes, -1.0)
    lead = distance[..., None] - distance[..., None, :]
    is_behind = (lead > _TIE) | ((lead >= -_TIE) & (nodes[:, None] > nodes))
    rank = is_behind.sum(dim=-1) * len(nodes) + nodes
    return rank.topk(min(size, len(nodes)), dim=-1, largest=False).indices


def farthest_views(cameras: Tensor, count: int) -> Tensor:
    """(B, V, 3) -> (B, count): farthest-point sampling from the first node."""
    nodes = torch.arange(cameras.shape[1], device=cameras.device)
    distance = distances(cameras).masked_fill(nodes[:, None] == nodes, -1.0)
    chosen, gap = [nodes.new_zeros(cameras.shape[0])], distance[:, 0]
    for _ in range(count - 1):
        is_farthest = gap >= gap.amax(dim=1, keepdim=True) - _TIE
        chosen.append(nodes.masked_fill(~is_farthest, len(nodes)).amin(dim=1))
        gap = gap.minimum(pick(distance, chosen[-1][:, None])[:, 0])
    return torch.stack(chosen, dim=1)


def level_sizes(views: int, levels: int, rate: float) -> list[int]:
    sizes = [views]
    while len(sizes) < levels:
        sizes.append(max(1, int(sizes[-1] * rate + 0.5)))
    return sizes
