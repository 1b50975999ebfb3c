"""Batch normalisation in training, joined to the layers that follow it."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from mv3d.models.batch_norm import direction_of, track
from mv3d.models.cpu_resnet import norm_kernels as kernels
from mv3d.models.cpu_resnet.memory import Memory


def normalise(
    norm: nn.BatchNorm2d,
    x: Tensor,
    memory: Memory,
    shortcut: Tensor | None = None,
    relu: bool = True,
    pool: bool = False,
) -> Tensor:
    """relu(norm(x) + shortcut), or a 3×3 max pooling at stride 2 of relu(norm(x))."""
    x = x.contiguous()
    values, rows = x.detach().numpy(), x[..., 0].numel()
    mean, squares = _sums(values, values, values, False) / rows
    variance = (squares - mean.square()).clamp(min=0)
    track(norm, mean.float(), variance.float(), rows)
    statistics = mean, (variance + norm.eps).rsqrt()
    return _Normalisation.apply(x, norm.weight, norm.bias, shortcut, statistics, relu, pool, memory)


def _sums(a: NDArray, b: NDArray, gate: NDArray, gated: bool) -> Tensor:
    kernels.sums(a, b, gate, gated, out := np.zeros((len(a), 2 * a.shape[3])))
    return torch.from_numpy(out.sum(axis=0)).view(2, -1)


def _factors(*rows: Tensor) -> NDArray:
    return torch.stack(rows).float().numpy()


class _Normalisation(torch.autograd.Function):
    """Pooling comes first, since the normalisation keeps a channel's order, or reverses it."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        shortcut: Tensor | None,
        statistics: tuple[Tensor, Tensor],
        relu: bool,
        pool: bool,
        memory: Memory,
    ) -> Tensor:
        (mean, inverse_spread), kept, pixels = statistics, x.numpy(), None
        scale = weight * inverse_spread
        if pool:
            size = len(x), *(-(-side // 2) for side in x.shape[1:3]), x.shape[3]
            kept, pixels = memory.empty(*size), torch.from_numpy(memory.empty(*size))
            kernels.pool(x.numpy(), direction_of(weight).numpy(), kept, pixels.numpy())
        y, adds = torch.from_numpy(memory.empty(*kept.shape)), shortcut is not None
        added = kept if shortcut is None else shortcut.numpy()
        kernels.forward(kept, added, _factors(scale, bias - mean * scale), adds, relu, y.numpy())
        ctx.save_for_backward(x, torch.from_numpy(kept), y, pixels)
        ctx.others = scale, statistics, relu, adds, memory
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, kept, y, *pixels = (own.numpy() for own in ctx.saved_tensors if own is not None)
        scale, (mean, inverse_spread), relu, adds, memory = ctx.others
        to_y, rows = gradient.contiguous().numpy(), x[..., 0].size
        to_bias, products = _sums(to_y, kept, y, relu)
        to_weight = (products - mean * to_bias) * inverse_spread
        on_x = -scale * inverse_spread * to_weight / rows
        factors = _factors(scale, on_x, -scale * to_bias / rows - on_x * mean)
        to_x = memory.empty(*x.shape)
        if not pixels:
            passed = memory.empty(*y.shape) if adds else to_x
            kernels.backward(x, y, to_y, factors, relu, passed, to_x)
        else:
            kernels.unpool(x, *pixels, y, to_y, factors, to_x)
        to_shortcut = torch.from_numpy(passed) if adds else None
        return torch.from_numpy(to_x), to_weight.float(), to_bias.float(), to_shortcut, None, None, None, None
