import math

import pytest
import torch
from literal import assert_same, randomised
from torch.nn.functional import cross_entropy, leaky_relu

from mv3d.geometry.rigs import rig_cameras
from mv3d.models.losses import training_loss
from mv3d.models.view_gcn import LocalConvolution, MessagePassing, ViewGCN
from mv3d.models.view_graph import farthest_views, level_sizes, neighbourhoods
from mv3d.settings import ViewGCNVariant

WIDTH = 8


def rig(name):
    return torch.tensor(rig_cameras(name, 8).positions) / 3


def gap(a, b):
    return round(math.dist(a.tolist(), b.tolist()), 4)


def literal_neighbours(cameras, i, size):
    return [i, *sorted(set(range(len(cameras))) - {i}, key=lambda j: (gap(cameras[i], cameras[j]), j))][:size]


def literal_farthest(cameras, count):
    chosen = [0]
    while len(chosen) < count:
        others = set(range(len(cameras))) - set(chosen)
        chosen.append(max(others, key=lambda j: (min(gap(cameras[j], cameras[i]) for i in chosen), -j)))
    return chosen


def normalise_rows(norm, rows):
    return leaky_relu(torch.nn.BatchNorm1d.forward(norm, rows.flatten(0, 1)), 0.2).view_as(rows)


def literal_convolution(layer, features, cameras, size, edges="learned"):
    """Eq. 1 to 3."""
    mixed = []
    for f, v in zip(features, cameras, strict=True):
        adjacency = f.new_zeros(len(v), len(v))
        for i in range(len(v)):
            for j in literal_neighbours(v, i, size):
                relation = torch.cat([v[i], v[j], v[i] - v[j], (v[i] - v[j]).norm()[None]])
                fixed = {"binary": 1, "distance": math.exp(-relation[-1])}
                adjacency[i, j] = fixed[edges] if edges in fixed else layer.edge_weight(relation)[0]
        mixed.append(adjacency @ f @ layer.project.weight.T)
    return normalise_rows(layer.activate[0], torch.stack(mixed))


def literal_messages(layer, features):
    """Eq. 4 and 5."""

    def message(sender, receiver):
        hidden = torch.cat([sender, receiver])
        for linear in (layer.pair, layer.relate[1], layer.relate[3]):
            hidden = leaky_relu(linear(hidden), 0.2)
        return hidden

    joined = [torch.stack([torch.cat([f_i, sum(message(f_j, f_i) for f_j in f)]) for f_i in f]) for f in features]
    return normalise_rows(layer.fuse[1], layer.fuse[0](torch.stack(joined)))


def literal_sampling(layer, f, v, size, count):
    """Eq. 6, for one shape: the chosen nodes, and every selector's logits."""
    first, _, second = layer.select
    chosen, logits = [], []
    for slot, centre in enumerate(literal_farthest(v, count)):
        around = literal_neighbours(v, centre, size)
        hidden = [leaky_relu(f[q] @ first.weight[slot] + first.bias[slot, 0], 0.2) for q in around]
        guesses = [h @ second.weight[slot] + second.bias[slot, 0] for h in hidden]
        chosen.append(around[max(range(len(around)), key=lambda k: guesses[k].softmax(0).max())])
        logits += guesses
    return chosen, logits


def literal_loss(model, features, labels, size, counts, variant):
    """Eq. 7 and 8, with the view loss averaged."""
    cameras, pooled, view_losses = model.cameras.expand(len(features), -1, -1), [], []
    for level in range(len(counts) + 1):
        if variant.local_convolution:
            features = literal_convolution(model.convolutions[level], features, cameras, size, variant.edges)
        if not variant.pool_after_messages:
            pooled.append(features.max(dim=1).values)
        if variant.message_passing and (level < len(counts) or variant.pool_after_messages):
            features = literal_messages(model.messages[level], features)
        if variant.pool_after_messages:
            pooled.append(features.max(dim=1).values)
        if level < len(counts):
            kept = []
            for f, v, label in zip(features, cameras, labels, strict=True):
                chosen, logits = literal_farthest(v, counts[level]), []
                if variant.coarsening == "selective":
                    chosen, logits = literal_sampling(model.samplings[level], f, v, size, counts[level])
                kept.append((f[chosen], v[chosen]))
                view_losses += [cross_entropy(guess, label) for guess in logits if variant.view_loss]
            features, cameras = map(torch.stack, zip(*kept, strict=True))
    return cross_entropy(model.classify(torch.cat(pooled, dim=1)), labels) + sum(view_losses) / (len(view_losses) or 1)


