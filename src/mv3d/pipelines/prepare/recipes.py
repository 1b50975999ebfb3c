"""Recipes, and the makers that follow them."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mv3d.datasets.columns import POINTS_MEMBER, Recipe, view_member
from mv3d.errors import MeshError
from mv3d.geometry.cameras import Cameras, rig_cameras
from mv3d.render import look, open_renderer
from mv3d.settings import RenderSettings, SampleSettings


class Maker(NamedTuple):
    description: str
    make: Callable[[NDArray[np.float32]], dict[str, bytes]]
    """From normalised triangles to tar members, by suffix."""


def view_recipe(settings: RenderSettings) -> Recipe:
    cameras = rig_cameras(settings.config, settings.size)
    return {
        "kind": "views",
        "rig": settings.config,
        "size": settings.size,
        "shading": settings.shading,
        "samples_per_pixel": look.SUPERSAMPLING**2,
        "ambient": look.AMBIENT,
        "light_in_camera": list(look.LIGHT_IN_CAMERA),
        "cameras": {"world_to_camera": cameras.world_to_camera.tolist(), "intrinsics": cameras.intrinsics.tolist()},
    }


def point_recipe(settings: SampleSettings) -> Recipe:
    return {"kind": "points", "points": settings.points, "method": settings.method}


def sample_bytes(recipe: Recipe) -> int:
    """A generous guess at one sample's size."""
    if recipe["kind"] == "points":
        return 4096 + 12 * recipe["points"]
    return len(recipe["cameras"]["intrinsics"]) * (2048 + recipe["size"] ** 2 // 8)


def open_maker(recipe: Recipe, backend: str | None, worker: int) -> Maker:
    return _point_maker(recipe) if backend is None else _view_maker(recipe, backend, worker)


def _view_maker(recipe: Recipe, backend: str, worker: int) -> Maker:
    from mv3d.render.png import encode_png

    cameras = Cameras(**{name: np.array(value) for name, value in recipe["cameras"].items()}, size=recipe["size"])
    renderer = open_renderer(backend, cameras, worker)

    def make(triangles: NDArray[np.float32]) -> dict[str, bytes]:
        images = renderer.render(triangles)
        if not any(image.any() for image in images):
            raise MeshError(
                "it is too thin to show in any view. Remove stray faces far from the shape, or raise --size."
            )
        return {view_member(view): encode_png(image) for view, image in enumerate(images)}

    return Maker(renderer.description, make)


def _point_maker(recipe: Recipe) -> Maker:
    from mv3d.sample.points import sample_surface

    def make(triangles: NDArray[np.float32]) -> dict[str, bytes]:
        file = io.BytesIO()
        np.save(file, sample_surface(triangles, recipe["points"], recipe["method"]))
        return {POINTS_MEMBER: file.getvalue()}

    return Maker(recipe["method"], make)
