import json
import statistics
from collections import Counter

import numpy as np
import pytest
import timm
import torch
from runs import SMALL, evaluate, metrics, train, weights

import mv3d
from mv3d.datasets.catalog import open_catalog
from mv3d.datasets.columns import find_column
from mv3d.storage.folder import Folder
from mv3d.training.splits import divide
from mv3d.training.sweep_sets import SETS
from mv3d.training.trainer import Trainer


def divided(prepared, **settings):
    dataset = Folder.at(prepared / "data")
    own = mv3d.TrainSettings(model="dgcnn", data="", **settings)
    division = divide(open_catalog(dataset), {"points": find_column(dataset, "points", None)}, True, own)
    assert len({entry.key for part in division[:3] for entry in part}) == sum(map(len, division[:3]))
    return division


def test_folds_divide_train_evenly_by_class_and_leave_the_test_split_alone(prepared):
    folds = [divided(prepared, fold=f"{i}/4").fold for i in range(4)]
    assert len({entry.key for fold in folds for entry in fold if entry.shard.startswith("train")}) == 24
    assert all(Counter(entry.label for entry in fold) == {0: 2, 1: 2, 2: 2} for fold in folds)


def test_ten_trials_over_all_splits_hold_out_each_of_ten_objects_of_a_class_once(prepared):
    trials = [divided(prepared, trial=i, all_splits=True).fold for i in range(10)]
    assert all(sorted(entry.label for entry in trial) == [0, 1, 2] for trial in trials)
    assert len({entry.key for trial in trials for entry in trial}) == 30


@pytest.mark.parametrize("name", ["view-gcn-ablation", "pvrnet-ablation"])
def test_every_row_of_a_papers_table_is_another_model(name):
    models = set()
    for row in SETS[name].values():
        torch.manual_seed(0)
        model = mv3d.build_model(**row, classes=3, backbone="test_resnet", pretrained=False, image_size=32)
        output = model.head({"views": torch.rand(2, 20, 96), "points": torch.rand(2, 1024)})
        models.add((output.logits.sum().item(), output.side_logits is None))
    assert len(models) == len(SETS[name]) == (13 if name == "view-gcn-ablation" else 7)


def test_a_sweep_shares_first_stages_changes_no_weight_by_it_and_resumes(prepared, tmp_path, monkeypatch):
    trained, start = [], Trainer.__init__
    monkeypatch.setattr(Trainer, "__init__", lambda own, *given: trained.append(given[1].name) or start(own, *given))
    rows = '[dgcnn]\nmodel = "dgcnn"\n["a|<b>"]\nmodel = "mvcnn"\n[late]\nmodel = "pvrnet"\nfusion = "late"'
    (tmp_path / "set.toml").write_text(rows)
    common = {
        "set": tmp_path / "set.toml",
        "data": prepared / "data",
        "out": tmp_path / "out",
        "views": "views-circle-32",
    }
    mv3d.sweep(mv3d.SweepSettings(**common, **SMALL))
    assert trained == ["dgcnn", "backbone", "head", "head"]
    result = mv3d.sweep(mv3d.SweepSettings(seeds=2, **common, **SMALL))
    assert len(trained) == 8
    train(prepared, tmp_path / "alone", "pvrnet", fusion="late", seed=1)
    torch.testing.assert_close(weights(tmp_path / "alone"), weights(tmp_path / "out/late/seed-1"), rtol=0, atol=0)

    scores = [evaluate(tmp_path / f"out/a-b/seed-{seed}").map for seed in range(2)]
    assert (result.rows[1].map, result.rows[1].map_sd) == (statistics.fmean(scores), statistics.stdev(scores))
    assert result.rows[1].difference == pytest.approx(result.rows[1].accuracy - result.rows[2].accuracy)
    assert r"| a\|\<b\> | 2 |" in (tmp_path / "out/table.md").read_text()
    assert len((tmp_path / "out/table.csv").read_text().splitlines()) == 4
    with pytest.raises(mv3d.UsageError, match="--epochs 1, not 2"):
        mv3d.sweep(mv3d.SweepSettings(**common, **SMALL | {"epochs": 2}))


def sweep(prepared, folder, rows, **settings):
    (folder / "set.toml").write_text(rows)
    common = {"data": prepared / "data", "out": folder / "out", "views": "views-circle-32"}
    return mv3d.sweep(set=folder / "set.toml", **common | SMALL | settings)


