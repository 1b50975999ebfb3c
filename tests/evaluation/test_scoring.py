import csv
import shutil
import subprocess
import sys
from dataclasses import astuple
from math import log2

import numpy as np
import pytest
from runs import evaluate

import mv3d


def saved(run):
    return dict(np.load(evaluate(run).folder + "/predictions.npz"))


def test_a_file_from_any_model_gets_every_score(tmp_path):
    logits = np.eye(3)[[0, 0, 1, 1, 0]] * [[5], [4], [3], [2], [1]]
    embeddings = np.array([[0.0], [1], [10], [12], [15]])
    arrays = {"keys": list("vwxyz"), "classes": ["=a", "b", "c"], "labels": ["=a", "=a", "b", "b", "b"]}
    np.savez(tmp_path / "theirs.npz", logits=logits, embeddings=embeddings, **arrays)
    scores = evaluate(tmp_path / "theirs.npz", out=tmp_path / "out")
    assert (scores.accuracy, scores.class_accuracy, scores.map) == (0.8, pytest.approx(5 / 6), 1)
    assert scores.confusion == [[2, 0, 0], [1, 2, 0], [0, 0, 0]]
    assert list(map(astuple, scores.classes)) == [
        ("=a", 2, 1, 2 / 3, 1),
        ("b", 3, 2 / 3, 1, 1),
        ("c", 0, None, None, None),
    ]
    # The lists are v w z, v w z, x y, x y and v w z.
    assert scores.shrec17["micro"].map == pytest.approx((1 + 1 + 2 / 3 + 2 / 3 + 1 / 9) / 5)
    with (tmp_path / "out/confusion.csv").open() as file:
        assert list(csv.reader(file))[:2] == [["true", "'=a", "b", "c"], ["'=a", "2", "0", "0"]]
    with pytest.raises(mv3d.UsageError, match="other files"):
        evaluate(tmp_path / "theirs.npz", out=tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keys": np.array(["a", "b"], object)}, "Python objects"),
        ({"keys": ["a", "a"]}, "key a twice"),
        ({"logits": np.zeros((2, 3))}, "a logit for each class"),
        ({"logits": np.full((2, 2), np.nan)}, "not finite"),
        ({"labels": [1, 2]}, "from 0 to 1"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, change, message):
    np.savez(
        tmp_path / "x.npz",
        **{"keys": ["a", "b"], "classes": ["c", "d"], "labels": [0, 1], "logits": np.eye(2)} | change,
    )
    with pytest.raises(mv3d.UsageError, match=message):
        evaluate(tmp_path / "x.npz")


def test_compare_pairs_shapes_and_classes_by_name_and_refuses_another_test_set(run, prepared, tmp_path):
    own = saved(run)
    stems = [source.rpartition("/")[2][:-4] for source in own["sources"]]
    logits = np.eye(3)[own["labels"]]
    logits[0] = 1 - logits[0]
    np.savez(tmp_path / "b.npz", keys=stems[::-1], classes=own["classes"][::-1], logits=logits[::-1, ::-1])
    result = mv3d.compare(mv3d.CompareSettings(first=run, second=tmp_path / "b.npz", data=prepared / "data"))
    right = own["logits"].argmax(axis=1) == own["labels"]
    assert (result.accuracy.second, result.only_first, result.only_second) == (5 / 6, right[0], (~right[1:]).sum())
    np.savez(tmp_path / "c.npz", keys=stems[1:], classes=own["classes"], logits=logits[1:])
    with pytest.raises(mv3d.UsageError, match="1 shapes are in only one"):
        mv3d.compare(mv3d.CompareSettings(first=run, second=tmp_path / "c.npz", data=prepared / "data"))


def test_other_cameras_and_poses_need_asking_for_and_score_as_robustness_does(run, prepared, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    rows = mv3d.robustness(mv3d.RobustnessSettings(run=run, mesh_dir=prepared / "meshes")).rows
    found = {row.condition: row.accuracy for row in rows}
    assert list(found)[1:5] == ["4 views", "8 views", "10 views", "12 views"]
    assert found["as trained"] == found["12 views"] == evaluate(run).accuracy
    for vary, condition, making in (
        ("cameras", "4 views", {"config": "ring-4-30"}),
        ("pose", "in any pose", {"rotate": "any"}),
    ):
        common = {
            "mesh_dir": prepared / "meshes",
            "out": tmp_path / vary,
            "size": 32,
            "backend": "cpu",
            "config": "circle",
        }
        mv3d.render_views(mv3d.RenderSettings(**common | making))
        with pytest.raises(mv3d.UsageError, match=f"give --vary {vary}"):
            evaluate(run, data=tmp_path / vary)
        scores = evaluate(run, data=tmp_path / vary, vary=vary)
        assert scores.accuracy == found[condition] and scores.report.endswith(
            f"eval-{vary}-{'views-ring-4-30-32-' * (vary == 'cameras')}test/report.html"
        )
    with pytest.raises(mv3d.UsageError, match="poses differ"):
        mv3d.compare(mv3d.CompareSettings(first=run, second=scores.folder + "/predictions.npz"))


def test_fewer_points_give_other_logits_and_saved_ones_are_not_mistaken_for_them(brief_run, tmp_path):
    logits = []
    for count in (None, 32, None):
        evaluate(brief_run("dgcnn"), point_count=count, out=tmp_path)
        logits.append(np.load(tmp_path / "predictions.npz")["logits"])
    assert np.array_equal(logits[0], logits[2]) and not np.allclose(logits[0], logits[1])


def test_shrec17_scores_of_a_worked_example(tmp_path):
    rows = ["1,10,11,test", "2,10,10,test", "3,10,12,test", "4,20,20,test", "5,10,11,train"]
    (tmp_path / "all.csv").write_text("id,synsetId,subSynsetId,split\n" + "".join(f"00000{row}\n" for row in rows))
    (tmp_path / "test_normal").mkdir()
    (tmp_path / "test_normal/000001").write_text("000003 0.1\n000005\n000004\n000003\n999999\n000002\n000001\n")
    (tmp_path / "test_normal/000004").write_text("")
    scores = mv3d.score_shrec17(mv3d.Shrec17Settings(results=tmp_path, labels=tmp_path / "all.csv"))
    # The first query's grades are 1, 0, 2, 3, and the second finds nothing.
    first = 3 / 4, 1, 6 / 7, (1 + 2 / 3 + 3 / 4) / 3, (1 + 2 / log2(3)) / (3 + 2 + 1 / log2(3))
    assert astuple(scores.micro) == astuple(scores.macro) == pytest.approx(np.array(first) / 2)


@pytest.mark.parametrize("path", ["{split}_normal/model_{id}.off", "0000000{label}/hash{id}/model.off"])
def test_written_lists_score_as_eval_says(prepared, tmp_path, path):
    rows = ["id,synsetId,subSynsetId,modelId,split"]
    for number, mesh in enumerate(sorted((prepared / "meshes").rglob("*.off"))[::2]):
        label, split = number // 5, "test" if number % 5 < 2 else "train"
        copy = tmp_path / "meshes" / path.format(split=split, id=f"{number:06d}", label=label)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(mesh, copy)
        rows.append(f"{number:06d},0000000{label},0000000{label},hash{number:06d},{split}")
    (labels := tmp_path / "all.csv").write_text("\n".join(rows))
    mv3d.sample_points(
        mv3d.SampleSettings(mesh_dir=tmp_path / "meshes", out=tmp_path / "data", labels=labels, points=24)
    )
    mv3d.train(mv3d.TrainSettings(model="dgcnn", data=tmp_path / "data", out=tmp_path / "run", epochs=1, device="cpu"))
    scores = evaluate(tmp_path / "run", shrec17=tmp_path / "results")
    official = mv3d.score_shrec17(mv3d.Shrec17Settings(results=tmp_path / "results", labels=labels))
    assert official.queries == 6 and astuple(official.macro) == pytest.approx(astuple(scores.shrec17["macro"]))


def test_saved_predictions_are_scored_without_torch_until_the_weights_change(run, brief_run, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    first = evaluate(run)
    program = (
        "import mv3d, sys; run = sys.argv[1]; mv3d.compare(mv3d.CompareSettings(first=run, second=run));"
        "print(mv3d.evaluate(mv3d.EvalSettings(run=run)).map, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, run], text=True).split() == [str(first.map), "False"]
    shutil.copy(brief_run("mvcnn") / "weights.safetensors", run)
    assert evaluate(run).accuracy == evaluate(brief_run("mvcnn")).accuracy != first.accuracy
