import pytest
import torch
from literal import assert_same, randomised

from mv3d.models.pvrnet import PVRNet


def extractor(width):
    module = torch.nn.Identity()
    module.width = width
    return module


def literal_head(model, views, clouds):
    def mlp(net, *parts):
        return net.second(net.first(torch.cat(parts)).relu())

    fused = []
    for p, shape_views in zip(clouds, model.project(views), strict=True):
        scores = [mlp(model.relate, p, v).sigmoid() for v in shape_views]  # eq. 1
        enhanced = [v * (1 + score) for v, score in zip(shape_views, scores, strict=True)]  # eq. 2
        single = torch.stack([mlp(model.fuse_single, p, v).relu() for v in enhanced]).max(dim=0).values  # eq. 3, 4
        best = [enhanced[i] for i in sorted(range(len(scores)), key=lambda i: -scores[i].item())]
        sets = [fuse(torch.cat([p, *best[:k]])).relu() for k, fuse in enumerate(model.fuse_sets, 2)]  # eq. 5
        fused.append(torch.cat([single, sum(sets) / len(sets)] if sets else [single]))  # eq. 6, 7
    return model.classify(model.embed(torch.stack(fused)))


@pytest.mark.parametrize("largest_set", [1, 2, 4])
def test_the_head_is_equations_1_to_7(largest_set):
    model = randomised(PVRNet(extractor(6), extractor(8), 3, largest_set))
    assert [fuse.in_features for fuse in model.fuse_sets] == [24, 32, 40][: largest_set - 1]
    assert_same(
        model,
        lambda own, views, clouds: own.head({"views": views, "points": clouds}).logits,
        literal_head,
        torch.randn(5, 12, 6).double(),
        torch.randn(5, 8).double(),
    )


def test_the_cloud_can_change_the_ranking_of_views():
    model = randomised(PVRNet(extractor(6), extractor(8), 3))
    features = {"views": torch.randn(1, 12, 6).double().expand(2, -1, -1), "points": torch.randn(2, 8).double()}
    first, second = model.head(features).explanation["relation_scores"].argsort(dim=1)
    assert not torch.equal(first, second)


def test_views_keep_their_ranking_when_every_score_rounds_to_one():
    model = randomised(PVRNet(extractor(6), extractor(8), 3)).float().eval()
    torch.nn.init.constant_(model.relate.second.bias, 30)
    views, clouds = torch.randn(2, 12, 6), torch.randn(2, 8)
    forwards, backwards = (model.head({"views": own, "points": clouds}) for own in (views, views.flip(1)))
    assert (forwards.explanation["relation_scores"] == 1).all()
    torch.testing.assert_close(forwards.logits, backwards.logits)
