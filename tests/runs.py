"""Tiny runs on the `prepared` dataset."""

import csv
import json
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import mv3d

SMALL = {"preset": "quick", "backbone": "test_resnet", "pretrained": False, "epochs": 1, "device": "cpu"}


def train(root, out, model="mvcnn", **settings):
    views = "views-dodecahedron-32" if model == "view-gcn" else "views-circle-32"
    mv3d.train(mv3d.TrainSettings(model=model, data=root / "data", out=out, views=views, **SMALL | settings))
    return json.loads((out / "run.json").read_text())


def metrics(run):
    with (run / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


@contextmanager
def temporary_registries():
    from mv3d import models
    from mv3d.models.losses import LOSSES
    from mv3d.training.callbacks import CALLBACKS

    with ExitStack() as stack:
        for names in (models.MODELS, models.ENCODERS, models._DEFAULT_ENCODERS, models.INPUT_KINDS, LOSSES, CALLBACKS):
            stack.enter_context(patch.dict(names))
        yield


def weights(run):
    from safetensors.torch import load_file

    return load_file(run / "weights.safetensors")


def evaluate(run, **settings):
    return mv3d.evaluate(mv3d.EvalSettings(run=run, device="cpu", **settings))
