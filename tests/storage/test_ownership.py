"""A command replaces what it wrote itself, and nothing else."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from runs import evaluate

import mv3d
from mv3d.pipelines.demo import demo
from mv3d.storage import ownership
from mv3d.storage.folder import Folder
from mv3d.storage.ownership import claim_file, claim_folder, png_of, signed_png


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refused(folder, command, match="other file"):
    before = contents(folder)
    with pytest.raises(mv3d.UsageError, match=match):
        command()
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["scores.json", "predictions.npz"])
def test_a_users_own_scores_or_predictions_do_not_make_a_folder_evals(run, tmp_path, name):
    (tmp_path / "classes.csv").write_text("mine")
    if name == "scores.json":
        (tmp_path / name).write_text(json.dumps({"accuracy": 0.5, "model": "mine"}))
    else:
        np.savez(tmp_path / name, keys=["a"], classes=["b"], logits=[[1.0]], labels=[0])
    refused(tmp_path, lambda: evaluate(run, out=tmp_path))


@pytest.mark.parametrize("name", ["classes.csv", "confusion.csv", "precision-recall.csv", "report.html", "scores.json"])
def test_eval_runs_twice_beside_notes_but_keeps_a_file_that_the_user_replaced(run, tmp_path, name):
    first = evaluate(run, out=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    assert evaluate(run, out=tmp_path) == first
    (tmp_path / name).write_text("[1]")
    refused(tmp_path, lambda: evaluate(run, out=tmp_path), name)


def test_eval_keeps_a_users_report_in_the_run(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "report.html").write_text("<title>mine · mv3d</title>")
    refused(copy, lambda: evaluate(copy), "report.html")


def test_inspect_runs_twice_and_keeps_a_runs_report(prepared, run, tmp_path):
    def inspect(name):
        return mv3d.inspect(mv3d.InspectSettings(dataset=prepared / "data", out=tmp_path / name))

    assert inspect("page.html") == inspect("page.html")
    shutil.copy(run / "report.html", tmp_path)
    refused(tmp_path, lambda: inspect("report.html"))


def test_a_picture_is_ours_until_someone_draws_on_it(tmp_path):
    file = tmp_path / "found.png"
    file.write_bytes(signed_png(Image.new("RGB", (8, 8)), "search"))
    assert claim_file(file, png_of("search")) == (Folder.at(tmp_path), "found.png")
    refused(tmp_path, lambda: mv3d.doctor(mv3d.DoctorSettings(out=file)))
    text = PngImagePlugin.PngInfo()
    text.add_text("Software", Image.open(file).info["Software"])
    Image.new("RGB", (8, 8), "red").save(file, pnginfo=text)
    refused(tmp_path, lambda: claim_file(file, png_of("search")))


@pytest.mark.parametrize(
    ("mine", "command"),
    [
        ("photo.png", lambda out: mv3d.search(mv3d.SearchSettings(index="", mesh="a.stl", picture=out / "photo.png"))),
        ("mine.onnx", lambda out: mv3d.export(mv3d.ExportSettings(run="", out=out / "mine.onnx"))),
        ("meshes/part.stl", lambda out: demo(mv3d.DemoSettings(out=out))),
        ("dataset/notes.txt", lambda out: demo(mv3d.DemoSettings(out=out))),
    ],
)
def test_a_users_file_is_refused_before_any_work(tmp_path, mine, command):
    (tmp_path / mine).parent.mkdir(exist_ok=True)
    Image.new("L", (640, 160)).save(tmp_path / mine, "png")
    refused(tmp_path, lambda: command(tmp_path))


def test_merge_keeps_a_users_merged_json_and_tars(prepared, tmp_path):
    def merge():
        mv3d.merge(mv3d.MergeSettings(dataset=prepared / "data", out=tmp_path, views="views-circle-32"))

    (tmp_path / ".DS_Store").write_text("Finder's")
    merge()
    (tmp_path / "photos-000001.tar").write_text("mine")
    merge()
    assert (tmp_path / "photos-000001.tar").read_text() == "mine"
    (tmp_path / "merged.json").write_text('{"classes": []}')
    refused(tmp_path, merge)


@pytest.mark.parametrize("kind", ["DATASET", "COLUMN", "RUN", "SCORES", "SWEEP", "MERGED", "INDEX"])
@pytest.mark.parametrize("content", [b'{"format_version": 1}', b"[[]]", b"\xff\xfe" * 9, b"a,b\n", b"PK\3\4"])
def test_no_name_alone_makes_a_folder_ours(tmp_path, kind, content):
    kind = getattr(ownership, kind)
    for name in {**kind.records, **kind.files}:
        (tmp_path / name).write_bytes(content)
        refused(tmp_path, lambda: claim_folder(Folder.at(tmp_path), kind))
        (tmp_path / name).unlink()


def test_datasets_columns_and_runs_are_known_and_not_taken_for_each_other(prepared, run):
    folders = {"DATASET": prepared / "data", "COLUMN": prepared / "data/points-64", "RUN": run}
    for kind, folder in folders.items():
        claim_folder(Folder.at(folder), getattr(ownership, kind))
        refused(folder, lambda folder=folder: claim_folder(Folder.at(folder), ownership.INDEX))


RELEASED_METRICS = "stage,epoch,loss,shapes_per_second,val_loss,val_accuracy,val_class_accuracy,data_wait\r\n"


@pytest.mark.parametrize(
    ("kind", "files"),
    [
        (ownership.RUN, {".run.lock": "", ".features/a.npy": "x"}),
        (ownership.RUN, {".run.lock": "", "metrics.csv": ""}),
        (ownership.RUN, {"metrics.csv": RELEASED_METRICS, "tensorboard/events": "x"}),
        (ownership.SWEEP, {"mvcnn/seed-0/metrics.csv": RELEASED_METRICS}),
        (
            ownership.SWEEP,
            {
                "table.csv": "name,runs,accuracy,accuracy_sd,accuracy_low",
                "table.md": "|  | runs | accuracy | 95% interval |",
            },
        ),
    ],
)
def test_what_a_killed_command_left_is_ours_until_a_users_file_takes_a_records_name(tmp_path, kind, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    claim_folder(Folder.at(tmp_path), kind)
    (tmp_path / list(kind.records)[-1]).write_text("epoch,loss\n1,2\n")
    refused(tmp_path, lambda: claim_folder(Folder.at(tmp_path), kind))


def test_what_the_release_wrote_is_ours(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/format-1-outputs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    claim_file(tmp_path / "data.html", ownership.DATASET_PAGE)
    for name, kind in {"eval": ownership.SCORES, "merged": ownership.MERGED, "index": ownership.INDEX}.items():
        claim_folder(Folder.at(tmp_path / name), kind)
        refused(tmp_path, lambda name=name: claim_folder(Folder.at(tmp_path / name), ownership.RUN))
