"""Which scored shapes a run was trained on."""

import json
import shutil

import numpy as np
import pytest
from copies import catalog_of, moved, part, save, without_workers
from runs import evaluate

import mv3d
from mv3d.cli import summaries

in_process = pytest.fixture(without_workers, scope="module", autouse=True)


def dataset(root, meshes):
    for source, mesh in meshes.items():
        save(root / "parts" / source, mesh)
    mv3d.sample_points(mesh_dir=root / "parts", out=root / "data", points=32)
    return root / "data"


def originals(numbers, split):
    return {f"{'ab'[number % 2]}/{split}/{number}.stl": part(number) for number in numbers}


def train(data, **settings):
    mv3d.train(model="dgcnn", data=data, out=data.with_name("run"), preset="quick", epochs=1, device="cpu", **settings)
    return data.with_name("run")


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Trained on the parts 0 to 5."""
    return train(dataset(tmp_path_factory.mktemp("first"), originals(range(6), "train") | originals([6, 7], "test")))


def seen_sources(run, data):
    scores = evaluate(run, data=data, out=data.with_name("eval"))
    saved, sources = (
        np.load(data.with_name("eval") / "predictions.npz"),
        {s.key: s.source for s in catalog_of(data).values()},
    )
    right = saved["logits"].argmax(axis=1) == saved["labels"]
    assert (scores.seen, scores.accuracy) == (saved["seen"].sum(), pytest.approx(right.mean()))
    assert scores.unseen_accuracy == pytest.approx(right[~saved["seen"]].mean())
    assert ("unseen accuracy" in summaries.scores(scores)) == (scores.seen > 0)
    return sorted(sources[key] for key in saved["keys"][saved["seen"]])


def test_a_clean_test_split_has_none(first):
    assert seen_sources(first, first.with_name("data")) == []


def test_copies_in_another_dataset_are_seen_even_once_the_training_files_are_gone(first, tmp_path):
    copies = {"a/test/same.stl": part(0), "b/test/inches.obj": part(1, 1), "a/test/mirrored.ply": part(2, 2)}
    others = originals([6, 7, 8], "test") | {"b/test/longer.stl": moved(part(3), np.diag([1, 1, 1.05]))}
    data = dataset(tmp_path / "here", copies | others)
    assert seen_sources(first, data) == sorted(copies)

    run = shutil.copytree(first, tmp_path / "shared")
    record = json.loads((run / "training-set.json").read_text())
    (run / "training-set.json").write_text(json.dumps(record | {"datasets": [str(tmp_path / "gone")]}))
    for folder in ("parts", "eval"):
        shutil.rmtree(tmp_path / "here" / folder)
    assert seen_sources(run, data) == sorted(copies)


def test_a_run_remembers_what_the_run_that_it_started_from_was_trained_on(first, tmp_path):
    second = train(dataset(tmp_path / "second", originals(range(10, 14), "train")), start_from=(str(first),))
    copies = {"a/test/first.obj": part(0, 1), "b/test/second.obj": part(11, 1)}
    assert seen_sources(second, dataset(tmp_path / "third", copies | originals([20], "test"))) == sorted(copies)
