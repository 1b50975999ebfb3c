"""view-GCN (Wei, Yu and Sun, CVPR 2020). Equation numbers are the paper's."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mv3d.models.backbones import Backbone
from mv3d.models.base import Network, Output, RowNorm, Tensors, dense, pick
from mv3d.models.view_graph import distances, farthest_views, level_sizes, neighbourhoods

SLOPE = 0.2


def _leaky() -> nn.Module:
    return nn.LeakyReLU(SLOPE)


class LocalConvolution(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.edge_weight = nn.Sequential(nn.Linear(10, 10), _leaky(), nn.Linear(10, 10), _leaky(), nn.Linear(10, 1))
        self.project = nn.Linear(width, width, bias=False)
        self.activate = nn.Sequential(RowNorm(width), _leaky())

    def adjacency(self, cameras: Tensor, neighbours: Tensor) -> Tensor:
        """Learned weights on the edges to each node's neighbours (eq. 1, 2). Returns (B, V, V)."""
        own, other = torch.broadcast_tensors(cameras[:, :, None], cameras[:, None])
        with torch.autocast(cameras.device.type, enabled=False):
            weights = self.edge_weight(torch.cat([own, other, own - other, distances(cameras)[..., None]], dim=-1))
        return weights[..., 0] * torch.zeros_like(weights[..., 0]).scatter(2, neighbours, 1.0)

    def forward(self, features: Tensor, cameras: Tensor, neighbours: Tensor) -> Tensor:
        """Mix each view with its neighbours (eq. 3). features: (B, V, D), cameras: (B, V, 3), neighbours: (B, V, K)."""
        return self.activate(self.project(self.adjacency(cameras, neighbours) @ features))


class MessagePassing(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.pair = nn.Linear(2 * width, width)
        self.relate = nn.Sequential(_leaky(), nn.Linear(width, width), _leaky(), nn.Linear(width, width), _leaky())
        self.fuse = dense(2 * width, width, _leaky())

    def forward(self, features: Tensor) -> Tensor:
        """Every node hears from every node (eq. 4, 5). features: (B, V, D)."""
        # A linear layer on [fᵢ, fⱼ] is the sum of one on fᵢ and one on fⱼ: two products a node, not one a pair.
        on_sender, on_receiver = self.pair.weight.chunk(2, dim=1)
        senders = functional.linear(features, on_sender, self.pair.bias)
        messages = self.relate(senders[:, :, None] + functional.linear(features, on_receiver)[:, None])
        return self.fuse(torch.cat([features, messages.sum(dim=1)], dim=-1))


class SlotLinear(nn.Module):
    """A linear layer of its own for each slot, all in one product. (B, S, K, I) -> (B, S, K, O)"""

    def __init__(self, slots: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(slots, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(slots, 1, outputs).uniform_(-bound, bound))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.einsum("bski,sio->bsko", rows, self.weight) + self.bias


class ViewSampling(nn.Module):
    def __init__(self, width: int, slots: int, classes: int) -> None:
        super().__init__()
        self.slots = slots
        self.select = nn.Sequential(
            SlotLinear(slots, width, width // 2), _leaky(), SlotLinear(slots, width // 2, classes)
        )

    def forward(self, features: Tensor, cameras: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        """Around each farthest view, the neighbour that its selector is surest of (eq. 6).

        Returns the chosen nodes (B, S) and the selectors' logits (B, S, K, C).
        """
        candidates = pick(neighbours, farthest_views(cameras, self.slots))
        logits = self.select(pick(features, candidates))
        surest = logits.float().log_softmax(dim=-1).amax(dim=-1).argmax(dim=-1, keepdim=True)
        return candidates.gather(2, surest)[..., 0], logits


class ViewGCN(Network):
    cameras: Tensor

    def __init__(
        self, backbone: Backbone, classes: int, cameras: Tensor, width: int = 512, levels: int = 3, rate: float = 0.5
    ) -> None:
        """cameras: (V, 3) positions, in the order of the views."""
        super().__init__(views=backbone)
        self.register_buffer("cameras", functional.normalize(cameras.float(), dim=1))
        is_ring = bool(self.cameras[:, 2].max() - self.cameras[:, 2].min() < 1e-4)
        self.neighbourhood = 3 if is_ring else 4
        coarser = level_sizes(len(cameras), levels, rate)[1:]
        self.project = nn.Identity() if backbone.width == width else nn.Linear(backbone.width, width)
        self.convolutions = nn.ModuleList(LocalConvolution(width) for _ in range(levels))
        self.messages = nn.ModuleList(MessagePassing(width) for _ in coarser)
        self.samplings = nn.ModuleList(ViewSampling(width, slots, classes) for slots in coarser)
        self.classify = nn.Linear(levels * width, classes)

    def head(self, features: Tensors) -> Output:
        nodes = self.project(features["views"])
        views = torch.arange(len(self.cameras), device=nodes.device).expand(len(nodes), -1)
        pooled, selector_logits, chosen_views = [], [], {}
        for level, convolve in enumerate(self.convolutions):
            cameras = self.cameras[views]
            neighbours = neighbourhoods(cameras, self.neighbourhood)
            nodes = convolve(nodes, cameras, neighbours)
            pooled.append(nodes.amax(dim=1))  # eq. 7
            if level < len(self.samplings):  # at the last level, messages would reach no loss
                nodes = self.messages[level](nodes)
                chosen, logits = self.samplings[level](nodes, cameras, neighbours)
                nodes, views = pick(nodes, chosen), views.gather(1, chosen)
                selector_logits.append(logits.flatten(1, 2))
                chosen_views[f"level_{level + 1}_views"] = views
        embedding = torch.cat(pooled, dim=1)
        side_logits = torch.cat(selector_logits, dim=1) if selector_logits else None  # the view loss of eq. 8
        return Output(self.classify(embedding), embedding, chosen_views, side_logits)
