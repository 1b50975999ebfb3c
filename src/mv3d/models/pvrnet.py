"""PVRNet (You et al., AAAI 2019). Equation numbers are the paper's."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from mv3d.models.backbones import Backbone
from mv3d.models.base import Network, Output, Tensors, dense, pick
from mv3d.models.dgcnn import PointEncoder

FUSION_WIDTH = 512


class PairMLP(nn.Module):
    """A two-layer MLP on [p, vᵢ] for each view i. The cloud's part of the first layer is computed once."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(2 * width, FUSION_WIDTH), nn.Linear(FUSION_WIDTH, outputs)

    def forward(self, cloud: Tensor, views: Tensor) -> Tensor:
        """cloud: (B, D), views: (B, V, D) -> (B, V, outputs)"""
        on_cloud, on_view = self.first.weight.chunk(2, dim=1)
        hidden = functional.linear(cloud, on_cloud, self.first.bias)[:, None] + functional.linear(views, on_view)
        return self.second(hidden.relu())


class PVRNet(Network):
    # At the full learning rate, AdamW drives every score to 1, where the sigmoid passes no gradient.
    ADAMW_LR_SCALES: ClassVar = {"relate": 0.02}

    def __init__(self, backbone: Backbone, encoder: PointEncoder, classes: int, largest_set: int = 4) -> None:
        super().__init__(views=backbone, points=encoder)
        self.set_sizes = range(2, largest_set + 1)
        width = encoder.width
        self.project = nn.Linear(backbone.width, width)
        self.relate = PairMLP(width, 1)
        self.fuse_single = PairMLP(width, FUSION_WIDTH)
        self.fuse_sets = nn.ModuleList(nn.Linear((1 + size) * width, FUSION_WIDTH) for size in self.set_sizes)
        self.embed = dense((2 if self.set_sizes else 1) * FUSION_WIDTH, 256)
        self.classify = nn.Sequential(nn.Dropout(0.5), nn.Linear(256, classes))

    def head(self, features: Tensors) -> Output:
        cloud, views = features["points"], self.project(features["views"])
        relations = self.relate(cloud, views).float()
        # Ranked before the sigmoid, which rounds high scores to ties that each device would break in its own way.
        scores, order = relations.sigmoid(), relations[..., 0].topk(views.shape[1], dim=1).indices  # eq. 1
        views = views * (1 + scores)  # eq. 2
        single = self.fuse_single(cloud, views).relu().amax(dim=1)  # eq. 3, 4
        multi = [self._fuse_best_views(cloud, views, order)] if self.set_sizes else []
        embedding = self.embed(torch.cat([single, *multi], dim=1))  # eq. 7
        return Output(self.classify(embedding), embedding, {"relation_scores": scores[..., 0], "view_order": order})

    def _fuse_best_views(self, cloud: Tensor, views: Tensor, order: Tensor) -> Tensor:
        """The mean over sets of the cloud and its best views (eq. 5, 6). With too few views, the last is repeated."""
        best = pick(
            views, order[:, torch.arange(self.set_sizes[-1], device=order.device).clamp(max=order.shape[1] - 1)]
        )
        sets = (torch.cat([cloud, best[:, :size].flatten(1)], dim=1) for size in self.set_sizes)
        return torch.stack([fuse(members).relu() for fuse, members in zip(self.fuse_sets, sets, strict=True)]).mean(0)


class LateFusion(Network):
    """The paper's baseline: the cloud's feature beside the maximum over views."""

    def __init__(self, backbone: Backbone, encoder: PointEncoder, classes: int) -> None:
        super().__init__(views=backbone, points=encoder)
        self.embed = nn.Sequential(
            dense(backbone.width + encoder.width, 2 * FUSION_WIDTH), dense(2 * FUSION_WIDTH, 256)
        )
        self.classify = nn.Sequential(nn.Dropout(0.5), nn.Linear(256, classes))

    def head(self, features: Tensors) -> Output:
        embedding = self.embed(torch.cat([features["points"], features["views"].amax(dim=1)], dim=1))
        return Output(self.classify(embedding), embedding)
