"""The sets that `mv3d sweep` knows by name, and those that a TOML file gives. The last row is the reference."""

import json
from dataclasses import fields
from typing import Any

from mv3d.errors import UsageError
from mv3d.models import MODELS
from mv3d.plugins import load_plugins
from mv3d.settings import TrainSettings
from mv3d.settings.files import read_toml, typed_settings
from mv3d.training.recipes import RECIPE_KEYS

Rows = dict[str, dict[str, Any]]
"""By a row's name, its train settings."""

_GCN, _PVR = {"model": "view-gcn"}, {"model": "pvrnet"}
_SET_BY_THE_SWEEP = {"out", "seed", "fold", "trial"}

SETS: dict[str, Rows] = {
    "view-gcn-ablation": {
        "MVCNN": {"model": "mvcnn"},
        "no local convolution": _GCN | {"local_convolution": False},
        "no message passing": _GCN | {"message_passing": False},
        "farthest-point coarsening": _GCN | {"coarsening": "farthest"},
        "binary edges": _GCN | {"edges": "binary"},
        "distance edges": _GCN | {"edges": "distance"},
        "one level": _GCN | {"levels": 1},
        "two levels": _GCN | {"levels": 2},
        "no view loss": _GCN | {"view_loss": False},
        "pooling after messages": _GCN | {"pool_after_messages": True},
        "rate 0.6": _GCN | {"sampling_rate": 0.6, "levels": 4},
        "rate 0.7": _GCN | {"sampling_rate": 0.7, "levels": 5},
        "view-GCN": _GCN,
    },
    "pvrnet-ablation": {
        "DGCNN": {"model": "dgcnn"},
        "MVCNN": {"model": "mvcnn"},
        "late fusion": _PVR | {"fusion": "late"},
        "single-view fusion": _PVR | {"largest_set": 1},
        "sets of 2 views": _PVR | {"largest_set": 2},
        "sets of 2 and 3 views": _PVR | {"largest_set": 3},
        "PVRNet": _PVR,
    },
    "backbones": {
        "AlexNet": _GCN | {"backbone": "alexnet"},
        "ResNet-50": _GCN | {"backbone": "resnet50.tv_in1k"},
        "ResNet-18": _GCN | {"backbone": "resnet18.tv_in1k"},
    },
}


def rows_of(name: str) -> Rows:
    if name not in SETS and name not in MODELS and not name.endswith(".toml"):
        load_plugins()
    if name in SETS or name in MODELS:
        return SETS.get(name) or {name: {"model": name}}
    if not name.endswith(".toml"):
        raise UsageError(f"There is no set called {name!r}. Choose from: {', '.join([*SETS, *MODELS])}, FILE.toml.")
    rows = read_toml(name)
    if not rows or not all(isinstance(row, dict) and "model" in row for row in rows.values()):
        raise UsageError(f'{name} needs a [table] for each row, with model = "…" and any other settings of train.')
    return {title: _row(row, f"{name}, [{title}]") for title, row in rows.items()}


def _row(table: dict[str, Any], where: str) -> dict[str, Any]:
    """A key of the recipe that is no setting of train, and any STAGE.KEY, becomes an override."""
    allowed = [field for field in fields(TrainSettings) if field.name not in _SET_BY_THE_SWEEP]
    recipe_keys = RECIPE_KEYS - {field.name for field in allowed}
    stages = {name: values for name, values in table.items() if isinstance(values, dict)}
    changes = {key: value for key, value in table.items() if key.replace("-", "_") in recipe_keys and key not in stages}
    row = typed_settings({key: x for key, x in table.items() if key not in changes | stages}, allowed, where)
    changes |= {f"{name}.{key}": value for name, values in stages.items() for key, value in values.items()}
    overrides = (f"{key}={json.dumps(value, ensure_ascii=False, default=str)}" for key, value in changes.items())
    return row | {"override": (*row.get("override", ()), *overrides)}
