import io
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import members, write_mesh

import mv3d
from mv3d.datasets.catalog import open_catalog
from mv3d.datasets.columns import find_column
from mv3d.datasets.folder import Folder
from mv3d.datasets.index import Entry, index_split
from mv3d.stream.loader import Epoch, batches
from mv3d.stream.plan import plan_epoch
from mv3d.stream.transforms import augment, model_inputs

CPU = torch.device("cpu")


def open_train(root):
    dataset = Folder.at(root / "data")
    columns = {
        "views": find_column(dataset, "views", "views-circle-32"),
        "points": find_column(dataset, "points", None),
    }
    catalog = open_catalog(dataset)
    return columns, index_split(catalog, columns, "train")


@given(st.lists(st.integers(1, 20), min_size=1, max_size=8), st.integers(1, 9), st.integers(1, 12))
def test_a_plan_repeats_no_shape_and_leaves_out_less_than_a_batch(sizes, batch, readers):
    entries = [Entry(f"{shard}-{i}", str(shard), 0, {}) for shard, size in enumerate(sizes) for i in range(size)]
    assert [entry for run in plan_epoch(entries, batch, readers, None) for entry in run] == entries
    runs = plan_epoch(entries, batch, readers, (3, 1))
    keys = [entry.key for run in runs for entry in run]
    assert len(set(keys)) == len(keys) == len(entries) // batch * batch
    assert all(len(run) % batch == 0 for run in runs)
    assert max(map(len, runs)) - min(map(len, runs)) <= batch


@pytest.mark.parametrize("workers", [0, 2])
def test_each_row_holds_one_shapes_own_views_points_and_label(prepared, workers):
    columns, entries = open_train(prepared)
    stored = members(prepared / "data/views-circle-32") | members(prepared / "data/points-64")
    keys = {np.load(io.BytesIO(stored[f"{entry.key}.points.npy"])).tobytes(): entry.key for entry in entries}
    seen = []
    for inputs, labels in batches(Epoch(columns, entries, 4, seed=(0, 0)), CPU, workers):
        assert (inputs["views"].dtype, inputs["views"].shape) == (torch.uint8, (4, 12, 1, 32, 32))
        for views, points, label in zip(inputs["views"], inputs["points"], labels, strict=True):
            seen.append(key := keys[points.numpy().tobytes()])
            assert label == int(stored[f"{key}.cls"])
            assert np.array_equal(
                views[:, 0], [Image.open(io.BytesIO(stored[f"{key}.view{i:02d}.png"])) for i in range(12)]
            )
    assert sorted(seen) == sorted(keys.values())


def test_the_order_follows_from_the_seed_and_changes_each_epoch(prepared):
    columns, entries = open_train(prepared)
    first, again, second = (
        torch.cat([batch.inputs["points"] for batch in batches(Epoch(columns, entries, 4, seed), CPU, 0)])
        for seed in ((0, 0), (0, 0), (0, 1))
    )
    assert torch.equal(first, again) and not torch.equal(first, second)


def test_a_batch_of_single_views_mixes_many_shapes(prepared):
    columns, entries = open_train(prepared)
    epoch = list(batches(Epoch(columns, entries, 2, (0, 0), single_views=True), CPU, 0))
    assert {batch.inputs["views"].shape for batch in epoch} == {(24, 1, 1, 32, 32)}
    shapes = [[cloud.numpy().tobytes() for cloud in batch.inputs["points"]] for batch in epoch]
    assert min(len(set(batch)) for batch in shapes) > 8
    assert list(Counter(shape for batch in shapes for shape in batch).values()) == [12] * 24


def test_a_cut_tar_or_a_column_behind_the_catalog_names_the_command_that_mends_it(scratch):
    tar = scratch / "data/points-64/train-000001.tar"
    whole = tar.read_bytes()
    tar.write_bytes(whole[:2048])
    with pytest.raises(mv3d.Mv3dError, match=r"train-000001\.tar.*mv3d sample-points --points 64"):
        open_train(scratch)
    tar.write_bytes(whole)
    write_mesh(scratch / "meshes/lamp/new.off")
    mv3d.scan(mv3d.ScanSettings(mesh_dir=scratch / "meshes", out=scratch / "data"))
    with pytest.raises(mv3d.Mv3dError, match="mv3d render --config circle --size 32"):
        open_train(scratch)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_changed_byte_stops_the_stream_and_names_the_shard(scratch, workers):
    with (scratch / "data/points-64/train-000001.tar").open("r+b") as tar:
        tar.seek(700)
        tar.write(b"rot")
    with pytest.raises(mv3d.Mv3dError, match=r"^\S*train-000001\.tar is damaged"):
        list(batches(Epoch(*open_train(scratch), 4), CPU, workers))


def test_views_are_resized_as_pillow_does_and_clouds_are_cut_to_a_prefix():
    stored = {"views": torch.randint(256, (1, 1, 1, 40, 40), dtype=torch.uint8), "points": torch.rand(1, 9, 3)}
    inputs = model_inputs(stored, 16, 4)
    expected = Image.fromarray(stored["views"][0, 0, 0].numpy()).resize((16, 16), Image.Resampling.BILINEAR)
    assert inputs["views"][0, 0, 0].numpy() * 255 == pytest.approx(np.array(expected), abs=1.1)
    assert torch.equal(inputs["points"], stored["points"][:, :4])


def test_augmentation_moves_a_shapes_views_together_and_mirrors_only_when_asked():
    torch.manual_seed(0)
    views = torch.zeros(40, 2, 1, 32, 32)
    views[..., 12:20, 4:10] = 1
    for mirror in (False, True):
        moved = augment({"views": views}, mirror)["views"]
        assert torch.equal(moved[:, 0], moved[:, 1])
        assert all(not torch.equal(a, b) for a, b in pairwise(moved))
        assert moved[..., 16:].any() == mirror
