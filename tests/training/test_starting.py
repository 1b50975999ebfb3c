"""--start-from."""

import json
import shutil

import pytest
import torch
from runs import train, weights
from scenes import write_mesh

import mv3d

PAPER = {"model": "dgcnn", "preset": "paper"}


def collection(root, training, tests, repeats=()):
    """Generated shapes by their numbers. A repeat is in train under another name."""
    for kind in ("bottle", "gear"):
        for split, numbers in (("train", [*training, *repeats]), ("test", tests)):
            for place, number in enumerate(numbers):
                write_mesh(root / f"meshes/{kind}/{split}/{root.name}-{place}.off", kind, number)
    mv3d.sample_points(mesh_dir=root / "meshes", out=root / "data", points=8, workers=1)
    return root


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """Trained on shapes 0 to 4 of each class."""
    root = collection(tmp_path_factory.mktemp("earlier"), range(5), [9])
    train(root, root / "run", **PAPER)
    return root


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    return collection(tmp_path_factory.mktemp("leaky"), [5, 6], [0, 1, 7])


def test_pvrnet_starts_from_existing_runs_and_its_head_stage_leaves_them_as_they_are(
    run, brief_run, prepared, tmp_path
):
    record = train(prepared, tmp_path, "pvrnet", start_from=(run, brief_run("dgcnn")))
    assert [stage["name"] for stage in record["stages"]] == ["head"]
    before, after = weights(run) | weights(brief_run("dgcnn")), weights(tmp_path)
    assert all(torch.equal(after[name], before[name]) for name in after if name.startswith("extractors."))


def test_a_run_that_saw_the_validation_shapes_cannot_start_another(prepared, tmp_path):
    train(prepared, tmp_path / "all", **PAPER)
    with pytest.raises(mv3d.UsageError, match="holds out for validation"):
        train(prepared, tmp_path / "pvr", "pvrnet", start_from=(tmp_path / "all",))
    assert train(prepared, tmp_path / "pvr")["model"] == "mvcnn"  # the refused command left its folder usable


def test_a_run_that_was_trained_on_the_test_split_is_refused_through_another_run_too(earlier, leaky, tmp_path):
    between = collection(tmp_path / "between", [5, 6], [8])
    train(between, tmp_path / "second", start_from=earlier / "run", **PAPER)
    for start in (earlier / "run", tmp_path / "second"):
        with pytest.raises(mv3d.UsageError, match="trained on 4 of this run's 6 test shapes"):
            train(leaky, tmp_path / "run", start_from=start, **PAPER)
    assert not (tmp_path / "run").exists()


def test_test_shapes_that_a_benchmark_repeats_in_its_own_train_split_are_no_reason_to_refuse(earlier, tmp_path):
    benchmark = collection(tmp_path, [5, 6], [0, 1, 7], repeats=[0, 1])
    train(benchmark, tmp_path / "run", start_from=earlier / "run", **PAPER)
    assert mv3d.evaluate(run=tmp_path / "run").seen == 4


def test_a_run_of_format_1_starts_another_only_on_the_shapes_that_it_was_trained_on(earlier, leaky, tmp_path):
    old = shutil.copytree(earlier / "run", tmp_path / "old")
    (old / "training-set.json").unlink()
    with pytest.raises(mv3d.UsageError, match="does not record its training shapes"):
        train(leaky, tmp_path / "run", start_from=old, **PAPER)
    train(earlier, tmp_path / "run", start_from=old, **PAPER)
    assert len(json.loads((tmp_path / "run/training-set.json").read_text())["meshes"]) == 10


def test_another_backbone_is_refused_and_none_means_the_earlier_runs(run, prepared, tmp_path):
    with pytest.raises(mv3d.UsageError, match=r"--backbone is test_vit, but .* has test_resnet"):
        train(prepared, tmp_path, "mean-pool", start_from=run, backbone="test_vit")
    record = train(prepared, tmp_path, "mean-pool", start_from=run, backbone=None, pretrained=True)
    assert record["architecture"]["backbone"] == "test_resnet"


def test_two_encoders_of_views_are_refused(run, brief_run, prepared, tmp_path):
    with pytest.raises(mv3d.UsageError, match="both have an encoder of views"):
        train(prepared, tmp_path, "pvrnet", start_from=(run, brief_run("mvcnn")))
