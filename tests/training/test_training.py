import copy
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from runs import evaluate, metrics, train, weights
from scenes import write_mesh
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mv3d
from mv3d.datasets.catalog import key_of, open_catalog
from mv3d.datasets.columns import find_column
from mv3d.models import Parts
from mv3d.models.backbones import Backbone
from mv3d.models.base import LinearProbe
from mv3d.models.losses import LOSSES
from mv3d.models.mvcnn import MVCNN
from mv3d.runs.devices import choose_hardware
from mv3d.settings.architecture import Architecture
from mv3d.storage.folder import Folder
from mv3d.stream.augmentation import Augmentation
from mv3d.training import compiling, loop
from mv3d.training.planning import make_plan
from mv3d.training.presets import ModelFacts, paper
from mv3d.training.request import resolve
from mv3d.training.splits import divide
from mv3d.training.stages import Stage
from mv3d.training.trainer import Trainer

CPU = choose_hardware("cpu", exact=True)


@pytest.mark.parametrize(
    ("model", "preset", "stages"),
    [
        ("view-gcn", "paper", ["single-views", "view-gcn"]),
        ("view-gcn", "quick", ["backbone", "head"]),
        ("pvrnet", "paper", ["mvcnn", "dgcnn", "fusion", "pvrnet"]),
        ("pvrnet", "default", ["backbone", "dgcnn", "head"]),
        ("mvcnn", "paper", ["mvcnn"]),
        ("dgcnn", "default", ["dgcnn"]),
    ],
)
def test_one_command_runs_all_the_stages_of_a_preset(prepared, tmp_path, model, preset, stages):
    record = train(prepared, tmp_path, model, preset=preset)
    assert [row["stage"] for row in metrics(tmp_path)] == stages
    assert len(record["validation_keys"]) == (0 if preset == "paper" else 3)
    assert evaluate(tmp_path).scored == 6


def test_a_run_learns_and_its_folder_says_how_it_was_made(run, prepared):
    record = json.loads((run / "run.json").read_text())
    column = json.loads((prepared / "data/views-circle-32/column.json").read_text())
    assert (record["classes"], record["settings"]["epochs"]) == (["bottle", "chair", "gear"], 15)
    assert record["recipes"]["views"] | {"format_version": 1} == column
    losses = [event.value for event in EventAccumulator(str(run / "tensorboard")).Reload().Scalars("backbone/loss")]
    assert len(losses) == 15 and losses[-1] < 0.8 * losses[0]
    assert evaluate(run).accuracy >= 5 / 6


@pytest.mark.parametrize("is_resumed", [False, True])
def test_each_stage_ends_with_the_weights_of_its_best_validation_epoch(prepared, tmp_path, monkeypatch, is_resumed):
    losses, states, validated = {"backbone": [3, 1, 2, 4], "head": [2, 1, 1, 3]}, {}, loop._validated

    def scripted(epoch, trainer, *given):
        states[epoch.stage, epoch.epoch] = copy.deepcopy(trainer.network.state_dict())
        return validated(epoch, trainer, *given)._replace(val_loss=losses[epoch.stage][epoch.epoch - 1])

    class Stop(mv3d.Callback):
        def on_epoch(self, epoch, network):
            if (epoch.stage, epoch.epoch) == ("backbone", 3):
                raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_validated", scripted)
    if is_resumed:
        with pytest.raises(KeyboardInterrupt):
            train(prepared, tmp_path, epochs=4, callbacks=Stop())
    train(prepared, tmp_path, epochs=4)
    saved, stem = weights(tmp_path), "extractors.views.net.conv1.0.weight"
    torch.testing.assert_close(saved, states["head", 3], rtol=0, atol=0)
    assert all(torch.equal(saved[name], states["backbone", 2][name]) for name in saved if "extractors" in name)
    assert not torch.equal(saved[stem], states["backbone", 4][stem])
    assert not torch.equal(saved["classify.weight"], states["head", 4]["classify.weight"])


def test_the_validation_accuracy_of_the_kept_epoch_is_what_eval_gives(run):
    best = min((row for row in metrics(run) if row["stage"] == "head"), key=lambda row: float(row["val_loss"]))
    scores = evaluate(run, split="val")
    assert (scores.scored, scores.accuracy) == (3, float(best["val_accuracy"]))


