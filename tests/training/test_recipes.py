import inspect
import subprocess
import sys
import tomllib
from dataclasses import fields, replace
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from runs import SMALL, train, weights

import mv3d
from mv3d.cli.main import main
from mv3d.models import MODELS
from mv3d.runs.devices import choose_hardware
from mv3d.training.planning import make_plan
from mv3d.training.presets import PRESETS
from mv3d.training.recipes import RECIPE_KEYS, TrainingRecipe, read_recipe, recipe_toml
from mv3d.training.request import resolve
from mv3d.training.stages import Stage

STAGE = '[[stages]]\nname = "a"\nepochs = 1\nbatch_size = 4\nlearning_rate = 0.1\n'


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("model", MODELS)
def test_every_preset_that_is_printed_and_given_back_makes_the_same_plan(prepared, tmp_path, model, preset):
    shared = {"model": model, "data": prepared / "data", "views": "views-circle-32", "pretrained": False}
    printed = mv3d.recipe(**shared, preset=preset, backbone="test_resnet").toml
    (tmp_path / "recipe.toml").write_text(printed)
    by_name, by_file = (
        make_plan(resolve(mv3d.TrainSettings(**shared, **source)), choose_hardware("cpu")).run
        for source in ({"preset": preset, "backbone": "test_resnet"}, {"recipe": tmp_path / "recipe.toml"})
    )
    assert replace(by_file, settings={}, sources={}) == replace(by_name, settings={}, sources={})


@pytest.mark.parametrize("preset", PRESETS)
def test_a_printed_preset_trains_the_presets_weights_and_an_edit_counts(prepared, tmp_path, capsys, preset):
    flags = ["--model", "mvcnn", "--preset", preset, "--backbone", "test_resnet", "--no-pretrained"]
    assert main(["recipe", *flags]) == 0
    (tmp_path / "same.toml").write_text(printed := capsys.readouterr().out)
    (tmp_path / "edited.toml").write_text(printed.replace("momentum = 0.9", "momentum = 0.5"))
    train(prepared, tmp_path / "preset", preset=preset, epochs=2)
    for name in ("same", "edited"):
        train(prepared, tmp_path / name, recipe=tmp_path / f"{name}.toml", backbone=None, epochs=2)
    expected, same, edited = (weights(tmp_path / name) for name in ("preset", "same", "edited"))
    torch.testing.assert_close(same, expected, rtol=0, atol=0)
    assert not torch.equal(edited["classify.weight"], expected["classify.weight"])


def test_the_printed_default_has_the_transformers_gentler_start():
    backbone, head = tomllib.loads(mv3d.recipe(model="view-gcn").toml)["stages"]
    assert (backbone["encoder_lr_scale"], backbone["frozen_start"], head["encoder_lr_scale"]) == (0.1, 0.67, 0)


@given(
    name=st.text(st.characters(exclude_categories=["Cs"]), min_size=1),
    learning_rate=st.floats(0, 1000),
    decay=st.just("cosine") | st.tuples(st.floats(0, 2), st.integers(1, 99)),
    views_per_shape=st.none() | st.integers(1, 80),
    augment=st.sampled_from([True, False, "auto"]),
)
def test_any_recipe_survives_its_file(tmp_path_factory, **values):
    recipe = TrainingRecipe(stages=(Stage(epochs=1, batch_size=2, **values),))
    (path := tmp_path_factory.getbasetemp() / "any.toml").write_text(recipe_toml(recipe), encoding="utf-8")
    assert read_recipe(str(path)) == recipe


@pytest.mark.parametrize(("name", "kind"), [("sgd", "SGD"), ("adam", "Adam"), ("adamw", "AdamW")])
def test_the_three_flags_reach_the_optimizer_of_every_stage(prepared, tmp_path, name, kind):
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    def watch(optimizer, *_):
        seen.append((type(optimizer).__name__, *(max(g[key] for g in optimizer.param_groups) for key in keys)))

    seen, keys = [], ("lr", "weight_decay")
    flags = "--model mvcnn --views views-circle-32 --backbone test_resnet --no-pretrained --epochs 1 --device cpu"
    flags += f" --lr 0.03 --weight-decay 0.007 --optimizer {name}"
    with register_optimizer_step_pre_hook(watch):
        assert main(["train", "--data", str(prepared / "data"), "--out", str(tmp_path), *flags.split()]) == 0
    assert seen == [(kind, 0.03, 0.007)] * 2


