"""Hashes of positions, by which kernels find shared faces and edges in triangles that share no indices."""

import numpy as np
from numpy.typing import NDArray

from mv3d._kernels.jit import kernel, step


@step
def _mix(value: np.uint64) -> np.uint64:
    value = (value ^ (value >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return value ^ (value >> np.uint64(32))


@kernel
def position_hashes(points: NDArray) -> NDArray:
    """(N, 3) float32 -> (N,). The sum of several is a hash of the set."""
    bits = points.view(np.uint32)
    hashes = np.empty(len(points), np.uint64)
    for i in range(len(points)):
        xy = np.uint64(bits[i, 0]) << np.uint64(32) | np.uint64(bits[i, 1])
        hashes[i] = _mix(_mix(xy + np.uint64(1)) + np.uint64(bits[i, 2]))
    return hashes
