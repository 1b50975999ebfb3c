"""A plug-in: once it is installed beside mv3d, every command knows the names that it registers.

pip install ./examples/voxel_plugin
mv3d add-column voxels --mesh-dir parts --out parts-mv3d
mv3d train --model voxels --data parts-mv3d --loss focal --callbacks weight-norm
"""

import sys

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import mv3d

SIDE, SAMPLES = 16, 20_000


def surface_voxels(triangles):
    """(F, 3, 3) in the unit sphere -> (SIDE, SIDE, SIDE): the cells that the surface passes through."""
    random = np.random.default_rng(0)  # an input must be the same every time
    edges = triangles[:, 1:].astype(np.float64) - triangles[:, :1]
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
    chosen = triangles[random.choice(len(triangles), SAMPLES, p=areas / areas.sum())]
    points = np.einsum("nc,ncx->nx", random.dirichlet([1, 1, 1], SAMPLES), chosen)
    return np.histogramdd(points.clip(-1, 1), SIDE, [(-1, 1)] * 3)[0] > 0


class VoxelEncoder(nn.Sequential):
    """(B, SIDE, SIDE, SIDE) -> (B, width)"""

    width = 64

    def __init__(self, parts):
        super().__init__(
            nn.Unflatten(1, (1, SIDE)),
            *(nn.Conv3d(1, 16, 4, stride=2, padding=1), nn.ReLU()),
            *(nn.Conv3d(16, 32, 4, stride=2, padding=1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * (SIDE // 4) ** 3, self.width), nn.LayerNorm(self.width)),
        )


class VoxelsAndViews(mv3d.Network):
    def __init__(self, parts):
        super().__init__(views=parts.views, voxels=parts.encoder("voxels"))
        self.classify = nn.Linear(parts.views.width + VoxelEncoder.width, parts.classes)

    def head(self, features):
        embedding = torch.cat([features["views"].mean(dim=1), features["voxels"]], dim=1)
        return mv3d.Output(self.classify(embedding), embedding)


def focal_loss(output, labels):
    """Lin et al., 2017. Shapes that are already classified well count less."""
    losses = functional.cross_entropy(output.logits, labels, reduction="none")
    return (1 - (-losses).exp()).square() * losses


class WeightNorm(mv3d.Callback):
    def on_epoch(self, metrics, network):
        if self.is_main_process:
            norm = nn.utils.get_total_norm(network.parameters())
            print(f"{metrics.stage} epoch {metrics.epoch}: weight norm {norm:.2f}", file=sys.stderr)


mv3d.register_input("voxels", surface_voxels, VoxelEncoder)
mv3d.register_model("voxels-and-views", VoxelsAndViews, inputs=["views", "voxels"])
mv3d.register_loss("focal", focal_loss)
mv3d.register_callback("weight-norm", WeightNorm)
