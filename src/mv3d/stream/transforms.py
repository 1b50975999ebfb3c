"""From stored values to a model's inputs, on the model's device."""

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from mv3d.settings import POINTS, VIEWS

DARKEST = 0.2
"""Colour views go onto black with their colours lifted to this, so that a black object keeps its outline."""


def stored_tensor(kind: str, arrays: NDArray) -> Tensor:
    """A batch, still as it is stored. Views become (B, V, 1 or 4, H, W)."""
    if kind != VIEWS:
        return torch.from_numpy(arrays)
    return torch.from_numpy(arrays.reshape(*arrays.shape[:4], -1)).movedim(-1, 2)


def model_inputs(stored: dict[str, Tensor], image_size: int | None, point_count: int | None) -> dict[str, Tensor]:
    """Floats. Views are in [0, 1] and of the model's size; clouds are cut to their first, evenly spread, points."""
    inputs = {kind: values.float() for kind, values in stored.items()}
    if VIEWS in inputs:
        images = inputs[VIEWS].flatten(0, 1)
        if images.shape[1] == 4:
            images = (255 * DARKEST + (1 - DARKEST) * images[:, :3]) * (images[:, 3:] / 255)
        if image_size not in (None, images.shape[-1]):
            images = functional.interpolate(images, size=image_size, mode="bilinear", antialias=True)
        inputs[VIEWS] = images.unflatten(0, stored[VIEWS].shape[:2]) / 255
    if POINTS in stored:
        inputs[POINTS] = inputs[POINTS][:, :point_count]
    return inputs
