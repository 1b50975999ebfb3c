"""DGCNN (Wang et al., 2019), in the form that PVRNet uses."""

from typing import Any

import torch
from torch import Tensor, nn

from mv3d.models.base import Network, Output, RowNorm, Tensors, dense
from mv3d.models.ops.neighbours import nearest_points
from mv3d.models.ops.point_layers import EdgeConv, PooledLayer, two_layer_edge_conv

NEIGHBOURS = 20


class SpatialTransform(nn.Module):
    """Predicts a 3×3 matrix for each cloud, and applies it."""

    def __init__(self) -> None:
        super().__init__()
        self.edge = nn.Linear(6, 64, bias=False)
        self.edge_layers: Any = nn.ModuleList([RowNorm(64), nn.ReLU(), nn.Linear(64, 128, bias=False), RowNorm(128)])
        self.cloud_layers = nn.Sequential(PooledLayer(128, 1024), dense(1024, 512), dense(512, 256))
        self.matrix = nn.Linear(256, 9)
        # Near the identity. Exactly there, the layers before it would get no gradient.
        nn.init.normal_(self.matrix.weight, std=1e-3)
        nn.init.zeros_(self.matrix.bias)

    def forward(self, points: Tensor) -> Tensor:
        first_norm, _, second, second_norm = self.edge_layers
        neighbours = nearest_points(points, NEIGHBOURS)
        local = two_layer_edge_conv((self.edge, second), (first_norm, second_norm), points, neighbours)
        matrix = self.matrix(self.cloud_layers(local)).view(-1, 1, 3, 3)
        return points + (points[..., None] * matrix).sum(dim=2)  # autocast would round a matrix product


class PointEncoder(nn.Module):
    """Points (B, N, 3) -> features (B, width)."""

    width = 1024

    def __init__(self) -> None:
        super().__init__()
        self.transform = SpatialTransform()
        self.convolutions = nn.ModuleList([EdgeConv(3, 64), EdgeConv(64, 64), EdgeConv(64, 64), EdgeConv(64, 128)])
        self.pool = PooledLayer(64 + 64 + 64 + 128, self.width)

    def forward(self, points: Tensor) -> Tensor:
        layers = [self.transform(points)]
        for convolve in self.convolutions:
            layers.append(convolve(layers[-1], nearest_points(layers[-1], NEIGHBOURS)))
        return self.pool(torch.cat(layers[1:], dim=-1))


class DGCNN(Network):
    def __init__(self, encoder: PointEncoder, classes: int) -> None:
        super().__init__(points=encoder)
        self.embed = nn.Sequential(dense(encoder.width, 512), nn.Dropout(0.5), dense(512, 256))
        self.classify = nn.Sequential(nn.Dropout(0.5), nn.Linear(256, classes))

    def head(self, features: Tensors) -> Output:
        embedding = self.embed(features["points"])
        return Output(self.classify(embedding), embedding)
