"""mv3d: from a folder of 3D meshes to a trained shape classifier.

Each command is one function that takes one settings object. Functions load on first use, so that the offline stage
never pays for importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mv3d.errors import Mv3dError, UsageError
from mv3d.settings import (
    DemoSettings,
    DoctorSettings,
    EvalSettings,
    ImportSettings,
    InspectSettings,
    MergeSettings,
    RenderSettings,
    SampleSettings,
    ScanSettings,
    TrainSettings,
)

if TYPE_CHECKING:
    from mv3d.pipelines.demo import demo
    from mv3d.pipelines.doctor import doctor
    from mv3d.pipelines.inspection import inspect
    from mv3d.pipelines.merging import merge
    from mv3d.pipelines.prepare.commands import import_images, render_views, sample_points, scan
    from mv3d.pipelines.training.evaluation import evaluate
    from mv3d.pipelines.training.train import train

__all__ = [
    "DemoSettings",
    "DoctorSettings",
    "EvalSettings",
    "ImportSettings",
    "InspectSettings",
    "MergeSettings",
    "Mv3dError",
    "RenderSettings",
    "SampleSettings",
    "ScanSettings",
    "TrainSettings",
    "UsageError",
    "demo",
    "doctor",
    "evaluate",
    "import_images",
    "inspect",
    "merge",
    "render_views",
    "sample_points",
    "scan",
    "train",
]

_PIPELINES = {
    "scan": "prepare.commands",
    "render_views": "prepare.commands",
    "sample_points": "prepare.commands",
    "train": "training.train",
    "evaluate": "training.evaluation",
    "demo": "demo",
    "import_images": "prepare.commands",
    "merge": "merging",
    "inspect": "inspection",
    "doctor": "doctor",
}


def __getattr__(name: str) -> Any:
    if name not in _PIPELINES:
        raise AttributeError(f"module 'mv3d' has no attribute {name!r}")
    return getattr(import_module(f"mv3d.pipelines.{_PIPELINES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
