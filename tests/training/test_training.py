import copy
import csv
import json
import shutil

import pytest
import torch
from runs import evaluate, train, weights
from scenes import write_mesh
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mv3d
from mv3d.datasets.catalog import key_of, open_catalog
from mv3d.datasets.columns import find_column
from mv3d.models import MODELS
from mv3d.models.backbones import Backbone
from mv3d.runs.devices import choose_hardware
from mv3d.storage.folder import Folder
from mv3d.training.planning import make_plan
from mv3d.training.presets import ModelFacts, paper
from mv3d.training.request import resolve
from mv3d.training.splits import divide
from mv3d.training.stages import Stage
from mv3d.training.trainer import Trainer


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
    with (tmp_path / "metrics.csv").open() as file:
        assert [row["stage"] for row in csv.DictReader(file)] == stages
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


def test_the_saved_weights_are_those_of_the_best_validation_epoch(run):
    with (run / "metrics.csv").open() as file:
        best = min(
            (row for row in csv.DictReader(file) if row["stage"] == "head"), key=lambda row: float(row["val_loss"])
        )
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


def test_pvrnet_starts_from_existing_runs_and_its_head_stage_leaves_them_as_they_are(run, prepared, tmp_path):
    train(prepared, tmp_path / "dgcnn", "dgcnn")
    record = train(prepared, tmp_path / "pvr", "pvrnet", start_from=(run, tmp_path / "dgcnn"))
    assert [stage["name"] for stage in record["stages"]] == ["head"]
    before, after = weights(run) | weights(tmp_path / "dgcnn"), weights(tmp_path / "pvr")
    assert all(torch.equal(after[name], before[name]) for name in after if name.startswith("extractors."))


def test_a_run_that_saw_the_validation_shapes_cannot_start_another(prepared, tmp_path):
    train(prepared, tmp_path / "all", "dgcnn", preset="paper")
    with pytest.raises(mv3d.UsageError, match="holds out for validation"):
        train(prepared, tmp_path / "pvr", "pvrnet", start_from=(tmp_path / "all",))
    assert train(prepared, tmp_path / "pvr")["model"] == "mvcnn"  # the refused command left its folder usable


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
        trainer = Trainer(copy.deepcopy(model), stage, choose_hardware("cpu", exact=True), passes=count)
        results.append([trainer.step(inputs, torch.arange(7) % 3), *trainer.network.parameters()])
    torch.testing.assert_close(*results)


def test_a_small_dataset_gets_more_epochs_and_a_transformer_a_gentler_start(prepared):
    def stages(**settings):
        own = mv3d.TrainSettings(
            model="mvcnn", data=prepared / "data", views="views-circle-32", pretrained=False, **settings
        )
        return make_plan(resolve(own), choose_hardware("cpu")).stages

    assert all(stage.epochs * (21 // stage.batch_size) >= 100 for stage in stages(backbone="test_resnet"))
    assert [Backbone(name, 32, False).is_transformer for name in ("test_vit", "test_resnet")] == [True, False]


def test_a_model_from_outside_is_trained_scored_and_loaded(prepared, tmp_path, monkeypatch):
    class Sum(mv3d.Network):
        def __init__(self, parts):
            super().__init__(views=parts.views)
            self.classify = torch.nn.Linear(parts.views.width, parts.classes)

        def head(self, features):
            return mv3d.Output(self.classify(pooled := features["views"].sum(dim=1)), pooled)

    mv3d.register_model("sum", Sum)
    try:
        train(prepared, tmp_path, "sum")
        assert evaluate(tmp_path).scored == 6 and isinstance(mv3d.load(tmp_path).network, Sum)
    finally:
        del MODELS["sum"]
    with pytest.raises(mv3d.UsageError, match="register_model"):
        mv3d.load(tmp_path)


@pytest.mark.parametrize(("optimizer", "share"), [("adamw", 0.02), ("adam", 1)])
def test_relation_layers_learn_slowly_under_adamw_and_keep_their_place_in_checkpoints(optimizer, share):
    torch.manual_seed(0)
    model = mv3d.build_model("pvrnet", 3, backbone="test_resnet", pretrained=False, image_size=32)
    recipe = {"optimizer": optimizer, "learning_rate": 0.1, "weight_decay": 0.0, "encoder_lr_scale": 0}
    stage = Stage(name="head", model="pvrnet", epochs=1, batch_size=3, **recipe)
    trainer, before = Trainer(model, stage, choose_hardware("cpu", exact=True)), copy.deepcopy(model.state_dict())
    features = {"views": torch.randn(3, 12, model.encoders["views"].width), "points": torch.randn(3, 1024)}
    trainer.step(features, torch.arange(3))

    moved = {name: (value - before[name]).abs().max().item() for name, value in model.named_parameters()}
    assert (moved["relate.first.weight"], moved["project.weight"]) == pytest.approx((0.1 * share, 0.1), rel=1e-3)
    shapes = [value.shape for value in model.parameters() if value.requires_grad]
    assert [trainer.optimizer_state()[f"{number}.exp_avg"].shape for number in range(len(shapes))] == shapes
