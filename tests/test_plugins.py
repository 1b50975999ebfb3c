"""Installed plug-ins, and registered kinds of input through every command."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from runs import evaluate, metrics, temporary_registries, train
from scenes import members, need, write_collection

import mv3d
from mv3d import plugins
from mv3d.models import MODELS
from mv3d.models.losses import LOSSES

EXAMPLE = Path(__file__).parent.parent / "examples/voxel_plugin"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts modules on the path, each with an entry point."""

    def install_all(**sources):
        (about := tmp_path / "made-1.dist-info").mkdir()
        (about / "METADATA").write_text("Metadata-Version: 2.1\nName: made\nVersion: 1\n")
        lines = [f"{name} = {name}{':register' * ('def register' in text)}" for name, text in sources.items()]
        (about / "entry_points.txt").write_text("\n".join(["[mv3d.plugins]", *lines]))
        for name, text in sources.items():
            (tmp_path / f"{name}.py").write_text(f"import mv3d\n{text}")
        monkeypatch.syspath_prepend(tmp_path)
        plugins._unloaded.cache_clear()

    with temporary_registries():
        yield install_all


def test_a_broken_plug_in_is_named_and_hides_no_other(install, caplog):
    install(a_broken="1 / 0", b_sound="def register(): mv3d.register_loss('found', max)")
    assert LOSSES.find("found") is max
    assert "The plug-in a_broken could not be loaded (ZeroDivisionError" in caplog.text


def test_a_plug_in_replaces_neither_a_programs_name_nor_a_built_in_one(install, caplog):
    install(
        a_rival="mv3d.register_model('mine', max); mv3d.register_loss('theirs', max)",
        b_rival="mv3d.register_model('mvcnn', max)",
    )
    mv3d.register_model("mine", min)
    assert LOSSES.find("theirs") is max and MODELS["mine"].build is min
    assert MODELS["mvcnn"].build is not max and "has its own model called mvcnn" in caplog.text


def test_a_model_may_read_the_input_of_a_plug_in_that_is_not_loaded_yet(install):
    install(
        a_model="def register(): mv3d.register_model('reader', max, ['cells', 'views'])",
        b_input="mv3d.register_input('cells', max, max)",
    )
    mv3d.register_model("mine", max, ["cells"])
    assert (MODELS["mine"].inputs, MODELS["reader"].inputs) == (("cells",), ("views", "cells"))


def register_boxes(scale=1):
    """Nested, so that workers get the function by value, as they get a script's."""

    def box(triangles):
        return scale * np.stack([triangles.min(axis=(0, 1)), triangles.max(axis=(0, 1))])

    def encoder(parts):
        layers = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(6, 16))
        layers.width = 16
        return layers

    class Both(mv3d.Network):
        def __init__(self, parts):
            super().__init__(boxes=parts.encoder("boxes"), views=parts.views)
            self.classify = torch.nn.Linear(16 + parts.views.width, parts.classes)

        def head(self, features):
            embedding = torch.cat([features["boxes"], features["views"].mean(dim=1)], dim=1)
            return mv3d.Output(self.classify(embedding), embedding)

    mv3d.register_input("boxes", box, encoder)
    mv3d.register_model("both", Both, ["boxes", "views"])


@pytest.fixture(scope="module")
def _boxed(prepared, tmp_path_factory):
    root = shutil.copytree(prepared, tmp_path_factory.mktemp("boxed") / "copy")
    with temporary_registries():
        register_boxes()
        assert mv3d.add_column(kind="boxes", mesh_dir=root / "meshes", out=root / "data", workers=1).written == 30
        train(root, root / "run", "both", epochs=2)
    return root


@pytest.fixture
def boxed(_boxed):
    """`prepared` with a column of bounding boxes, and a run that reads them beside views."""
    with temporary_registries():
        register_boxes()
        yield _boxed


@pytest.mark.parametrize(
    ("preset", "stages"), [("quick", ["backbone", "boxes", "head"]), ("paper", ["mvcnn", "boxes", "fusion", "both"])]
)
def test_a_registered_input_gets_a_stage_beside_views(boxed, tmp_path, preset, stages):
    record = train(boxed, tmp_path, "both", preset=preset)
    assert [row["stage"] for row in metrics(tmp_path)] == stages
    assert set(record["extractor_losses"]) == {"views", "boxes"}


def test_a_mesh_gets_the_embedding_that_its_stored_arrays_get(boxed):
    saved = np.load(f"{evaluate(boxed / 'run').folder}/predictions.npz")
    embedded = mv3d.load(boxed / "run", "cpu").embed([boxed / "meshes" / source for source in saved["sources"]])
    np.testing.assert_allclose(embedded, saved["embeddings"], atol=1e-4)


