"""A researcher's models, encoders, losses and callbacks, in mv3d's loop."""

import copy

import pytest
import torch
from runs import evaluate, metrics, temporary_registries, train, weights
from torch import nn

import mv3d


class Tiny(nn.Module):
    """Of views or of points. The first one built is the one that a run starts from."""

    width = 8

    def __init__(self, kind, built):
        super().__init__()
        self.kind, self.layer = kind, nn.Linear(32 * 32 if kind == "views" else 3, self.width)
        built.append(copy.deepcopy(self.layer.weight))

    def forward(self, values):
        return self.layer(values.flatten(2)) if self.kind == "views" else self.layer(values).amax(dim=1)


class Pooled(mv3d.Network):
    def __init__(self, classes, width, **encoders):
        super().__init__(**encoders)
        self.classify = nn.Linear(width, classes)

    def head(self, features):
        embedding = sum(values.mean(dim=1) if values.ndim == 3 else values for values in features.values())
        return mv3d.Output(self.classify(embedding), embedding)


@pytest.mark.parametrize("preset", ["default", "quick", "paper"])
@pytest.mark.parametrize("kinds", [["views"], ["points"], ["views", "points"]], ids="+".join)
def test_a_models_own_encoders_are_the_ones_that_are_trained(prepared, tmp_path, preset, kinds):
    built, trained = [], {}

    class Watch(mv3d.Callback):
        def on_epoch(self, epoch, network):
            for layer in network.modules():
                if isinstance(layer, Tiny) and layer.layer.weight.requires_grad:
                    trained[layer.kind] = epoch.loss

    mv3d.register_model("own", lambda parts: Pooled(3, 8, **{kind: Tiny(kind, built) for kind in kinds}), kinds)
    record = train(prepared, tmp_path, "own", preset=preset, callbacks=[Watch()])
    for kind, first in zip(kinds, built, strict=True):
        assert (weights(tmp_path)[f"extractors.{kind}.layer.weight"] - first).abs().max() > 1e-5
    assert record["extractor_losses"] == trained and list(trained) == kinds
    assert record["architecture"]["backbone"] is None and evaluate(tmp_path).scored == 6


def test_an_encoder_that_needs_every_view_is_trained_with_its_own_head(prepared, tmp_path):
    def build(parts):
        encoder = nn.Sequential(nn.Flatten(), nn.Linear(12 * 32 * 32, 8))
        first.append(encoder[1].weight.detach().clone())
        return Pooled(parts.classes, 8, views=encoder)

    first = []
    mv3d.register_model("stacked", build)
    train(prepared, tmp_path, "stacked")
    assert not torch.equal(weights(tmp_path)["extractors.views.1.weight"], first[0])


@pytest.mark.parametrize(("model", "kind"), [("view-gcn", "views"), ("pvrnet", "points")])
def test_a_registered_encoder_serves_a_built_in_model_and_is_loaded_again(prepared, tmp_path, model, kind):
    built = []
    mv3d.register_encoder("tiny", lambda parts: Tiny(kind, built), kind)
    train(prepared, tmp_path, model, encoder="tiny")
    loaded = mv3d.load(tmp_path, "cpu").network.encoders[kind]
    assert isinstance(loaded, Tiny) and not torch.equal(loaded.layer.weight, built[0])


def test_a_model_from_outside_learns_and_is_scored_and_loaded(prepared, tmp_path):
    """It holds its backbone under a second name too, as much research code does."""
    first = {}

    def build(parts):
        network = Pooled(parts.classes, parts.views.width, views=parts.views)
        network.backbone = parts.views
        first.update(first or copy.deepcopy(network.state_dict()))
        return network

    with temporary_registries():
        mv3d.register_model("pooled", build)
        train(prepared, tmp_path, "pooled", epochs=10, batch_size=4)
        assert evaluate(tmp_path).accuracy >= 5 / 6 and isinstance(mv3d.load(tmp_path).network, Pooled)
    for name in ("classify.weight", "extractors.views.net.conv1.0.weight"):
        assert not torch.equal(weights(tmp_path)[name], first[name])
    with pytest.raises(mv3d.UsageError, match="register_model"):
        mv3d.load(tmp_path)


def test_a_registered_loss_is_the_one_that_is_minimised(prepared, tmp_path):
    mv3d.register_loss("class-2", lambda output, labels: -output.logits.log_softmax(dim=1)[:, 2])
    train(prepared, tmp_path, loss="class-2", epochs=3, lr=0.01, override="validate=false")
    assert [row[2] for row in evaluate(tmp_path).confusion] == [2, 2, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "plain"}, "subclass of mv3d.Network"),
        ({"model": "blind"}, "has encoders of points"),
        ({"encoder": "narrow"}, "has no `width`"),
        ({"model": "dgcnn", "encoder": "narrow"}, "reads views, and dgcnn does not"),
        ({"loss": "column"}, r"shape \(64, 1\)"),
        ({"loss": "absent"}, "no loss called 'absent'"),
        ({"callbacks": [print]}, "mv3d.Callback subclass"),
    ],
)
def test_a_faulty_registration_gets_its_cause(prepared, tmp_path, settings, message):
    mv3d.register_model("plain", lambda parts: nn.Linear(1, 1))
    mv3d.register_model("blind", lambda parts: Pooled(3, 8, points=nn.Identity()))
    mv3d.register_encoder("narrow", lambda parts: nn.Identity())
    mv3d.register_loss("column", lambda output, labels: output.logits[:, :1])
    with pytest.raises(mv3d.UsageError, match=message):
        train(prepared, tmp_path, **settings)


def test_callbacks_hear_of_every_step_and_epoch_in_order(prepared, tmp_path):
    heard = []

    class Listen(mv3d.Callback):
        def on_step(self, step, network):
            heard.append(step)

        def on_epoch(self, epoch, network):
            heard.append(epoch)

    mv3d.register_callback("listen", Listen)
    train(prepared, tmp_path, callbacks="listen", epochs=2, batch_size=10, lr=0.1, override="warmup_epochs=1")
    expected = [(stage, epoch, step) for stage in ("backbone", "head") for epoch in (1, 2) for step in (1, 2, None)]
    assert [(event.stage, event.epoch, getattr(event, "step", None)) for event in heard] == expected
    assert [heard[i].learning_rate for i in (0, 1, 3, 4)] == pytest.approx([0.05, 0.1, 0.1, 0.05])
    assert heard[2].loss == float(metrics(tmp_path)[0]["loss"]) == pytest.approx((heard[0].loss + heard[1].loss) / 2)