def test_neighbours_on_the_circle_are_the_adjacent_cameras():
    found = neighbourhoods(rig("circle")[None], 3)[0].tolist()
    assert found == [[i, *sorted([(i - 1) % 12, (i + 1) % 12])] for i in range(12)]


@pytest.mark.parametrize("name", ["circle", "dodecahedron"])
@pytest.mark.parametrize("seed", range(8))
def test_ties_go_to_the_lower_index_whatever_the_rounding(name, seed):
    torch.manual_seed(seed)
    cameras = rig(name)[torch.randint(12, (seed + 2,))] if seed else rig(name)  # with repeats, as coarse graphs have
    noisy = (cameras + 1e-6 * torch.randn_like(cameras)).float()[None]
    with torch.autocast("cpu", torch.bfloat16):
        assert neighbourhoods(noisy, 4)[0].tolist() == [literal_neighbours(cameras, i, 4) for i in range(len(cameras))]
        assert farthest_views(noisy, len(cameras))[0].tolist() == literal_farthest(cameras, len(cameras))


def test_levels_have_the_papers_sizes():
    assert [level_sizes(12, 3, 0.5), level_sizes(20, 3, 0.5)] == [[12, 6, 3], [20, 10, 5]]
    assert [level_sizes(20, 4, 0.6), level_sizes(20, 5, 0.7)] == [[20, 12, 7, 4], [20, 14, 10, 7, 5]]


def test_local_convolution_is_equations_1_to_3():
    layer, cameras = randomised(LocalConvolution(WIDTH)), rig("dodecahedron").view(2, 10, 3)
    assert_same(
        layer,
        lambda own, f: own(f, cameras, neighbourhoods(cameras, 4)),
        lambda own, f: literal_convolution(own, f, cameras, 4),
        torch.randn(2, 10, WIDTH).double(),
    )


def test_message_passing_is_equations_4_and_5():
    assert_same(
        randomised(MessagePassing(WIDTH)), MessagePassing.forward, literal_messages, torch.randn(2, 5, WIDTH).double()
    )


@pytest.mark.parametrize(
    ("name", "counts", "settings"),
    [
        ("circle", (6, 3), {}),
        ("dodecahedron", (10, 5), {}),
        ("irregular", (6, 3), {}),
        ("circle", (6, 3), {"local_convolution": False}),
        ("circle", (6, 3), {"message_passing": False}),
        ("circle", (6, 3), {"coarsening": "farthest"}),
        ("circle", (6, 3), {"edges": "binary"}),
        ("circle", (6, 3), {"edges": "distance"}),
        ("circle", (6, 3), {"view_loss": False}),
        ("circle", (6, 3), {"pool_after_messages": True}),
        ("circle", (), {"levels": 1}),
        ("circle", (7, 4, 2), {"levels": 4, "sampling_rate": 0.6}),
    ],
)
def test_the_whole_head_and_its_loss_are_equations_1_to_8(name, counts, settings):
    backbone, variant = torch.nn.Identity(), ViewGCNVariant(**settings)
    backbone.width = WIDTH
    model, labels = randomised(ViewGCN(backbone, 3, rig(name), WIDTH, variant)), torch.tensor([2, 0])
    features = torch.randn(2, len(rig(name)), WIDTH).double()
    assert_same(
        model,
        lambda own, f: training_loss(own.head({"views": f}), labels),
        lambda own, f: literal_loss(own, f, labels, 3 if name == "circle" else 4, counts, variant),
        features,
    )
    training_loss(model.head({"views": features}), labels).backward()
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)  # which DDP needs
