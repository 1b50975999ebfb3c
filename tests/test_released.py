"""What released versions wrote must open, whole, and mean the same. Never make `fixtures/format-1.tar.xz` again.

It holds a dataset of 18 generated shapes, an MVCNN run, an index, and what the release that made them computed.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from copies import catalog_of, moved, rotation, save
from runs import evaluate
from scenes import tars, write_mesh

import mv3d
from mv3d.geometry.generated import generate


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name("fixtures") / "format-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def test_the_dataset_is_sound_and_the_run_scores_as_it_did(released):
    columns = mv3d.inspect(mv3d.InspectSettings(dataset=released / "data", out=released / "data.html")).columns
    assert [(column.shapes, column.problem) for column in columns] == [(18, None)] * 2
    scores = evaluate(released / "run", data=released / "data", split="train")
    expected = json.loads((released / "expected.json").read_text())["train"]
    assert {"accuracy": scores.accuracy, "map": scores.map} == pytest.approx(expected)
    assert (scores.seen, scores.unseen_accuracy) == (None, None)


def test_a_scan_gives_the_dataset_fingerprints_and_units_and_keeps_its_samples(released, tmp_path):
    data = shutil.copytree(released / "data", tmp_path / "data")
    before, stored, copies = catalog_of(data), tars(data / "points-32"), {}
    for source, shape in before.items():
        number = int(Path(source).stem.rpartition("_")[2])
        write_mesh(tmp_path / "meshes" / source, shape.label, number)
        copies[source] = f"{shape.label}/copy {number}.obj"
        save(tmp_path / "meshes" / copies[source], moved(generate(shape.label, number), rotation(number)))
    assert mv3d.sample_points(mesh_dir=tmp_path / "meshes", out=data, points=32, units="inch").written == 18
    after, about = catalog_of(data), json.loads((data / "dataset.json").read_text())
    assert (about["fingerprinted"], about["units"]) == (True, "inch")
    assert all(after[copies[source]].split == after[source].split == shape.split for source, shape in before.items())
    assert stored.items() <= tars(data / "points-32").items()


def test_the_run_predicts_and_the_index_finds_a_shape_that_it_holds(released):
    mesh = write_mesh(released / "query.off", "gear", 4)
    assert mv3d.load(released / "run", "cpu").predict(mesh).label == "gear"
    index = mv3d.open_index(released / "index", "cpu")
    best = index.search(mesh).results[0]
    assert (len(index), best.source, best.distance) == (18, "gear/gear_4.off", pytest.approx(0, abs=1e-3))


@pytest.mark.parametrize("name", ["view-gcn", "pvrnet", "dgcnn"])
def test_weights_of_the_same_names_give_the_same_logits(released, name):
    """These models' runs are too large to keep, so their weights are drawn in the order of their names."""
    model, random = (
        mv3d.build_model(name, 3, pretrained=False, config="circle", image_size=32),
        np.random.RandomState(0),
    )
    for key, values in sorted(model.double().eval().state_dict().items()):
        if values.is_floating_point() and not key.endswith(("cameras", "views.mean", "views.std")):
            drawn = torch.from_numpy(random.standard_normal(values.shape))
            is_scale = values.ndim == 1 and not key.endswith(("bias", "mean"))
            values.copy_(
                1 + 0.1 * drawn.tanh() if is_scale else drawn / (10 if values.ndim == 1 else values[0].numel() ** 0.5)
            )
    views, points = (
        torch.from_numpy(random.rand(1, 12, 1, 32, 32)),
        torch.from_numpy(random.standard_normal((1, 24, 3))),
    )
    expected = json.loads((released / "expected.json").read_text())["logits"][name]
    assert model({"views": views, "points": points}).logits[0].tolist() == pytest.approx(expected, rel=1e-5)
