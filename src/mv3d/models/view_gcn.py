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
        centre, other = torch.broadcast_tensors(cameras[:, :, None], cameras[:, None])
        with torch.autocast(cameras.device.type, enabled=False):
            weights = self.edge_weight(torch.cat([centre, other, centre - other, distance[..., None]], dim=-1))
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
    def __init__(self, width: int, slots: int, classes: int, is_trained: bool = True) -> None:
        super().__init__()
        self.slots, self.is_trained = slots, is_trained
        self.select = nn.Sequential(
            SlotLinear(slots, width, width // 2), _leaky(), SlotLinear(slots, width // 2, classes)
        ).requires_grad_(is_trained)  # an argmax passes no gradient

    def forward(self, features: Tensor, cameras: Tensor, neighbours: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Around each of the farthest views, the neighbour of which that slot's selector is most confident (eq. 6).

        Returns the chosen nodes (B, S) and, if the selectors are trained, their logits (B, S·K, C).
        """
        candidates = pick(neighbours, farthest_views(cameras, self.slots))
        logits = self.select(pick(features, candidates))
        best = logits.float().log_softmax(dim=-1).amax(dim=-1).argmax(dim=-1, keepdim=True)
        return candidates.gather(2, best)[..., 0], [logits.flatten(1, 2)] if self.is_trained else []


class FarthestSampling(nn.Module):
    """The ablation of `ViewSampling`."""

    def __init__(self, slots: int) -> None:
        super().__init__()
        self.slots = slots

    def forward(self, features: Tensor, cameras: Tensor, neighbours: Tensor) -> tuple[Tensor, list[Tensor]]:
        return farthest_views(cameras, self.slots), []


class Skipped(nn.Module):
    """The ablation of a layer on features."""

    def forward(self, features: Tensor, *graph: Tensor) -> Tensor:
        return features


class LevelPool(nn.Module):
    def __init__(self, after_messages: bool) -> None:
        super().__init__()
        self.after_messages = after_messages

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        """The maximum over a level's nodes (B, V, D), as they are before or after message passing."""
        return (after if self.after_messages else before).amax(dim=1)


class ViewGCN(Network):
    cameras: Tensor

    def __init__(
        self, backbone: Backbone, classes: int, cameras: Tensor, width: int = 512, variant: ViewGCNVariant | None = None
    ) -> None:
        """cameras: (V, 3) positions, in the order of the views."""
        super().__init__(views=backbone)
        variant = variant or ViewGCNVariant()
        self.register_buffer("cameras", functional.normalize(cameras.float(), dim=1))
        is_ring = bool(self.cameras[:, 2].max() - self.cameras[:, 2].min() < 1e-4)
        self.neighbourhood = 3 if is_ring else 4
        sizes = level_sizes(len(cameras), variant.levels, variant.sampling_rate)
        self.project = nn.Identity() if backbone.width == width else nn.Linear(backbone.width, width)
        self.convolutions = nn.ModuleList(
            LocalConvolution(width, variant.edges) if variant.local_convolution else Skipped() for _ in sizes
        )
        # At the last level, messages reach a loss only if they are pooled.
        are_heard = [True] * (len(sizes) - 1) + [variant.pool_after_messages]
        self.messages = nn.ModuleList(
            MessagePassing(width) if variant.message_passing and is_heard else Skipped() for is_heard in are_heard
        )
        self.pool = LevelPool(variant.pool_after_messages)
        is_selective = variant.coarsening == "selective"
        self.samplings = nn.ModuleList(
            ViewSampling(width, slots, classes, variant.view_loss) if is_selective else FarthestSampling(slots)
            for slots in sizes[1:]
        )
        self.classify = nn.Linear(len(sizes) * width, classes)

    def head(self, features: Tensors) -> Output:
        nodes = self.project(features["views"])
        views = torch.arange(len(self.cameras), device=nodes.device).expand(nodes.shape[0], -1)
        pooled, selector_logits, chosen_views = [], [], {}
        for level, (convolve, pass_messages) in enumerate(zip(self.convolutions, self.messages, strict=True)):
            cameras = self.cameras[views]
            neighbours = neighbourhoods(cameras, self.neighbourhood)
            mixed = convolve(nodes, cameras, neighbours)  # eq. 1 to 3
            nodes = pass_messages(mixed)  # eq. 4, 5
            pooled.append(self.pool(mixed, nodes))  # eq. 7
            if level < len(self.samplings):
                chosen, logits = self.samplings[level](nodes, cameras, neighbours)  # eq. 6
                selector_logits += logits
                nodes, views = pick(nodes, chosen), views.gather(1, chosen)
                chosen_views[f"level_{level + 1}_views"] = views
        embedding = torch.cat(pooled, dim=1)
        side_logits = torch.cat(selector_logits, dim=1) if selector_logits else None  # eq. 8
        return Output(self.classify(embedding), embedding, chosen_views, side_logits)
