"""Four views from the corners of a shape's box, each of which the shape fills."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mv3d.geometry.cameras import Cameras, look_at_origin
from mv3d.geometry.rigs import direction

_FILL = 0.92


def corner_cameras(size: int, upright: bool) -> Cameras:
    """From above or, for a shape in any pose, two from above and two from below.

    Those below hang upside down, so that a box which is flipped over gives the same four images.
    """
    if upright:
        return look_at_origin(direction([45, 135, 225, 315], 25), size)
    cameras = look_at_origin(direction([45, 225, 135, 315], [32, 32, -32, -32]), size)
    cameras.world_to_camera[2:, :2] *= -1
    return cameras


def cropped(cameras: Cameras, triangles: NDArray[np.float32]) -> Cameras:
    """The same poses, each with the focal length and principal point at which the shape just fits."""
    corners, intrinsics = triangles.reshape(-1, 3).T, []
    for pose in cameras.world_to_camera.astype(np.float32):
        seen = pose[:3, :3] @ corners + pose[:3, 3:]
        low, high = (bound(seen[:2] / seen[2], axis=1) for bound in (np.min, np.max))
        focal = _FILL * cameras.size / max((high - low).max(), 1e-3)
        u, v = cameras.size / 2 - focal * (low + high) / 2
        intrinsics.append([[focal, 0, u], [0, focal, v], [0, 0, 1]])
    return replace(cameras, intrinsics=np.array(intrinsics, np.float64))
