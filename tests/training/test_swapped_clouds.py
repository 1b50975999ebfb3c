import pytest
import torch
from runs import train, weights

import mv3d
from mv3d.runs.devices import choose_hardware
from mv3d.training import session
from mv3d.training.history import EpochMetrics
from mv3d.training.stages import Stage
from mv3d.training.trainer import Trainer


class _Sum(mv3d.Network):
    """Its logits are the sum of its two features."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))

    def head(self, features):
        return mv3d.Output(logits := self.scale * (features["views"] + features["points"]), logits)


@pytest.mark.parametrize("passes", [1, 3])
def test_a_shape_with_a_swapped_cloud_counts_half_as_each_of_its_two_classes(passes):
    torch.manual_seed(0)
    views, points, labels, by_class = torch.randn(6, 6), torch.randn(6, 6), torch.randperm(6), torch.rand(6)
    stage = Stage(name="", model="", epochs=1, batch_size=6, learning_rate=0.1, encoder_lr_scale=0, swapped_clouds=0.5)
    trainer = Trainer(_Sum(), stage, choose_hardware("cpu", exact=True), by_class, passes)
    loss = trainer.step({"views": views, "points": points}, labels)

    expected = sum(
        -by_class[label] * (views[row] + points[cloud]).log_softmax(0)[label] / 12
        for row, cloud in enumerate([2, 0, 1, 3, 4, 5])
        for label in (labels[row], labels[cloud])
    )
    torch.testing.assert_close(loss, expected)


@pytest.mark.parametrize(
    ("backbone", "dgcnn", "freeze", "share"),
    [(0.6, 0.8, False, 0.5), (0.8, 1.4, False, 0), (1.4, 0.8, False, 0), (0.6, 0.6, True, 0)],
)
def test_clouds_are_swapped_only_after_both_encoders_learnt_about_equally(
    prepared, tmp_path, monkeypatch, backbone, dgcnn, freeze, share
):
    losses, shares = {"backbone": backbone, "dgcnn": dgcnn, "head": 1.0}, {}

    def fit(trainer, *_):
        shares[name := trainer.stage.name] = trainer.stage.swapped_clouds
        yield EpochMetrics(name, 1, losses[name], 1.0, 1.0, 0.5, 0.5)

    monkeypatch.setattr(session, "fit", fit)
    train(prepared, tmp_path, "pvrnet", freeze=freeze)
    assert (shares["dgcnn"], shares["head"]) == (0, share)


def test_starting_from_both_baselines_gives_the_weights_of_one_command(prepared, tmp_path, monkeypatch):
    monkeypatch.setattr(session, "_LEVEL_LOSSES", 10)
    for model in ("mvcnn", "dgcnn", "pvrnet"):
        train(prepared, tmp_path / model, model)
    train(prepared, tmp_path / "started", "pvrnet", start_from=(tmp_path / "mvcnn", tmp_path / "dgcnn"))
    torch.testing.assert_close(weights(tmp_path / "started"), weights(tmp_path / "pvrnet"), rtol=0, atol=0)
