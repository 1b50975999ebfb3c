"""One frozen dataclass for each command: the only source of its flags, their help, and what is saved with a result."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import ClassVar, Literal, get_args, get_origin

from mv3d.errors import UsageError

Axis = Literal["x", "y", "z"]
Rotation = Literal["none", "upright", "any"]
LayoutName = Literal[
    "class/split/file",
    "split/class/file",
    "split/file",
    "class/file",
    "flat",
    "shapenet-v1",
    "shapenet-v2",
    "shrec17-normal",
    "shrec17-perturbed",
    "objaverse",
]
Location = str | Path
MAX_SIZE = 4096
MAX_POINTS = 65_536


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks choices and ranges, so that Python callers get the same errors as the command line."""

    RANGES: ClassVar[dict[str, tuple[int, int]]] = {}

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, os.PathLike):
                object.__setattr__(self, field.name, os.fspath(value))
            if value is None:
                continue
            for option in (field.type, *get_args(field.type)):
                if get_origin(option) is Literal and value not in get_args(option):
                    raise UsageError(f"{flag(field.name)} is {value!r}. Choose from: {', '.join(get_args(option))}.")
            if field.name in self.RANGES:
                low, high = self.RANGES[field.name]
                if not low <= value <= high:
                    raise UsageError(f"{flag(field.name)} is {value}. Give a number from {low:,} to {high:,}.")


@dataclass(frozen=True, kw_only=True)
class CatalogSettings(Settings):
    """What every command that may make a catalog takes."""

    RANGES: ClassVar = {"shard_size": (1, 100_000)}

    out: Location | None = None
    """The dataset's folder or URL. Without it: <name of the input folder>-mv3d, in the working directory."""
    layout: LayoutName | None = None
    """How paths give classes and splits. Without it, it is recognised. The dataset remembers it."""
    labels: Location | None = None
    """A CSV file that gives each file's label, and perhaps its split and group. The dataset keeps a copy."""
    shard_size: int = 256
    """The most shapes in a new shard."""
    prune: bool = False
    """Drop from the dataset the shapes whose files are gone."""


@dataclass(frozen=True, kw_only=True)
class ScanSettings(CatalogSettings):
    """List a folder's meshes in a dataset's catalog, with their classes, splits and shards."""

    mesh_dir: Location
    """The folder or URL that holds the meshes."""
    up: Axis | None = None
    """The axis that points up in the files. Without it: y for glTF and ShapeNet, what a DAE file states, and z for
    the rest. The dataset remembers it."""
    rotate: Rotation | None = None
    """Give each shape a random pose: about the up axis, or any. The dataset remembers it."""


@dataclass(frozen=True, kw_only=True)
class ColumnSettings(CatalogSettings):
    """What every command that fills a column takes."""

    RANGES: ClassVar = CatalogSettings.RANGES | {
        "workers": (1, 4096),
        "max_failed": (0, 10**9),
        "mesh_timeout": (1, 10**6),
        "size": (8, MAX_SIZE),
        "points": (1, MAX_POINTS),
    }

    column: str | None = None
    """The column's name. Without it: views-<rig>-<size> or points-<count>."""
    workers: int | None = None
    """Worker processes. Without it: one for each core that this job may use."""
    max_failed: int = 0
    """Exit with status 0, not 3, when no more shapes than this were refused."""
    retry_failed: bool = False
    """Try again the shapes that were refused before, although their files have not changed."""
    mesh_timeout: int = 600
    """Seconds after which one shape is given up."""
    executor: Literal["local", "ray"] = "local"
    """Where shards are built: on this machine, or on the Ray cluster that RAY_ADDRESS names."""
    shard_slice: str | None = None
    """I/N: build only every Nth shard, starting with the Ith, counted from 0. Run `mv3d scan` once before."""


@dataclass(frozen=True, kw_only=True)
class ViewSettings(ColumnSettings):
    """What every command that fills a column of views takes."""

    config: str
    """The rig: circle (12 views), dodecahedron (20), irregular (12), ring-COUNT-ELEVATION, or FILE.toml."""
    size: int = 224
    """The side of each picture, in pixels."""


@dataclass(frozen=True, kw_only=True)
class RenderSettings(ViewSettings, ScanSettings):
    """Render every mesh from a rig of cameras, into a column of a dataset."""

    backend: Literal["auto", "egl", "cpu", "pyrender"] = "auto"
    """For gray, auto keeps the backend that the column began with, and otherwise takes EGL on a GPU, or else cpu."""
    shading: Literal["gray", "color", "pbr"] = "gray"
    """gray shows the shape alone. color adds its colours and textures, with egl. pbr draws its materials, with
    pyrender."""