def test_an_override_changes_one_stage_or_all_and_wins_over_a_flag(prepared, tmp_path):
    record = train(prepared, tmp_path, lr=0.02, override=["head.learning-rate=3e-3", "decay=quarter-cosine"])
    found = [(stage["learning_rate"], stage["decay"]) for stage in record["stages"]]
    assert found == [(0.02, "quarter-cosine"), (0.003, "quarter-cosine")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stages = 3", r"needs a \[\[stages\]\] table"),
        ("[[stages]", "cannot be read as TOML"),
        ('[[stages]]\nname = "a"', "stage 1 lacks epochs and batch_size and learning_rate"),
        (STAGE + "lr = 1", "stage 1: lr is no setting here"),
        (STAGE + 'optimizer = "lion"', "optimizer cannot be 'lion'"),
        (STAGE + "frozen_start = nan", "frozen_start is nan"),
        (STAGE + "decay = [0.5, 0]", "a factor and a number of epochs"),
        (STAGE + "swapped_clouds = 0.5", "needs views and points"),
        (STAGE + 'model = "mean-pool"', "last stage trains mean-pool, not mvcnn"),
        (STAGE + 'model = "dgcnn"\n' + STAGE.replace('"a"', '"b"'), "reads points, and mvcnn does not"),
        (STAGE * 2, "have one name"),
    ],
)
def test_a_faulty_recipe_is_refused_with_its_cause_and_leaves_nothing(prepared, tmp_path, text, message):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(mv3d.UsageError, match=message):
        train(prepared, tmp_path / "run", recipe=tmp_path / "recipe.toml")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("model", "override", "message"),
    [
        ("view-gcn", "views_per_shape=4", "view-gcn needs every view"),
        ("pvrnet", "single_views=true", "dgcnn reads no views"),
        ("mvcnn", "epochs", "has no value"),
        ("mvcnn", "head.epochs=2", "It has: mvcnn"),
        ("mvcnn", "epochs=0", "epochs is 0"),
    ],
)
def test_an_override_that_cannot_work_is_refused(prepared, tmp_path, model, override, message):
    with pytest.raises(mv3d.UsageError, match=message):
        train(prepared, tmp_path, model, preset="paper", override=override)


def test_a_run_resumes_when_its_recipe_has_moved_and_not_when_it_was_edited(prepared, tmp_path):
    class Stop(mv3d.Callback):
        def on_epoch(self, epoch, network):
            raise KeyboardInterrupt

    for name, text in (("first", STAGE), ("moved", STAGE), ("edited", STAGE.replace("0.1", "0.2"))):
        (tmp_path / f"{name}.toml").write_text(text)
    with pytest.raises(KeyboardInterrupt):
        train(prepared, tmp_path / "run", recipe=tmp_path / "first.toml", callbacks=Stop())
    with pytest.raises(mv3d.UsageError, match=r"a\.learning_rate 0\.1, not 0\.2"):
        train(prepared, tmp_path / "run", recipe=tmp_path / "edited.toml")
    assert train(prepared, tmp_path / "run", recipe=tmp_path / "moved.toml")["stages"][0]["learning_rate"] == 0.1


def test_the_manual_explains_every_key_of_a_recipe():
    section = (Path(__file__).parents[2] / "docs/training.md").read_text().partition("## Recipes")[2]
    assert [key for key in RECIPE_KEYS if f"`{key}`" not in section] == []


def test_keywords_and_a_settings_object_train_the_same_weights(prepared, tmp_path):
    settings = SMALL | {"model": "mvcnn", "data": prepared / "data", "views": "views-circle-32"}
    mv3d.train(**settings, out=tmp_path / "keywords")
    mv3d.train(mv3d.TrainSettings(**settings, out=tmp_path / "unused"), out=tmp_path / "object")
    torch.testing.assert_close(weights(tmp_path / "keywords"), weights(tmp_path / "object"), rtol=0, atol=0)
    assert list(inspect.signature(mv3d.train).parameters) == [field.name for field in fields(mv3d.TrainSettings)]
    with pytest.raises(TypeError, match="takes keywords, or one EvalSettings"):
        mv3d.evaluate("run")


@pytest.mark.slow
def test_a_type_checker_sees_the_keywords(tmp_path):
    calls = [
        'mv3d.train(model="pvrnet", data="d", lr=1e-3).val_accuracy',
        'mv3d.train(mv3d.TrainSettings(model="pvrnet", data="d")).val_accuracy',
        'mv3d.train(model="pvrnet", data="d", learning_rate=1e-3)',
        'mv3d.train(model="pvrnet", data="d", optimizer="lion")',
        'mv3d.train(model="pvrnet")',
        'mv3d.train(model="pvrnet", data="d").accuracy',
    ]
    (tmp_path / "script.py").write_text("\n".join(["import mv3d", *calls]))
    flags = ["--no-site-packages", "--follow-imports=silent", "--ignore-missing-imports"]  # torch would take a minute
    (tmp_path / "mv3d").symlink_to(Path(mv3d.__file__).parent)
    command = [sys.executable, "-m", "mypy", *flags, "script.py"]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert {line.split(":")[1] for line in out.splitlines() if ": error:" in line} == {"4", "5", "6", "7"}, out


def test_the_version_is_printed(capsys):
    assert (main(["--version"]), capsys.readouterr().out) == (0, f"mv3d {version('mv3d')}\n")
