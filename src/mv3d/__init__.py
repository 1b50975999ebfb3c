"""mv3d: from a folder of 3D meshes to a trained shape classifier and a shape search.

Each command is one function that takes one settings object, or its fields as keywords. Functions load on first use,
so that the offline stage never pays for importing torch.
"""

import gc
from importlib import import_module
from typing import TYPE_CHECKING, Any

from mv3d.errors import MeshError, Mv3dError, UsageError
from mv3d.settings import (
    CompareSettings,
    DemoSettings,
    DoctorSettings,
    EvalSettings,
    ExportSettings,
    ImportSettings,
    IndexSettings,
    InspectSettings,
    MergeSettings,
    PredictSettings,
    RecipeSettings,
    RenderSettings,
    RobustnessSettings,
    SampleSettings,
    ScanSettings,
    SearchSettings,
    Shrec17Settings,
    SweepSettings,
    TrainSettings,
)

if TYPE_CHECKING:
    from mv3d.models import Parts, register_encoder, register_model
    from mv3d.models.base import Network, Output
    from mv3d.models.losses import register_loss, training_loss
    from mv3d.pipelines.demo import demo
    from mv3d.pipelines.doctor import doctor
    from mv3d.pipelines.experiments.robustness import robustness
    from mv3d.pipelines.experiments.sweep import sweep
    from mv3d.pipelines.inference.classifier import load, predict
    from mv3d.pipelines.inference.export import export
    from mv3d.pipelines.inference.indexing import index
    from mv3d.pipelines.inference.searching import open_index, search
    from mv3d.pipelines.inference.shapes import render_mesh, sample_mesh
    from mv3d.pipelines.inspection import inspect
    from mv3d.pipelines.merging import merge
    from mv3d.pipelines.prepare.commands import import_images, render_views, sample_points, scan
    from mv3d.pipelines.scoring.evaluation import compare, evaluate
    from mv3d.pipelines.scoring.ranked_lists import score_shrec17
    from mv3d.pipelines.training.callbacks import Callback, Step, register_callback
    from mv3d.pipelines.training.history import EpochMetrics
    from mv3d.pipelines.training.pieces import build_model, data_loader
    from mv3d.pipelines.training.printing import recipe
    from mv3d.pipelines.training.train import train

__all__ = [
    "Callback",
    "CompareSettings",
    "DemoSettings",
    "DoctorSettings",
    "EpochMetrics",
    "EvalSettings",
    "ExportSettings",
    "ImportSettings",
    "IndexSettings",
    "InspectSettings",
    "MergeSettings",
    "MeshError",
    "Mv3dError",
    "Network",
    "Output",
    "Parts",
    "PredictSettings",
    "RecipeSettings",
    "RenderSettings",
    "RobustnessSettings",
    "SampleSettings",
    "ScanSettings",
    "SearchSettings",
    "Shrec17Settings",
    "Step",
    "SweepSettings",
    "TrainSettings",
    "UsageError",
    "build_model",
    "compare",
    "data_loader",
    "demo",
    "doctor",
    "evaluate",
    "export",
    "import_images",
    "index",
    "inspect",
    "load",
    "merge",
    "open_index",
    "predict",
    "recipe",
    "register_callback",
    "register_encoder",
    "register_loss",
    "register_model",
    "render_mesh",
    "render_views",
    "robustness",
    "sample_mesh",
    "sample_points",
    "scan",
    "score_shrec17",
    "search",
    "sweep",
    "train",
    "training_loss",
]

_MODULES = {
    "pipelines.prepare.commands": ("scan", "render_views", "sample_points", "import_images"),
    "pipelines.merging": ("merge",),
    "pipelines.inspection": ("inspect",),
    "pipelines.doctor": ("doctor",),
    "pipelines.demo": ("demo",),
    "pipelines.training.train": ("train",),
    "pipelines.training.pieces": ("build_model", "data_loader"),
    "pipelines.scoring.evaluation": ("compare", "evaluate"),
    "pipelines.scoring.ranked_lists": ("score_shrec17",),
    "pipelines.experiments.sweep": ("sweep",),
    "pipelines.experiments.robustness": ("robustness",),
    "pipelines.inference.classifier": ("load", "predict"),
    "pipelines.inference.indexing": ("index",),
    "pipelines.inference.searching": ("open_index", "search"),
    "pipelines.inference.export": ("export",),
    "pipelines.inference.shapes": ("render_mesh", "sample_mesh"),
    "models": ("Parts", "register_encoder", "register_model"),
    "models.losses": ("register_loss", "training_loss"),
    "pipelines.training.callbacks": ("Callback", "Step", "register_callback"),
    "pipelines.training.history": ("EpochMetrics",),
    "pipelines.training.printing": ("recipe",),
    "models.base": ("Network", "Output"),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("mv3d")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(_import(f"mv3d.{module}"), name)
    raise AttributeError(f"module 'mv3d' has no attribute {name!r}")


def _import(module: str) -> Any:
    """A fifth of the time that torch and timm take to load would go into looking for garbage that is not there."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return import_module(module)
    finally:
        if was_collecting:
            gc.enable()


def __dir__() -> list[str]:
    return __all__