@dataclass(frozen=True, kw_only=True)
class SampleSettings(ColumnSettings, ScanSettings):
    """Sample a point cloud from every mesh, into a column of a dataset."""

    points: int = 1024
    """Points in each cloud."""
    method: Literal["fps", "uniform", "poisson"] = "fps"
    """fps spreads the points evenly; uniform places them at random, by area; poisson is Open3D's Poisson-disk."""


@dataclass(frozen=True, kw_only=True)
class ImportSettings(ViewSettings):
    """Make a column of views from renderings or turntable photos."""

    image_dir: Location
    """The folder or URL that holds the pictures."""


@dataclass(frozen=True, kw_only=True)
class MergeSettings(Settings):
    """Join a dataset's views and points into single tars, for other loaders."""

    dataset: Location
    """The dataset's folder or URL."""
    out: Location
    """A new folder or URL for the joined tars."""
    views: str | None = None
    """The column of views, where the dataset has several."""
    points: str | None = None
    """The column of points, where the dataset has several."""


@dataclass(frozen=True, kw_only=True)
class InspectSettings(Settings):
    """Verify a dataset's checksums, and write a page of its classes, pictures, failures and duplicates."""

    dataset: Location
    """The dataset's folder or URL."""
    out: Location | None = None
    """The HTML file. Without it: <name of the dataset>.html, in the working directory."""


@dataclass(frozen=True, kw_only=True)
class DoctorSettings(Settings):
    """Try each backend and library on this machine, and say how to get what is missing."""

    out: Location = "mv3d-doctor.png"
    """The test picture, with a row for each backend that works."""


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
    """Train a model on a dataset, through all of its stages."""

    RANGES: ClassVar = {
        "epochs": (1, 100_000),
        "seed": (0, 2**32 - 1),
        "image_size": (16, MAX_SIZE),
        "point_count": (2, MAX_POINTS),
        "batch_size": (2, 100_000),
        "workers": (0, 1024),
    }

    model: Literal["view-gcn", "pvrnet", "mvcnn", "dgcnn"]
    """view-gcn and mvcnn read views, dgcnn reads points, and pvrnet reads both."""
    data: Location
    """The dataset's folder or URL."""
    out: Location | None = None
    """The run's folder or URL. Without it: <name of the dataset>-<model>, in the working directory."""
    preset: Literal["default", "paper", "quick"] = "default"
    """default is for a GPU, paper is the published schedule, and quick takes minutes on a CPU."""
    views: str | None = None
    """The column of views, where the dataset has several."""
    points: str | None = None
    """The column of points, where the dataset has several."""
    backbone: str | None = None
    """The image network: any timm name, local-dir:FOLDER, or alexnet. Without it: the preset's."""
    pretrained: bool = True
    """Start the backbone from its published weights, which are downloaded once."""
    epochs: int | None = None
    """Epochs in every stage. Without it: the preset's."""
    batch_size: int | None = None
    """Shapes in a step, in every stage. Without it: the preset's."""
    image_size: int | None = None
    """Resize the views to this side as they are loaded. Without it: the preset's."""
    point_count: int | None = None
    """Use only the first this many points of each cloud. Without it: the preset's."""
    start_from: tuple[Location, ...] = ()
    """Finished mvcnn or dgcnn runs on the same data. Their extractors replace the stages that would train them."""
    seed: int = 0
    """Seeds the weights, the order of the shapes and the augmentation."""
    device: str | None = None
    """A torch device, such as cpu or cuda:1. Without it: CUDA, else MPS, else the CPU."""
    workers: int | None = None
    """Processes that load data. Without it: none on the CPU, and up to 12 beside a GPU."""


@dataclass(frozen=True, kw_only=True)
class EvalSettings(Settings):
    """Score a run's classification and retrieval on a split."""

    run: Location
    """The run's folder or URL."""
    data: Location | None = None
    """A dataset made with the run's recipe. Without it: the one that the run was trained on."""
    split: str = "test"
    """The split to score. val means the shapes that the run held out."""
    views: str | None = None
    """The column of views. Without it: the one that has the run's recipe."""
    points: str | None = None
    """The column of points. Without it: the one that has the run's recipe."""
    device: str | None = None
    """A torch device, such as cpu or cuda:1. Without it: CUDA, else MPS, else the CPU."""


@dataclass(frozen=True, kw_only=True)
class DemoSettings(Settings):
    """Generate labelled shapes, render and sample them, train view-GCN and PVRNet, and score both."""

    RANGES: ClassVar = {"shapes": (5, 10_000)}

    out: Location = "mv3d-demo"
    """The folder for the meshes, the dataset and the runs."""
    shapes: int = 40
    """Shapes in each class."""
