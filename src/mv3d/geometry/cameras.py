"""Cameras. The world is z-up; cameras follow OpenCV (x right, y down, z forward)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

DISTANCE = 3.0
"""From each camera to the origin, in radii of the unit sphere."""


@dataclass(frozen=True)
class Cameras:
    """Square pinhole cameras whose pixel centres lie at half-integers."""

    world_to_camera: NDArray[np.float64]
    """(V, 4, 4)"""
    intrinsics: NDArray[np.float64]
    """(V, 3, 3)"""
    size: int

    def __len__(self) -> int:
        return len(self.world_to_camera)

    @property
    def positions(self) -> NDArray[np.float64]:
        """(V, 3), in the world."""
        return camera_positions(self.world_to_camera)

    @property
    def world_to_pixel(self) -> NDArray[np.float64]:
        """(V, 3, 4): gives (u·depth, v·depth, depth)."""
        return self.intrinsics @ self.world_to_camera[:, :3]


def camera_positions(world_to_camera: NDArray[np.float64]) -> NDArray[np.float64]:
    """(V, 4, 4) -> (V, 3)"""
    return -np.einsum("vji,vj->vi", world_to_camera[:, :3, :3], world_to_camera[:, :3, 3])


def look_at_origin(directions: NDArray[np.float64], size: int) -> Cameras:
    """Cameras along (V, 3) directions, with z upward in the image and the unit sphere just fitting the frame."""
    forward = -directions / np.linalg.norm(directions, axis=1, keepdims=True)
    right = np.cross(forward, [0.0, 0.0, 1.0])
    right[np.linalg.norm(right, axis=1) < 1e-9] = [0, 1, 0]  # straight above or below, as if come from +x
    right /= np.linalg.norm(right, axis=1, keepdims=True)
    world_to_camera = np.tile(np.eye(4), (len(directions), 1, 1))
    world_to_camera[:, :3, :3] = np.stack([right, np.cross(forward, right), forward], axis=1)
    world_to_camera[:, 2, 3] = DISTANCE
    focal = size / 2 * np.sqrt(DISTANCE**2 - 1)
    intrinsics = np.tile([[focal, 0, size / 2], [0, focal, size / 2], [0, 0, 1]], (len(directions), 1, 1))
    # Sines differ in their last bit between maths libraries, and cameras are part of a column's fingerprint.
    return Cameras(world_to_camera.round(10) + 0.0, intrinsics.round(10), size)
