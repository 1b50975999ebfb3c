import csv
import json
import shutil

import pytest
import safetensors.torch
import torch
from scenes import write_mesh
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mv3d
from mv3d.datasets.catalog import key_of, open_catalog
from mv3d.datasets.columns import find_column
from mv3d.datasets.folder import Folder
from mv3d.pipelines.training.presets import PRESETS
from mv3d.pipelines.training.splits import training_shapes


def train(root, out, model="mvcnn", **settings):
    small = {"preset": "quick", "backbone": "test_resnet", "pretrained": False, "epochs": 1, "device": "cpu"}
    views = "views-dodecahedron-32" if model == "view-gcn" else "views-circle-32"
    mv3d.train(mv3d.TrainSettings(model=model, data=root / "data", out=out, views=views, **small | settings))
    return json.loads((out / "run.json").read_text())


def weights(run):
    return safetensors.torch.load_file(run / "weights.safetensors")


def evaluate(run, **settings):
    return mv3d.evaluate(mv3d.EvalSettings(run=run, device="cpu", **settings))


@pytest.fixture(scope="module")
def run(prepared, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "mvcnn"
    train(prepared, out, epochs=15, batch_size=4)
    return out


@pytest.mark.parametrize(
    ("model", "preset", "stages"),
    [
        ("view-gcn", "paper", ["single-views", "view-gcn"]),
        ("view-gcn", "default", ["single-views", "head", "view-gcn"]),
        ("view-gcn", "quick", ["backbone", "head"]),
        ("pvrnet", "paper", ["mvcnn", "dgcnn", "fusion", "pvrnet"]),
        ("pvrnet", "default", ["single-views", "dgcnn", "head", "pvrnet"]),
        ("pvrnet", "quick", ["backbone", "dgcnn", "head"]),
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
    _, held = training_shapes(open_catalog(dataset), {"points": find_column(dataset, "points", None)}, True)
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
        return stage.learning_rate * stage.rate_factor(epoch, 0)

    single, whole = PRESETS["paper"]("view-gcn", 20).stages["view-gcn"]
    assert (single.epochs, single.batch_size * 20, whole.epochs, whole.batch_size) == (30, 400, 15, 20)
    assert [rate(single, epoch) for epoch in (0, 9.9, 10, 29)] == pytest.approx([1e-2, 1e-2, 5e-3, 2.5e-3])
    assert [rate(whole, epoch) for epoch in (0, 0.5, 1, 8, 15)] == pytest.approx([0, 5e-4, 1e-3, 1e-3 / 2**0.5, 0])
    mvcnn, dgcnn, fusion, joint = PRESETS["paper"]("pvrnet", 12).stages["pvrnet"]
    assert [stage.epochs for stage in (mvcnn, dgcnn, fusion, joint)] == [40, 250, 10, 90]
    assert [rate(mvcnn, 5), rate(dgcnn, 20), rate(fusion, 6), rate(joint, 0)] == pytest.approx([5e-4, 7e-4, 3e-3, 9e-4])
