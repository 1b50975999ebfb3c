"""mv3d's loaders and models in someone else's loop."""

import json
import os
import subprocess
import sys

import pytest
import torch

import mv3d

DDP_LOOP = """
import json, sys, torch, mv3d
from torch import distributed

loader = mv3d.data_loader(sys.argv[1], batch_size=4, views="views-circle-32", points="points-64")
distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=int(sys.argv[3]), world_size=2)
report = {"shapes": [], "weights": []}
for name, unused in (("view-gcn", True), ("pvrnet", False)):
    model = mv3d.build_model(name, 3, backbone="test_resnet", pretrained=False, config="circle", image_size=32)
    model = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=unused)
    optimizer, shapes = torch.optim.SGD(model.parameters(), 0.1), []
    for inputs, labels in loader:
        mv3d.training_loss(model(inputs), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        shapes += inputs["points"][:, 0, 0].tolist()
    report["shapes"].append(shapes)
    report["weights"].append(sum(weight.sum().item() for weight in model.parameters()))
print(json.dumps(report))
distributed.destroy_process_group()
"""


def loader_of(prepared, **options):
    return mv3d.data_loader(prepared / "data", points="points-64", **{"batch_size": 4} | options)


def shapes(loader):
    """Each is known by the sum of its cloud."""
    return [total for inputs, _ in loader for total in inputs["points"].sum(dim=(1, 2)).tolist()]


@pytest.mark.parametrize(
    ("split", "ranks", "counts"), [("train", 3, [8] * 3), ("train", 5, [4] * 5), ("test", 4, None)]
)
def test_each_rank_of_torchrun_gets_other_shapes(prepared, monkeypatch, split, ranks, counts):
    everything, shares = shapes(loader := loader_of(prepared, split=split)), []
    for rank in range(ranks):
        for name, value in {"RANK": rank, "WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1"}.items():
            monkeypatch.setenv(name, str(value))
        loader.set_epoch(0)
        shares.append(shapes(loader))
        assert len(loader) == len(list(loader))
    joined = [shape for share in shares for shape in share]
    assert len(set(joined)) == len(joined) and set(joined) <= set(everything)
    assert list(map(len, shares)) == counts if counts else joined == everything
    assert shapes(loader_of(prepared, split=split, distributed=False)) == everything


def test_set_epoch_gives_the_order_of_that_pass_on_the_loader_and_on_its_sampler(prepared):
    loader = loader_of(prepared)
    passes = [shapes(loader) for _ in range(3)]
    assert len(set(map(tuple, passes))) == 3
    (resumed := loader_of(prepared)).set_epoch(2)
    assert shapes(resumed) == passes[2]
    begun = iter(resumed)  # Lightning does this before it sets the epoch
    resumed.sampler.set_epoch(1)
    assert [shapes(begun), shapes(resumed)] == passes[1:]


def test_a_plain_loop_fits_a_built_model(prepared):
    torch.manual_seed(0)
    loader = mv3d.data_loader(prepared / "data", batch_size=8, views="views-circle-32")
    model = mv3d.build_model("mvcnn", len(loader.classes), backbone="test_resnet", pretrained=False, image_size=32)
    optimizer, losses = torch.optim.Adam(model.parameters(), 3e-3), []
    for inputs, labels in (batch for _ in range(6) for batch in loader):
        losses.append(mv3d.training_loss(model(inputs), labels))
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    assert sum(losses[-3:]) < 0.5 * sum(losses[:3])


@pytest.mark.slow
def test_two_ddp_processes_see_other_shapes_and_end_with_the_same_weights(prepared, tmp_path):
    command = [sys.executable, "-c", DDP_LOOP, prepared / "data", tmp_path / "meeting"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([*command, rank], env=environment, stdout=subprocess.PIPE) for rank in "01"]
    first, second = (json.loads(rank.communicate(timeout=200)[0]) for rank in ranks)
    assert first["weights"] == second["weights"]
    for ours, theirs in zip(first["shapes"], second["shapes"], strict=True):
        assert (len(ours), len(theirs), len({*ours, *theirs})) == (12, 12, 24)
