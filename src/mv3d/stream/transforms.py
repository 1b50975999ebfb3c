"""From stored values to a model's inputs, on the model's device."""

from torch import Tensor
from torch.nn import functional

DARKEST = 0.2
"""Colour views go onto black with their colours lifted to this, so that a black object keeps its outline."""


def model_inputs(stored: dict[str, Tensor], image_size: int | None, point_count: int | None) -> dict[str, Tensor]:
    """Views become floats in [0, 1] of the model's size; clouds are cut to their first, evenly spread, points."""
    inputs = {}
    if "views" in stored:
        images = stored["views"].flatten(0, 1).float()
        if images.shape[1] == 4:
            images = (255 * DARKEST + (1 - DARKEST) * images[:, :3]) * (images[:, 3:] / 255)
        if image_size not in (None, images.shape[-1]):
            images = functional.interpolate(images, size=image_size, mode="bilinear", antialias=True)
        inputs["views"] = images.unflatten(0, stored["views"].shape[:2]) / 255
    if "points" in stored:
        inputs["points"] = stored["points"][:, :point_count]
    return inputs
