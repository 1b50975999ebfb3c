"""Convolutions by Winograd's minimal filtering (Lavin and Gray, 2016): a quarter of the multiplications for 3×3."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from mv3d.models.cpu_resnet import product_kernels as kernels
from mv3d.models.cpu_resnet.memory import Memory

_NODES = (0, 1, -1, 0.5, -2, 2)
"""With infinity, the points at which polynomials are multiplied."""
_TILE_SIDES = {(1, 1): [1], (1, 2): [1], (3, 1): [4, 5], (3, 2): [2, 4]}
"""In outputs, by size and stride. A picture takes the one that needs fewer products."""
_CHUNK_NUMBERS, _CHUNK_TILES = 1 << 20, 192
"""Pictures go through in chunks that stay in the shared cache, but that are worth reading the weights for."""


def _evaluation(points: int, terms: int) -> NDArray:
    """From a polynomial's coefficients to its values."""
    return np.vstack([np.vander(_NODES[: points - 1], terms, increasing=True), np.eye(terms)[-1]])


@cache
def _matrices(size: int, stride: int, outputs: int) -> list[NDArray]:
    """B, G and A, such that a row of outputs is A.T @ (B @ pixels * G @ taps). A stride has one set for each phase."""
    phases = []
    for phase in range(min(stride, size)):
        taps = np.eye(size)[phase::stride]
        pixels = np.eye((outputs - 1) * stride + size)[phase::stride]
        points = len(pixels)
        on_pixels = np.linalg.inv(_evaluation(points, points)).T @ pixels
        phases.append((on_pixels, _evaluation(points, len(taps)) @ taps, _evaluation(points, outputs)))
    return [np.vstack(parts).astype(np.float32) for parts in zip(*phases, strict=True)]


class _Tiling(NamedTuple):
    matrix: NDArray
    layout: kernels.Layout
    memory: Memory

    def room(self, count: int, channels: int) -> NDArray:
        return self.memory.empty(len(self.matrix) ** 2, count * math.prod(self.layout[2:]), channels + kernels.BLOCK)

    def cut(self, pictures: NDArray) -> NDArray:
        kernels.to_points(pictures, self.matrix, self.layout, tiles := self.room(len(pictures), pictures.shape[3]))
        return tiles

    def join(self, tiles: NDArray, pictures: NDArray) -> None:
        kernels.from_points(tiles, self.matrix, self.layout, pictures)


def _multiply(a: NDArray, b: NDArray, out: NDArray, transposed: bool = False, adds: bool = False) -> NDArray:
    kernels.multiply(a, b, transposed, adds, math.ceil(4 * torch.get_num_threads() / len(out)), out)
    return out


class Convolution(torch.autograd.Function):
    """weight: (outputs, size, size, inputs), with a size of 1 or 3, and half of that as padding. stride: 1 or 2."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int, memory: Memory) -> Tensor:
        ctx.save_for_backward(x, weight)
        outputs, size = weight.shape[:2]
        y = memory.empty(len(x), *(-(-side // stride) for side in x.shape[1:3]), outputs)
        side = min(_TILE_SIDES[size, stride], key=lambda own: len(_matrices(size, stride, own)[0]) * -(-y.shape[1] // own))
        (on_pixels, on_taps, on_outputs), threads = _matrices(size, stride, side), torch.get_num_threads()
        down, across = (-(-own // side) for own in y.shape[1:3])
        ctx.tilings = pixels, taps, results = (
            _Tiling(on_pixels, (side * stride, size // 2, down, across), memory),
            _Tiling(on_taps, (size, 0, 1, 1), memory),
            _Tiling(on_outputs, (side, 0, down, across), memory),
        )
        tiles = max(_CHUNK_TILES, _CHUNK_NUMBERS // (len(on_taps) ** 2 * outputs))
        chunk = threads * math.ceil(tiles / (down * across * threads))
        ctx.chunks = [slice(start, start + chunk) for start in range(0, len(x), chunk)]

        by_input = memory.empty(x.shape[3], size * size, outputs)
        kernels.swap_channels(weight.flatten(1, 2).detach().numpy(), by_input)
        filters = taps.cut(by_input.reshape(-1, size, size, outputs))
        for rows in ctx.chunks:
            room = results.room(len(y[rows]), outputs)
            results.join(_multiply(pixels.cut(x.numpy()[rows]), filters, room), y[rows])
        return torch.from_numpy(y)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (pixels, taps, results) = (own.numpy() for own in ctx.saved_tensors), ctx.tilings
        to_y, to_x, to_weight = gradient.contiguous().numpy(), taps.memory.empty(*x.shape), taps.memory.empty(*weight.shape)
        filters, to_filters = taps.cut(weight), taps.room(len(weight), weight.shape[3])
        for rows in ctx.chunks:
            tiles, to_results = pixels.cut(x[rows]), results.cut(to_y[rows])
            _multiply(to_results, tiles, to_filters, transposed=True, adds=rows.start > 0)
            pixels.join(_multiply(to_results, filters, tiles), to_x[rows])
        taps.join(to_filters, to_weight)
        return torch.from_numpy(to_x), torch.from_numpy(to_weight), None, None


class GrayConvolution(torch.autograd.Function):
    """7×7 at stride 2, of pictures (N, H, W) that need no gradient, plus an offset. weight: (C, 7, 7)."""

    @staticmethod
    def forward(ctx: Any, pictures: Tensor, weight: Tensor, offset: Tensor, memory: Memory) -> Tensor:
        ctx.padded = torch.nn.functional.pad(pictures, (3, 3, 3, 3)).contiguous().numpy()
        weights = weight.permute(2, 1, 0).expand(len(offset), -1, -1, -1).contiguous()
        y = memory.empty(len(pictures), *offset.shape)
        kernels.gray_stem(ctx.padded, weights.numpy(), offset.contiguous().numpy(), y, False)
        return torch.from_numpy(y)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _, rows, _, channels = gradient.shape
        to_weights, to_offset = gradient.new_zeros(rows, 7, 7, channels), gradient.new_zeros(gradient.shape[1:])
        kernels.gray_stem(ctx.padded, to_weights.numpy(), to_offset.numpy(), gradient.contiguous().numpy(), True)
        return None, to_weights.sum(dim=0).permute(2, 1, 0), to_offset, None