@pytest.mark.parametrize("freeze", [False, True])
def test_backbones_with_equal_weights_and_other_layers_share_nothing(prepared, tmp_path, monkeypatch, freeze):
    """Blur pooling has no weights. Both networks are made narrow, to be quick."""
    create, names = timm.create_model, ("resnet18", "resnetblur18")
    narrow = {"channels": (8, 8, 8, 8), "layers": (1, 1, 1, 1)}
    monkeypatch.setattr(timm, "create_model", lambda name, **options: create(name, **options | narrow))
    rows = "".join(f'[{name}]\nmodel = "mvcnn"\nbackbone = "{name}"\n' for name in names)
    sweep(prepared, tmp_path, rows, freeze=freeze)
    train(prepared, tmp_path / "alone", backbone="resnetblur18", freeze=freeze, override=["pose_search=false"])
    evaluate(tmp_path / "alone")
    runs = [*(tmp_path / f"out/{name}/seed-0" for name in names), tmp_path / "alone"]
    plain, blurred, alone = (np.load(run / "eval-test/predictions.npz")["logits"] for run in runs)
    assert np.allclose(blurred, alone, atol=1e-5) and not np.allclose(blurred, plain, atol=1e-4)


def test_rows_vary_any_value_of_the_recipe_and_each_ends_as_it_would_alone(prepared, tmp_path):
    rows = {
        "plain": ("", {}),
        "fast": ("lr = 0.01", {"lr": 0.01}),
        "sharp": ("label_smoothing = 0.0", {"override": "label_smoothing=0"}),
        "long": ("head.epochs = 2\nhead.decay = [0.5, 1]", {"override": ["head.epochs=2", "head.decay=[0.5, 1]"]}),
        "small": ("image_size = 24", {"image_size": 24}),
        "all": ("validate = false", {"override": "validate=false"}),
    }
    sweep(prepared, tmp_path, "".join(f'[{name}]\nmodel = "mvcnn"\n{text}\n' for name, (text, _) in rows.items()))
    for name, (_, settings) in rows.items():
        train(prepared, tmp_path / name, **settings)
        torch.testing.assert_close(weights(tmp_path / f"out/{name}/seed-0"), weights(tmp_path / name), rtol=0, atol=0)
    assert len({metrics(tmp_path / name)[-1]["loss"] for name in rows}) == len(rows)
    with pytest.raises(mv3d.UsageError, match=r"label_smoothing=0\.0.*label_smoothing=0\.2"):
        sweep(prepared, tmp_path, '[sharp]\nmodel = "mvcnn"\nlabel_smoothing = 0.2')


def test_a_faulty_last_row_is_refused_before_the_first_is_trained(prepared, tmp_path):
    with pytest.raises(mv3d.UsageError, match="stage haed"):
        sweep(prepared, tmp_path, '[a]\nmodel = "mvcnn"\n[b]\nmodel = "mvcnn"\nhaed.epochs = 2')
    assert not (tmp_path / "out").exists()


def test_a_sweep_of_an_earlier_recipe_gives_its_table_but_takes_no_more_seeds(prepared, tmp_path):
    common = {"set": "pvrnet", "data": prepared / "data", "out": tmp_path, "views": "views-circle-32"} | SMALL
    table, path = mv3d.sweep(mv3d.SweepSettings(**common)).table, tmp_path / "pvrnet/seed-0/run.json"
    record = json.loads(path.read_text())
    for stage in record["stages"]:
        del stage["swapped_clouds"]
    path.write_text(json.dumps(record))
    assert mv3d.sweep(mv3d.SweepSettings(**common)).table == table
    with pytest.raises(mv3d.UsageError, match="another release's"):
        mv3d.sweep(mv3d.SweepSettings(seeds=2, **common))
    assert not (tmp_path / "pvrnet/seed-1").exists()


def test_a_sweep_of_format_1_takes_more_seeds(prepared, tmp_path):
    common = {"set": "mvcnn", "data": prepared / "data", "out": tmp_path, "views": "views-circle-32"} | SMALL
    mv3d.sweep(**common)
    record = json.loads((path := tmp_path / "mvcnn/seed-0/run.json").read_text())
    for stage in record["stages"]:
        stage |= {"extractor_rate": stage.pop("encoder_lr_scale"), "turn": stage.pop("rotate"), "min_steps": 180}
        del stage["momentum"], stage["loss"]
    path.write_text(json.dumps(record))
    assert mv3d.sweep(seeds=2, **common).rows[0].runs == 2


def test_cross_validation_scores_each_run_on_its_own_fold(prepared, tmp_path):
    result = mv3d.sweep(mv3d.SweepSettings(set="dgcnn", data=prepared / "data", out=tmp_path, folds=2, **SMALL))
    scores = [json.loads(path.read_text()) for path in tmp_path.glob("dgcnn/*/eval-test/scores.json")]
    assert [own["scored"] for own in scores] == [12, 12]
    assert result.rows[0].accuracy == statistics.fmean(own["accuracy"] for own in scores)
