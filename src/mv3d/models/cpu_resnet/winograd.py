"""Convolution by Winograd's minimal filtering: a quarter of the multiplications for 3×3, with errors near 1e-5."""

import math
import threading
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import block_diag
from torch import Tensor

from mv3d.models.cpu_resnet.tile_kernels import BLOCK, from_points, multiply, to_points

_NODES = (0, 1, -1, 0.5, -2)
_CACHED_NUMBERS = 1 << 20
_scratch = threading.local()

class Scheme(NamedTuple):
    inputs: NDArray
    weights: NDArray
    outputs: NDArray


def _evaluation(points, terms):
    return np.vstack([np.vander(_NODES[: points - 1], terms, increasing=True), np.eye(terms)[-1]])


@cache
def scheme(size, stride):
    side = 1 if size == 1 else 4 // stride
    span, parts = (side - 1) * stride + size, []
    for phase in range(min(stride, size)):
        taps = np.eye(size)[phase::stride]
        points = side + len(taps) - 1
        pixels = np.eye(span)[phase::stride][:points]
        parts.append((np.linalg.inv(_evaluation(points, points)).T @ pixels, _evaluation(points, len(taps)) @ taps, _evaluation(points, side)))
    return Scheme(*(np.vstack(own).astype(np.float32) for own in zip(*parts)))


def _buffer(name, *shape):
    size = math.prod(shape)
    if len(getattr(_scratch, name, ())) < size:
        setattr(_scratch, name, torch.empty(size).numpy())
    return getattr(_scratch, name)[:size].reshape(shape)


class Tiling(NamedTuple):
    matrix: NDArray
    stride: int
    padding: int
    grid: tuple[int, int]

    def room(self, name, count, channels):
        return _buffer(name, len(self.matrix) ** 2, count * math.prod(self.grid), channels + BLOCK)

    def cut(self, name, pictures):
        out = self.room(name, len(pictures), pictures.shape[3])
        to_points(pictures, self.matrix, (self.stride, self.padding, *self.grid), out)
        return out

    def join(self, tiles, out):
        from_points(tiles, self.matrix, (self.stride, self.padding, *self.grid), out)


def _plan(x, weight, stride):
    size = weight.shape[1]
    own = scheme(size, stride)
    side = own.outputs.shape[1]
    out = tuple(-(-s // stride) for s in x.shape[1:3])
    grid = tuple(-(-s // side) for s in out)
    each = len(own.inputs) ** 2 * math.prod(grid) * max(weight.shape[0], weight.shape[3])
    threads = torch.get_num_threads()
    chunk = max(_CACHED_NUMBERS // each, -(-640 // math.prod(grid)))
    chunk = -(-chunk // threads) * threads
    return Tiling(own.inputs, side * stride, size // 2, grid), Tiling(own.weights, size, 0, (1, 1)), Tiling(own.outputs, side, 0, grid), out, [slice(s, s + chunk) for s in range(0, len(x), chunk)]


class Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, stride):
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        ins, ws, outs, size, chunks = _plan(x, weight, stride)
        y = torch.empty(len(x), *size, len(weight))
        u = ws.cut("u", weight.detach().transpose(0, 3).contiguous().numpy())
        for rows in chunks:
            v = ins.cut("v", x.detach().numpy()[rows])
            m = outs.room("m", len(y[rows]), len(weight))
            multiply(v, u, False, False, m)
            outs.join(m, y.numpy()[rows])
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight = ctx.saved_tensors
        ins, ws, outs, size, chunks = _plan(x, weight, ctx.stride)
        dx, dw = torch.empty_like(x), torch.empty_like(weight)
        u = ws.cut("u", weight.detach().numpy())
        du = ws.room("du", len(weight), weight.shape[3])
        dy = dy.contiguous()
        for rows in chunks:
            v, m = ins.cut("v", x.detach().numpy()[rows]), outs.cut("m", dy.numpy()[rows])
            multiply(m, v, True, rows.start > 0, du)
            multiply(m, u, False, False, v)
            ins.join(v, dx.numpy()[rows])
        ws.join(du, dw.numpy())
        return dx, dw, None
