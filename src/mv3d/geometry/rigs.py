"""Rigs by name, or from a TOML file."""

import re
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import UsageError
from mv3d.geometry.cameras import Cameras, look_at_origin
from mv3d.settings.files import read_toml

MAX_VIEWS = 100


def direction(azimuth: Any, elevation: Any) -> NDArray[np.float64]:
    """In degrees: azimuth anticlockwise from +x as seen from above, elevation up from the horizon."""
    azimuth, elevation = np.broadcast_arrays(np.radians(azimuth), np.radians(elevation))
    return np.stack([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)], -1)


def ring(count: int = 12, elevation: float = 30) -> NDArray[np.float64]:
    """Clockwise from +x as seen from above."""
    return direction(-360 * np.arange(count) / count, elevation)


def dodecahedron() -> NDArray[np.float64]:
    """The 20 vertices. Trained weights depend on their order."""
    phi = (1 + 5**0.5) / 2
    groups = [(1, 1, 1), (0, 1 / phi, phi), (phi, 0, 1 / phi), (1 / phi, phi, 0)]
    return np.array([vertex for group in groups for vertex in product(*[(x, -x) if x else (0,) for x in group])])


def view_gcn_dodecahedron() -> NDArray[np.float64]:
    """The same vertices in the order of view-GCN's released code, which has (-1/φ, φ, 0) before (1/φ, -φ, 0)."""
    return dodecahedron()[[*range(17), 18, 17, 19]]


def irregular() -> NDArray[np.float64]:
    """12 of the dodecahedron's vertices, each moved a little, as in the view-GCN paper."""
    random = np.random.RandomState(0)  # numpy promises never to change this generator's numbers
    return dodecahedron()[np.sort(random.permutation(20)[:12])] / 3**0.5 + random.uniform(-0.15, 0.15, (12, 3))


RIGS: dict[str, Callable[[], NDArray[np.float64]]] = {
    "circle": ring,
    "dodecahedron": dodecahedron,
    "dodecahedron-view-gcn": view_gcn_dodecahedron,
    "irregular": irregular,
}


def rig_name(rig: str) -> str:
    """The rig's part of a column's name."""
    return re.sub(r"[^\w.-]", "-", Path(rig).stem) if rig.endswith(".toml") else rig


def rig_cameras(rig: str, size: int) -> Cameras:
    if rig.endswith(".toml"):
        directions = _read_rig(Path(rig).expanduser())
    elif match := re.fullmatch(r"ring-(\d{1,6})(?:-(-?\d+(?:\.\d+)?))?", rig):
        if abs(elevation := float(match[2] or 30)) >= 90:
            raise UsageError(f"{rig} has an elevation of {elevation}. Give one between -90 and 90.")
        directions = ring(int(match[1]), elevation)
    elif rig in RIGS:
        directions = RIGS[rig]()
    else:
        raise UsageError(
            f"There is no rig called {rig!r}. Choose from: {', '.join(RIGS)}, ring-COUNT-ELEVATION, FILE.toml."
        )
    if not 1 <= len(directions) <= MAX_VIEWS:
        raise UsageError(f"{rig} has {len(directions)} cameras. Give from 1 to {MAX_VIEWS}.")
    return look_at_origin(directions, size)


def _read_rig(path: Path) -> NDArray[np.float64]:
    cameras, directions = read_toml(path).get("camera", []), []
    for number, camera in enumerate(cameras if isinstance(cameras, list) else [cameras], 1):
        match camera:
            case {"azimuth": int() | float() as azimuth, "elevation": int() | float() as elevation} if len(camera) == 2:
                directions.append(direction(azimuth, elevation))
            case {"direction": [int() | float(), int() | float(), int() | float()] as given} if len(camera) == 1:
                directions.append(np.array(given, np.float64))
        if len(directions) < number or not 0 < np.linalg.norm(directions[-1]) < np.inf:
            raise UsageError(
                f"{path}: give [[camera]] {number} either azimuth and elevation, or direction = [x, y, z]."
            )
    return np.array(directions)
