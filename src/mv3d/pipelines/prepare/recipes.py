"""Recipes, and the makers that follow them."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mv3d.datasets.columns import POINTS_MEMBER, Recipe, view_count, view_member
from mv3d.errors import MeshError, UsageError
from mv3d.geometry.cameras import Cameras
from mv3d.geometry.rigs import rig_cameras
from mv3d.render import look, open_renderer
from mv3d.settings import Axis, RenderSettings, SampleSettings, ViewSettings

if TYPE_CHECKING:
    from mv3d.geometry.surface import Surface

_BACKENDS = {"gray": ("auto", "egl", "cpu"), "color": ("egl",), "pbr": ("pyrender",)}
_NEARLY_EMPTY = 0.01


class Maker(NamedTuple):
    description: str
    make: Callable[["Surface", Callable[[str], None]], dict[str, bytes]]
    """To tar members, by suffix. It is also given a function that takes warnings."""


def rig_recipe(settings: ViewSettings, shading: str) -> Recipe:
    about = {"kind": "views", "rig": Path(settings.config).name, "size": settings.size, "shading": shading}
    return about | camera_recipe(rig_cameras(settings.config, settings.size))


def camera_recipe(cameras: Cameras) -> Recipe:
    return {"cameras": {"world_to_camera": cameras.world_to_camera.tolist(), "intrinsics": cameras.intrinsics.tolist()}}


def view_recipe(settings: RenderSettings) -> Recipe:
    light = {"ambient": look.AMBIENT, "light_in_camera": list(look.LIGHT_IN_CAMERA)}
    return rig_recipe(settings, settings.shading) | {"samples_per_pixel": look.SUPERSAMPLING**2} | light


def backend_for(shading: str, wanted: str = "auto") -> str:
    if wanted not in ("auto", *_BACKENDS[shading]):
        raise UsageError(f"--backend {wanted} cannot draw --shading {shading}. Leave --backend out.")
    return _BACKENDS[shading][0] if wanted == "auto" else wanted


def point_recipe(settings: SampleSettings) -> Recipe:
    return {"kind": "points", "points": settings.points, "method": settings.method}


def is_painted(recipe: Recipe) -> bool:
    return recipe.get("shading", "gray") != "gray"


def sample_bytes(recipe: Recipe) -> int:
    """A generous guess at one sample's size."""
    if recipe.get("kind") != "views":
        return 4096 + 12 * recipe.get("points", 0)
    return view_count(recipe) * (2048 + recipe["size"] ** 2 // (1 if is_painted(recipe) else 8))


def open_maker(recipe: Recipe, backend: str | None, worker: int) -> Maker:
    return _point_maker(recipe) if backend is None else _view_maker(recipe, backend, worker)


def _view_maker(recipe: Recipe, backend: str, worker: int) -> Maker:
    from mv3d.render.png import encode_png

    cameras = Cameras(**{name: np.array(value) for name, value in recipe["cameras"].items()}, size=recipe["size"])
    renderer = open_renderer(backend, cameras, worker, recipe["shading"])

    def make(surface: "Surface", warn: Callable[[str], None]) -> dict[str, bytes]:
        images = renderer.render(surface.triangles, surface.paint)
        if not any(image.any() for image in images):
            raise MeshError(
                "it is too thin to show in any view. Remove stray faces far from the shape, or raise --size."
            )
        masks = (image if image.ndim == 2 else image[..., 3] for image in images)
        if not any(np.count_nonzero(mask) > _NEARLY_EMPTY * mask.size for mask in masks):
            warn(f"it fills under {_NEARLY_EMPTY:.0%} of every view: it is very thin, or its bodies lie far apart")
        return {view_member(view): encode_png(image) for view, image in enumerate(images)}

    return Maker(renderer.description, make)


def _point_maker(recipe: Recipe) -> Maker:
    from mv3d.sample.points import sample_surface

    def make(surface: "Surface", warn: Callable[[str], None]) -> dict[str, bytes]:
        return _point_members(sample_surface(surface.triangles, recipe["points"], recipe["method"]))

    return Maker(recipe["method"], make)


def _point_members(points: np.ndarray) -> dict[str, bytes]:
    np.save(file := io.BytesIO(), points)
    return {POINTS_MEMBER: file.getvalue()}


def cloud_members(
    points: np.ndarray, up: Axis | None, needed: int, recipe: Recipe
) -> tuple[dict[str, bytes], np.ndarray]:
    """A given cloud as a column with this recipe would hold it, in its first `needed` points; and its extents."""
    from mv3d.geometry.surface import normalise_cloud
    from mv3d.sample.points import thin_cloud

    if len(points) < needed:
        raise MeshError(f"it has {len(points):,} points, and the model reads {needed:,}. Export more.")
    normalised, extents = normalise_cloud(points, up)
    return _point_members(np.resize(thin_cloud(normalised, needed, recipe["method"]), (recipe["points"], 3))), extents
