import pytest
import torch
from literal import assert_same, randomised
from torch.nn import BatchNorm1d

from mv3d.models.dgcnn import PointEncoder
from mv3d.models.ops.neighbours import nearest_points
from mv3d.models.ops.point_layers import EdgeConv, PooledLayer


def literal_neighbours(features, count):
    return torch.cdist(features, features).argsort(dim=-1)[..., :count]


def edge_features(features, count):
    """(B, N, K, 2C): [xᵢ, xⱼ − xᵢ] for every edge."""
    others = torch.stack([x[near] for x, near in zip(features, literal_neighbours(features, count), strict=True)])
    centres = features[:, :, None].expand_as(others)
    return torch.cat([centres, others - centres], dim=-1)


def layer(linear, norm, values):
    return BatchNorm1d.forward(norm, linear(values).flatten(0, -2)).relu().unflatten(0, values.shape[:-1])


def literal_edge_conv(own, features, count):
    return layer(own.linear, own.norm, edge_features(features, count)).max(dim=2).values


def literal_pool(own, features):
    return layer(own.linear, own.norm, features).max(dim=1).values


def literal_encoder(own, points):
    net, (first_norm, _, second, second_norm) = own.transform, own.transform.edge_layers
    local = layer(second, second_norm, layer(net.edge, first_norm, edge_features(points, 20))).max(dim=2).values
    matrix = net.matrix(net.cloud_layers[1:](literal_pool(net.cloud_layers[0], local))).view(-1, 3, 3) + torch.eye(3)
    features, layers = points @ matrix, []
    for convolution in own.convolutions:
        layers.append(features := literal_edge_conv(convolution, features, 20))
    return literal_pool(own.pool, torch.cat(layers, dim=-1))


@pytest.mark.parametrize("points", [50, 200, 203])
def test_nearest_points_are_those_of_a_full_sort(points):
    features = torch.randn(2, points, 6, generator=torch.Generator().manual_seed(0)).double()
    assert torch.equal(nearest_points(features, 7).sort().values, literal_neighbours(features, 7).sort().values)


def test_edge_convolution_equals_the_one_that_builds_every_edge():
    assert_same(
        randomised(EdgeConv(5, 16)),
        lambda own, x: own(x, nearest_points(x, 4)),
        lambda own, x: literal_edge_conv(own, x, 4),
        torch.randn(3, 17, 5).double() + 2,
    )


def test_pooling_equals_the_one_that_keeps_every_point():
    assert_same(randomised(PooledLayer(5, 16)), PooledLayer.forward, literal_pool, torch.randn(3, 17, 5).double() + 2)


@pytest.mark.parametrize("path", ["cpu", "gpu", "compiler"])
def test_the_whole_encoder_equals_the_literal_one(path, monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: path == "compiler")
    monkeypatch.setattr("mv3d.models.ops.neighbours._runs_op_by_op_on_cpu", lambda _: path == "cpu")
    monkeypatch.setattr("mv3d.models.ops.neighbours._POINTS_IN_CACHE", 120)  # three clouds, and then one
    assert_same(randomised(PointEncoder()), PointEncoder.forward, literal_encoder, torch.randn(4, 40, 3).double())


def test_mixed_precision_only_chooses_a_clouds_winners():
    torch.manual_seed(0)
    layer, features = PooledLayer(32, 16), torch.randn(2, 1, 32).expand(-1, 8, -1)  # any winner has the same value
    exact = layer.norm.eval()(layer.linear(features[:, 0])).relu()
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(layer.eval()(features), exact)
