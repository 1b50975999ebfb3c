"""view-GCN (Wei, Yu and Sun, CVPR 2020). Equation numbers are the paper's."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mv3d.models.backbones import Backbone
from mv3d.models.base import Network, Output, RowNorm, Tensors, dense, pick
from mv3d.models.view_graph import distances, farthest_views, level_sizes, neighbourhoods
from mv3d.settings import ViewGCNVariant

SLOPE = 0.2


def _leaky() -> nn.Module:
    return nn.LeakyReLU(SLOPE)


class LocalConvolution(nn.Module):
    def __init__(self, width: int, edges: str = "learned") -> None:
        super().__init__()
        self.edges = edges
        if edges == "learned":
            self.edge_weight = nn.Sequential(nn.Linear(10, 10), _leaky(), nn.Linear(10, 10), _leaky(), nn.Linear(10, 1))
        self.project = nn.Linear(width, width, bias=False)
        self.activate = nn.Sequential(RowNorm(width), _leaky())

    def adjacency(self, cameras: Tensor, neighbours: Tensor) -> Tensor:
        """Weights on the edges to each node's neighbours (eq. 1, 2). Returns (B, V, V)."""
        distance = distances(cameras)
        is_edge = torch.zeros_like(distance).scatter(2, neighbours, 1.0)
        if self.edges != "learned":
            return is_edge if self.edges == "binary" else is_edge * (-distance).exp()
        own, other = torch.broadcast_tensors(cameras[:, :, None], cameras[:, None])
        with torch.autocast(cameras.device.type, enabled=False):
            weights = self.edge_weight(torch.cat([own, other, own - other, distance[..., None]], dim=-1))
        return weights[..., 0] * is_edge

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
        self.select = nn.Sequential(
            SlotLinear(slots, width, width // 2), _leaky(), SlotLinear(slots, width // 2, classes)
        )

    def forward(self, features: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """Of each slot's candidates (B, S, K), the one that its selector is surest of (eq. 6).

        Returns the chosen nodes (B, S) and the selectors' logits (B, S, K, C).
        """
        logits = self.select(pick(features, candidates))
        surest = logits.float().log_softmax(dim=-1).amax(dim=-1).argmax(dim=-1, keepdim=True)
        return candidates.gather(2, surest)[..., 0], logits


class ViewGCN(Network):
    cameras: Tensor

    def __init__(
        self, backbone: Backbone, classes: int, cameras: Tensor, width: int = 512, variant: ViewGCNVariant | None = None
    ) -> None:
        """cameras: (V, 3) positions, in the order of the views."""
        super().__init__(views=backbone)
        self.variant = variant = variant or ViewGCNVariant()
        self.register_buffer("cameras", functional.normalize(cameras.float(), dim=1))
        is_ring = bool(self.cameras[:, 2].max() - self.cameras[:, 2].min() < 1e-4)
        self.neighbourhood = 3 if is_ring else 4
        sizes = level_sizes(len(cameras), variant.levels, variant.sampling_rate)
        self.coarser = sizes[1:]
        self.project = nn.Identity() if backbone.width == width else nn.Linear(backbone.width, width)
        self.convolutions = nn.ModuleList(
            LocalConvolution(width, variant.edges) for _ in sizes if variant.local_convolution
        )
        # At the last level, messages reach a loss only if they are pooled.
        heard = sizes if variant.pool_after_messages else self.coarser
        self.messages = nn.ModuleList(MessagePassing(width) for _ in heard if variant.message_passing)
        self.samplings = nn.ModuleList(
            ViewSampling(width, slots, classes) for slots in self.coarser if variant.coarsening == "selective"
        ).requires_grad_(variant.view_loss)  # an argmax passes no gradient
        self.classify = nn.Linear(len(sizes) * width, classes)

    def head(self, features: Tensors) -> Output:
        nodes = self.project(features["views"])
        views = torch.arange(len(self.cameras), device=nodes.device).expand(nodes.shape[0], -1)
        pooled, selector_logits, chosen_views = [], [], {}
        for level, slots in enumerate([*self.coarser, None]):
            cameras = self.cameras[views]
            neighbours = neighbourhoods(cameras, self.neighbourhood)
            mixed = self.convolutions[level](nodes, cameras, neighbours) if self.convolutions else nodes
            nodes = self.messages[level](mixed) if level < len(self.messages) else mixed
            pooled.append((nodes if self.variant.pool_after_messages else mixed).amax(dim=1))  # eq. 7
            if slots:
                chosen = farthest_views(cameras, slots)
                if self.samplings:
                    chosen, logits = self.samplings[level](nodes, pick(neighbours, chosen))
                    selector_logits.append(logits.flatten(1, 2))
                nodes, views = pick(nodes, chosen), views.gather(1, chosen)
                chosen_views[f"level_{level + 1}_views"] = views
        embedding = torch.cat(pooled, dim=1)
        side_logits = torch.cat(selector_logits, dim=1) if selector_logits and self.variant.view_loss else None  # eq. 8
        return Output(self.classify(embedding), embedding, chosen_views, side_logits)