def test_the_seed_decides_the_weights_and_the_test_split_plays_no_part(scratch, tmp_path):
    first = train(scratch, tmp_path / "a")
    for tar in scratch.glob("data/*/test-*"):
        tar.unlink()
    train(scratch, tmp_path / "b")
    other = train(scratch, tmp_path / "c", seed=1)
    torch.testing.assert_close(weights(tmp_path / "a"), weights(tmp_path / "b"), rtol=0, atol=0)
    assert not torch.equal(weights(tmp_path / "a")["classify.weight"], weights(tmp_path / "c")["classify.weight"])
    assert first["validation_keys"] == other["validation_keys"]


def test_duplicates_never_straddle_the_validation_split(tmp_path):
    for kind in ("bottle", "gear"):
        for number in range(30):
            write_mesh(tmp_path / f"meshes/{kind}/train/{number}.off", kind, number % 10)
    mv3d.sample_points(mv3d.SampleSettings(mesh_dir=tmp_path / "meshes", out=tmp_path / "data", points=8))
    dataset = Folder.at(tmp_path / "data")
    columns, settings = {"points": find_column(dataset, "points", None)}, mv3d.TrainSettings(model="dgcnn", data="")
    held = divide(open_catalog(dataset), columns, True, settings).validation
    numbers = {key_of(f"{kind}/train/{n}.off"): (kind, n % 10) for kind in ("bottle", "gear") for n in range(30)}
    assert len(held) == 6 and len({numbers[entry.key] for entry in held}) == 2


def test_neither_a_finished_run_nor_other_files_are_overwritten(run, prepared, tmp_path):
    with pytest.raises(mv3d.UsageError, match="finished run"):
        train(prepared, run)
    (tmp_path / "metrics.csv").write_text("mine")
    with pytest.raises(mv3d.UsageError, match="other files"):
        train(prepared, tmp_path)
    assert (tmp_path / "metrics.csv").read_text() == "mine"


def test_classes_are_matched_by_name_and_another_recipe_is_refused(run, prepared, tmp_path):
    for kind in ("chair", "gear"):
        shutil.copytree(prepared / "meshes" / kind, tmp_path / "meshes/test" / kind)
    common = {"mesh_dir": tmp_path / "meshes", "out": tmp_path / "data", "config": "circle", "backend": "cpu"}
    mv3d.render_views(mv3d.RenderSettings(size=16, **common))
    with pytest.raises(mv3d.UsageError, match="size 16, not 32"):
        evaluate(run, data=tmp_path / "data")
    (tmp_path / "meshes/test/gear/bad.off").write_text("OFF\n")
    mv3d.render_views(mv3d.RenderSettings(size=32, **common))
    scores = evaluate(shutil.copytree(run, tmp_path / "moved"), data=tmp_path / "data")
    assert (scores.scored, scores.listed) == (20, 21) and scores.accuracy >= 0.85


def test_the_paper_schedules_are_the_published_ones():
    def rate(stage, epoch):
        return stage.learning_rate * stage.lr_factor(epoch, 0)

    single, whole = paper(ModelFacts("view-gcn", ("views",), 20)).stages
    assert (single.epochs, single.batch_size * 20, whole.epochs, whole.batch_size) == (30, 400, 15, 20)
    assert [rate(single, epoch) for epoch in (0, 9.9, 10, 29)] == pytest.approx([1e-2, 1e-2, 5e-3, 2.5e-3])
    assert [rate(whole, epoch) for epoch in (0, 0.5, 1, 8, 15)] == pytest.approx([0, 5e-4, 1e-3, 1e-3 / 2**0.5, 0])
    mvcnn, dgcnn, fusion, joint = paper(ModelFacts("pvrnet", ("views", "points"), 12)).stages
    assert [stage.epochs for stage in (mvcnn, dgcnn, fusion, joint)] == [40, 250, 10, 90]
    assert [rate(mvcnn, 5), rate(dgcnn, 20), rate(fusion, 6), rate(joint, 0)] == pytest.approx([5e-4, 7e-4, 3e-3, 9e-4])


def test_a_frozen_backbone_stays_as_it_was_and_sees_each_shape_once(prepared, tmp_path, monkeypatch):
    seen, forward = [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda own, views: seen.append(views.shape[:2]) or forward(own, views))
    for name, epochs in (("a", 1), ("b", 3)):
        record = train(prepared, tmp_path / name, "view-gcn", freeze=True, epochs=epochs)
    assert [stage["name"] for stage in record["stages"]] == ["head"]
    assert sum(shapes for shapes, views in seen if views == 20) == 2 * 24
    short, long = weights(tmp_path / "a"), weights(tmp_path / "b")
    assert all(torch.equal(short[name], long[name]) for name in long if name.startswith("extractors."))
    assert not torch.equal(short["classify.weight"], long["classify.weight"])