def test_a_loader_reads_a_registered_input_beside_a_named_column(_boxed):
    inputs, _ = next(iter(mv3d.data_loader(_boxed / "data", batch_size=5, views="views-circle-32", inputs=["boxes"])))
    assert {kind: x.shape for kind, x in inputs.items()} == {"views": (5, 12, 1, 32, 32), "boxes": (5, 2, 3)}


def test_a_training_shape_is_familiar_in_whatever_order_a_model_names_its_encoders(boxed):
    predictions = mv3d.load(boxed / "run", "cpu").predict(sorted((boxed / "meshes/gear").iterdir())[:5])
    assert np.median([prediction.novelty for prediction in predictions]) < 0.5


def test_inspect_and_merge_take_a_registered_input_without_its_code(_boxed, tmp_path):
    inspected = mv3d.inspect(dataset=_boxed / "data", out=tmp_path / "page.html")
    assert inspected.sound and [column.shapes for column in inspected.columns] == [30] * 4
    mv3d.merge(dataset=_boxed / "data", out=tmp_path / "merged", views="views-circle-32")
    merged, stored = members(tmp_path / "merged"), members(_boxed / "data/boxes")
    boxes = [name for name in stored if name.endswith(".boxes.npy")]
    assert len(boxes) == 30 and all(merged[name] == stored[name] for name in boxes)


def test_robustness_makes_a_registered_input_again(boxed):
    rows = mv3d.robustness(run=boxed / "run", mesh_dir=boxed / "meshes", device="cpu").rows
    assert len(rows) == 7 and rows[0].accuracy == evaluate(boxed / "run").accuracy


def test_an_edit_to_an_inputs_function_is_noticed(boxed):
    register_boxes(scale=2)
    with pytest.raises(mv3d.UsageError, match="function of the input boxes has changed"):
        mv3d.load(boxed / "run", "cpu").predict(boxed / "meshes/gear/gear_0.off")


@pytest.mark.slow
def test_a_registered_input_is_exported(boxed, tmp_path):
    runtime, classifier = need("onnxruntime"), mv3d.load(boxed / "run", "cpu")
    assert mv3d.export(run=boxed / "run", out=tmp_path / "both.onnx").inputs["boxes"] == ["batch", 2, 3]
    inputs = classifier.inputs(boxed / "meshes/gear/gear_0.off")
    logits, _ = runtime.InferenceSession(tmp_path / "both.onnx").run(None, {k: x.numpy() for k, x in inputs.items()})
    np.testing.assert_allclose(logits, classifier.network(inputs).logits.detach(), atol=1e-4)


@pytest.mark.slow
def test_a_plain_script_registers_an_input_with_no_entry_point_and_no_main_guard(tmp_path):
    write_collection(tmp_path / "parts", 10)
    calls = """
mv3d.add_column(kind="voxels", mesh_dir="parts", out="data", workers=1)
mv3d.train(model="voxels", data="data", out="run", epochs=10, batch_size=7, workers=1)
mv3d.index(run="run", mesh_dir="parts", out="index")
print(mv3d.evaluate(run="run").accuracy, mv3d.open_index("index").search("parts/gear/gear_3.off").results[0].source)
"""
    (tmp_path / "script.py").write_text((EXAMPLE / "mv3d_voxels.py").read_text() + calls)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["1.0", "gear/gear_3.off"], done.stderr


@pytest.mark.slow
def test_the_example_is_installed_and_every_command_knows_it(scratch, tmp_path):
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site"]
    source = shutil.copytree(EXAMPLE, tmp_path / "source")  # a build writes beside its source
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *offline, source], check=True)
    paths = [str(tmp_path / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]

    def command(words):
        done = subprocess.run(
            [sys.executable, "-m", "mv3d", *words.split(), "--json"],
            cwd=scratch,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) | {"log": done.stderr}

    assert command("add-column voxels --mesh-dir meshes --out data --workers 1")["written"] == 30
    trained = command(
        "train --model voxels-and-views --data data --out run --views views-circle-32 --backbone test_resnet "
        "--no-pretrained --epochs 10 --batch-size 7 --override head.learning_rate=0.01 "
        "--loss focal --callbacks weight-norm"
    )
    assert trained["log"].count("weight norm") == 30
    assert command("eval run")["accuracy"] >= 5 / 6
    assert command("predict run meshes/gear/gear_3.off")["predictions"][0]["label"] == "gear"
    command("index run --mesh-dir meshes --out index")
    found = [result["source"] for result in command("search index meshes/gear/gear_3.off --top 3")["results"]]
    assert found[0] == "gear/gear_3.off" and all(source.startswith("gear/") for source in found)
