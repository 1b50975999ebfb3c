"""Triangles and cameras in, images out. A backend is imported when it is first asked for."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from mv3d.geometry.cameras import Cameras
from mv3d.geometry.paint import Paint

_CORES_A_GPU_EQUALS = 6
"""Workers take turns on a GPU, so EGL stops gaining from more of them, while `cpu` goes on."""


class Renderer(Protocol):
    description: str
    """The backend and what it runs on, for people."""

    def render(self, triangles: NDArray[np.float32], paint: Paint | None = None) -> NDArray[np.uint8]:
        """(F, 3, 3) triangles inside the unit sphere -> (V, size, size) gray or (V, size, size, 4) RGBA images."""

    def close(self) -> None: ...


def choose_backend(wanted: str, begun_with: str | None = None, workers: int = 1) -> str:
    """Settle `auto`: what the column began with if that works here, else the faster of EGL on a GPU and `cpu`."""
    if wanted != "auto":
        return wanted
    if begun_with == "cpu" or (begun_with != "egl" and workers > _CORES_A_GPU_EQUALS):
        return "cpu"
    from mv3d.render.egl_devices import can_render

    return "egl" if can_render(allow_software=begun_with == "egl") else "cpu"


def open_renderer(backend: str, cameras: Cameras, worker: int = 0, shading: str = "gray") -> Renderer:
    """Workers with different numbers are spread over the GPUs."""
    if backend == "cpu":
        from mv3d.render.cpu import CpuRenderer

        return CpuRenderer(cameras)
    from mv3d.render.egl_devices import Context

    context = Context(worker)  # before OpenGL.GL is imported, so that a missing library is explained
    from mv3d.render.egl import EglRenderer
    from mv3d.render.egl_colour import EglColourRenderer
    from mv3d.render.pbr import PbrRenderer

    if shading == "pbr":
        return PbrRenderer(context, cameras)
    return (EglRenderer if shading == "gray" else EglColourRenderer)(context, cameras)