@pytest.mark.parametrize("passes", [2, 3])
def test_accumulation_gives_the_whole_batchs_step(passes):
    torch.manual_seed(0)
    model = mv3d.build_model("mvcnn", 3, backbone="test_vit", pretrained=False, image_size=32).double()
    stage = Stage(name="", model="", epochs=1, batch_size=7, learning_rate=0.1, optimizer="sgd")
    inputs, results = {"views": torch.rand(7, 2, 1, 32, 32).double()}, []
    for count in (1, passes):
        trainer = Trainer(copy.deepcopy(model), stage, CPU, passes=count)
        results.append([trainer.step(inputs, torch.arange(7) % 3), *trainer.network.parameters()])
    torch.testing.assert_close(*results)


def test_a_small_dataset_gets_30_steps_for_each_epoch_of_the_preset(prepared):
    settings = {"views": "views-circle-32", "backbone": "test_resnet", "pretrained": False}
    plan = make_plan(resolve(mv3d.TrainSettings(model="mvcnn", data=prepared / "data", **settings)), CPU)
    assert [(stage.epochs, stage.batch_size) for stage in plan.stages] == [(180, 16), (180, 21)]


class FirstStep(mv3d.Callback):
    """Keeps the weights after one step, and ends the run."""

    def on_step(self, step, network):
        self.network = network
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("backbone", "pretrained", "frozen", "lr"),
    [("test_vit", True, 2 / 3, 1e-4), ("test_resnet", True, 0, 3e-4), ("test_vit", False, 0, 1e-3)],
)
def test_a_pretrained_transformer_keeps_its_start_and_learns_slowly(
    prepared, tmp_path, backbone, pretrained, frozen, lr
):
    """Adam's first step moves a weight by the learning rate."""
    timm.models._hub.save_for_hf(timm.create_model(backbone), tmp_path / "hub", safe_serialization=True)
    settings = {"backbone": f"local-dir:{tmp_path / 'hub'}", "pretrained": pretrained, "weight_decay": 0}
    with pytest.raises(KeyboardInterrupt):
        train(prepared, tmp_path / "run", callbacks=(first := FirstStep()), **settings)
    before = Parts(Architecture(3, settings["backbone"], 32), pretrained, seed=0).views
    pairs = zip(before.parameters(), first.network.encoders["views"].parameters(), strict=True)
    moves = torch.cat([(new - old).abs().max().expand(old.numel()) for old, new in pairs])
    assert moves.max().item() == pytest.approx(lr, rel=0.01)
    assert moves.nonzero()[0].item() / len(moves) == pytest.approx(frozen, abs=0.08)


