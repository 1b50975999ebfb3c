"""Seeded loss curves, as the first release computed them. A change to them changes what a recipe trains."""

import csv

import pytest
import torch
from scenes import write_mesh

import mv3d

CURVES = {
    ("view-gcn", "quick"): {
        "backbone": [1.12584, 1.09265, 0.86822, 1.09637, 0.70133, 1.09595],
        "head": [2.33215, 0.86514, 1.3446, 0.89186, 1.09711, 0.65355],
    },
    ("view-gcn", "paper"): {"single-views": [1.24814, 0.96683, 0.68761], "view-gcn": [2.49042, 1.97272, 1.52033]},
    ("pvrnet", "quick"): {
        "backbone": [1.12584, 1.09265, 0.86822, 1.09637, 0.70133, 1.09595],
        "dgcnn": [1.13105, 3.68592, 0.71947, 7.13131, 0.57867, 6.21682],
        "head": [1.22905, 5.06834, 0.83095, 3.97858, 0.68945, 2.95391],
    },
    ("pvrnet", "paper"): {
        "mvcnn": [1.3687, 1.25918, 1.08067],
        "dgcnn": [1.11408, 0.67793, 0.50046],
        "fusion": [1.3937, 0.58721, 0.34045],
        "pvrnet": [0.44827, 0.37686, 0.24953],
    },
}
"""By stage: each epoch's loss and, where shapes are held out, its validation loss."""


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("curves")
    for kind in ("bottle", "chair", "gear"):
        for number, split in enumerate(["train"] * 4 + ["val", "test"]):
            write_mesh(root / f"meshes/{kind}/{split}/{kind}_{number}.off", kind, number)
    common = {"mesh_dir": root / "meshes", "out": root / "data"}
    mv3d.render_views(mv3d.RenderSettings(config="circle", size=32, backend="cpu", **common))
    mv3d.sample_points(mv3d.SampleSettings(points=24, **common))
    return root / "data"


def dropout(values, p, training, inplace):
    """torch draws its own masks through MKL, which only some processors have."""
    return values * (torch.rand_like(values) >= p) / (1 - p) if training else values


@pytest.fixture
def float64(monkeypatch):
    """In float32, another processor's rounding changes which view or point wins a maximum, and soon the loss by 15%."""
    to_numpy, from_numpy, to_float = torch.Tensor.numpy, torch.from_numpy, torch.Tensor.float
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    monkeypatch.setattr(torch.nn.functional, "dropout", dropout)
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)
    monkeypatch.setattr(torch.Tensor, "numpy", lambda x: to_numpy(to_float(x) if x.is_floating_point() else x))
    monkeypatch.setattr(torch, "from_numpy", lambda x: from_numpy(x.astype("f8") if x.dtype.kind == "f" else x))
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("model", "preset"), CURVES)
def test_a_seeded_run_has_the_released_loss_curve(dataset, tmp_path, float64, model, preset):
    small = {"backbone": "test_resnet", "pretrained": False, "epochs": 3, "batch_size": 12, "device": "cpu"}
    released = ("crop=false", "backbone.single_views=false", "balance_classes=true") if preset == "quick" else ()
    mv3d.train(mv3d.TrainSettings(model=model, data=dataset, out=tmp_path, preset=preset, override=released, **small))
    curves = {}
    with (tmp_path / "metrics.csv").open() as file:
        for row in csv.DictReader(file):
            curves.setdefault(row["stage"], []).extend(float(row[key]) for key in ("loss", "val_loss") if row[key])
    assert curves == {stage: pytest.approx(losses, rel=2e-4) for stage, losses in CURVES[model, preset].items()}
