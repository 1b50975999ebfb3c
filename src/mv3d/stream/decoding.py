"""Tar members to tensors, still as they are stored."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import imagecodecs
import numpy as np
import torch
from torch import Tensor

from mv3d.datasets.columns import POINTS_MEMBER
from mv3d.datasets.shards import load_points


class Encoded(NamedTuple):
    views: list[bytes]
    points: bytes | None

    @staticmethod
    def of(members: Mapping[str, bytes]) -> "Encoded":
        return Encoded([data for name, data in members.items() if name.endswith(".png")], members.get(POINTS_MEMBER))


def decode(shapes: Sequence[Encoded]) -> dict[str, Tensor]:
    """views: (B, V, 1 or 4, H, W) uint8; points: (B, N, 3) float32."""
    stored = {}
    if first := shapes[0].views:
        views = np.empty((len(shapes), len(first), *imagecodecs.png_decode(first[0]).shape), np.uint8)
        for shape, pictures in zip(shapes, views, strict=True):
            for png, picture in zip(shape.views, pictures, strict=True):
                imagecodecs.png_decode(png, out=picture)
        stored["views"] = torch.from_numpy(views.reshape(*views.shape[:4], -1)).movedim(-1, 2)
    if clouds := [load_points(shape.points) for shape in shapes if shape.points]:
        stored["points"] = torch.from_numpy(np.stack(clouds))
    return stored
