"""Poisson-disk points, by Open3D's sample elimination."""

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import UsageError


def poisson_points(triangles: NDArray[np.float32], count: int, seed: int) -> NDArray[np.float32]:
    try:
        import open3d
    except (ImportError, OSError) as error:
        raise UsageError(
            f"--method poisson needs Open3D ({error}). In mv3d's folder, run: pip install '.[poisson]'. "
            "On Debian and Ubuntu it also needs: apt-get install libusb-1.0-0 libgl1"
        ) from error
    corners = open3d.utility.Vector3dVector(triangles.reshape(-1, 3).astype(np.float64))
    faces = open3d.utility.Vector3iVector(np.arange(len(corners), dtype=np.int32).reshape(-1, 3))
    open3d.utility.random.seed(seed)
    return np.array(open3d.geometry.TriangleMesh(corners, faces).sample_points_poisson_disk(count).points, np.float32)