@pytest.mark.parametrize(("has_instructions", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_steps_use_mixed_precision_where_the_processor_has_it_and_eval_never_does(
    prepared, tmp_path, monkeypatch, has_instructions, dtype
):
    seen, head = set(), MVCNN.head

    def watched(network, features):
        seen.add(((output := head(network, features)).logits.dtype, network.training))
        return output

    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_instructions)
    monkeypatch.setattr(MVCNN, "head", watched)
    train(prepared, tmp_path)
    assert seen == {(dtype, True), (dtype, False)}
    assert {value.dtype for value in weights(tmp_path).values()} == {torch.float32, torch.int64}
    seen.clear()
    evaluate(tmp_path)
    assert seen == {(torch.float32, False)}


def test_sgd_goes_on_as_if_new_after_the_gradient_scaler_skips_the_first_step():
    torch.manual_seed(0)
    model, features = LinearProbe("x", SimpleEncoder(), 3), torch.randn(6, 4) / 100
    stage = Stage(name="", epochs=1, batch_size=6, learning_rate=0.1, optimizer="sgd", weight_decay=0)
    trainer = Trainer(copy.deepcopy(model), stage, replace(CPU, half=torch.float16))
    torch.use_deterministic_algorithms(True)  # which fills uninitialised memory with NaN
    try:
        trainer.step({"x": features * 1e5}, torch.arange(6) % 3)
        torch.testing.assert_close(trainer.network.state_dict(), model.state_dict(), rtol=0, atol=0)
        trainer.step({"x": features}, torch.zeros(6, dtype=torch.long))
    finally:
        torch.use_deterministic_algorithms(False)
    torch.nn.functional.cross_entropy(model.classify(features), torch.zeros(6, dtype=torch.long)).backward()
    expected = [weight - 0.1 * weight.grad for weight in model.parameters()]
    torch.testing.assert_close(list(trainer.network.parameters()), expected, atol=2e-4, rtol=0)


class SimpleEncoder(torch.nn.Identity):
    width = 4


def test_a_class_weighs_as_the_root_of_its_size_except_in_paper(tmp_path, monkeypatch):
    for kind, count in (("bottle", 2), ("gear", 4)):
        for number in range(count):
            write_mesh(tmp_path / f"meshes/{kind}/train/{number}.off", kind, number)
    mv3d.sample_points(mesh_dir=tmp_path / "meshes", out=tmp_path / "data", points=8, workers=1)
    monkeypatch.setitem(LOSSES, "is-gear", lambda output, labels: labels + 0 * output.logits.sum(dim=1))
    for preset, share in (("quick", 2 / (2 + 2**0.5)), ("paper", 4 / 6)):
        train(tmp_path, tmp_path / preset, "dgcnn", preset=preset, loss="is-gear")
        assert float(metrics(tmp_path / preset)[0]["loss"]) == pytest.approx(share)


@pytest.mark.parametrize(("preset", "pose"), [("quick", "any"), ("paper", "none")])
def test_a_dataset_of_random_poses_is_augmented_with_new_ones_except_by_paper(
    prepared, tmp_path, monkeypatch, preset, pose
):
    used, call = set(), Augmentation.__call__
    monkeypatch.setattr(Augmentation, "__call__", lambda change, inputs: used.add(change) or call(change, inputs))
    mv3d.sample_points(mesh_dir=prepared / "meshes", out=tmp_path / "data", points=8, rotate="any", workers=1)
    train(tmp_path, tmp_path / "run", "dgcnn", preset=preset)
    assert used == {Augmentation(pose)}


def test_a_runs_probabilities_are_calibrated_on_its_validation_shapes(run):
    """Three right answers, each doubted by 1/5, leave a mean confidence of about 4/5."""
    scores = evaluate(run, split="val")
    logits = torch.from_numpy(np.load(f"{scores.folder}/predictions.npz")["logits"])
    confidence = (logits / json.loads((run / "run.json").read_text())["temperature"]).softmax(dim=1).amax(dim=1)
    assert (scores.accuracy, confidence.mean().item()) == (1, pytest.approx(0.8, abs=0.05))


@pytest.mark.slow
def test_without_a_compiler_auto_trains_eagerly_and_always_is_an_error(prepared, tmp_path, monkeypatch, caplog):
    from torch._inductor import config

    monkeypatch.setattr(compiling, "_DEVICES_THAT_GAIN", ("cpu",))
    monkeypatch.setattr(compiling, "_STEPS_THAT_REPAY_COMPILING", 1)
    monkeypatch.setattr(compiling, "_compiler_problem", compiling._compiler_problem.__wrapped__)
    with config.patch({"cpp.cxx": (str(tmp_path / "no-compiler"),)}), caplog.at_level("INFO", "mv3d"):
        train(prepared, tmp_path / "auto", epochs=2)
        with pytest.raises(mv3d.Mv3dError, match=r"Install a C\+\+ compiler"):
            train(prepared, tmp_path / "always", compile="always")
    assert "Training without torch.compile" in caplog.text
    train(prepared, tmp_path / "never", epochs=2, compile="never")
    torch.testing.assert_close(weights(tmp_path / "auto"), weights(tmp_path / "never"), rtol=0, atol=0)


@pytest.mark.parametrize(("optimizer", "share"), [("adamw", 0.02), ("adam", 1)])
def test_relation_layers_learn_slowly_under_adamw_and_keep_their_place_in_checkpoints(optimizer, share):
    torch.manual_seed(0)
    model = mv3d.build_model("pvrnet", 3, backbone="test_resnet", pretrained=False, image_size=32)
    recipe = {"optimizer": optimizer, "learning_rate": 0.1, "weight_decay": 0.0, "encoder_lr_scale": 0}
    stage = Stage(name="head", model="pvrnet", epochs=1, batch_size=3, **recipe)
    trainer, before = Trainer(model, stage, CPU), copy.deepcopy(model.state_dict())
    features = {"views": torch.randn(3, 12, model.encoders["views"].width), "points": torch.randn(3, 1024)}
    trainer.step(features, torch.arange(3))

    moved = {name: (value - before[name]).abs().max().item() for name, value in model.named_parameters()}
    assert (moved["relate.first.weight"], moved["project.weight"]) == pytest.approx((0.1 * share, 0.1), rel=1e-3)
    shapes = [value.shape for value in model.parameters() if value.requires_grad]
    assert [trainer.optimizer_state()[f"{number}.exp_avg"].shape for number in range(len(shapes))] == shapes
