"""From stored values to a model's inputs, on the training device."""

import torch
from torch import Tensor
from torch.nn import functional

DARKEST = 0.2
"""Colour views go onto black with their colours lifted to this, so that a black object keeps its outline."""
ZOOM = (0.85, 1.2)
SHIFT = 0.06
STRETCH = (0.85, 1.15)
JITTER = 0.01


def model_inputs(stored: dict[str, Tensor], image_size: int | None, point_count: int | None) -> dict[str, Tensor]:
    """Views become floats in [0, 1] of the model's size; clouds are cut to their first, evenly spread, points."""
    inputs = {}
    if "views" in stored:
        images = stored["views"].flatten(0, 1).float()
        if images.shape[1] == 4:
            images = (255 * DARKEST + (1 - DARKEST) * images[:, :3]) * (images[:, 3:] / 255)
        if image_size != images.shape[-1]:
            images = functional.interpolate(images, size=image_size, mode="bilinear", antialias=True)
        inputs["views"] = images.unflatten(0, stored["views"].shape[:2]) / 255
    if "points" in stored:
        inputs["points"] = stored["points"][:, :point_count]
    return inputs


def augment(inputs: dict[str, Tensor], mirror: bool) -> dict[str, Tensor]:
    """`mirror` also flips views, which suits only models that ignore where the cameras are."""
    changes = {"views": lambda views: _move_views(views, mirror), "points": _move_points}
    return {kind: changes[kind](tensor) for kind, tensor in inputs.items()}


def _move_views(views: Tensor, mirror: bool) -> Tensor:
    """One zoom and shift for all the views of a shape."""
    shapes = len(views)
    zoom = views.new_empty(shapes).uniform_(*ZOOM)
    flip = torch.where(torch.rand_like(zoom) < 0.5 * mirror, -1.0, 1.0)
    scale = torch.diag_embed(torch.stack([flip, torch.ones_like(flip)], dim=1) / zoom[:, None])
    shift = views.new_empty(shapes, 2, 1).uniform_(-SHIFT, SHIFT)
    planes = views.flatten(1, 2)
    grid = functional.affine_grid(torch.cat([scale, shift], dim=2), list(planes.shape), align_corners=False)
    return functional.grid_sample(planes, grid, align_corners=False).view_as(views)


def _move_points(points: Tensor) -> Tensor:
    return points * points.new_empty(len(points), 1, 3).uniform_(*STRETCH) + JITTER * torch.randn_like(points)
