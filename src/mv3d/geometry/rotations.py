"""Rotation matrices."""

import numpy as np
from numpy.typing import NDArray


def quaternion_rotation(quaternion: NDArray[np.float64]) -> NDArray[np.float64]:
    """(x, y, z, w), of any length -> (3, 3)"""
    x, y, z, w = quaternion / np.linalg.norm(quaternion)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + 2 * w * cross + 2 * cross @ cross


def random_rotation(seed: int, upright: bool) -> NDArray[np.float64]:
    """Uniform over all rotations, or over those about z."""
    return quaternion_rotation(np.random.default_rng(seed).normal(size=4) * ([0, 0, 1, 1] if upright else 1))
