"""Convolutions by Winograd's minimal filtering (Lavin and Gray, 2016): a fifth of the multiplications for 3×3."""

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

_TILE_SIDES = {1: range(2, 8), 2: range(2, 5)}
"""In outputs, by stride. A side of 8 would more than double the rounding error."""
_TILES_THAT_WEIGHTS_COST = 64
"""Transforming and reading the weights takes as long as multiplying them with this many tiles."""
_CHUNK_NUMBERS, _CHUNK_TILES = 1 << 20, 256


def _evaluation(points: int, terms: int) -> NDArray:
    """From a homogeneous polynomial's coefficients to its values. Points at equal angles keep rounding small."""
    angles, powers = np.arange(points)[:, None] * np.pi / points, np.arange(terms)
    return np.sin(angles) ** powers * np.cos(angles) ** powers[::-1]


@cache
def _matrices(stride: int, outputs: int) -> list[NDArray]:
    """B, G and A, such that a row of outputs is A.T @ (B @ pixels * G @ taps). A stride has one set for each phase."""
    phases = []
    for phase in range(stride):
        taps = np.eye(3)[phase::stride]
        pixels = np.eye((outputs - 1) * stride + 3)[phase::stride]
        points = len(pixels)
        on_pixels = np.linalg.inv(_evaluation(points, points)).T @ pixels
        phases.append((on_pixels, _evaluation(points, len(taps)) @ taps, _evaluation(points, outputs)))
    return [np.vstack(parts).astype(np.float32, order="C") for parts in zip(*phases, strict=True)]


class _Tiling(NamedTuple):
    matrix: NDArray
    layout: kernels.Layout
    memory: Memory

    def chunks(self, count: int, channels: int) -> list[slice]:
        """Runs of pictures that stay in the shared cache, but that are worth reading the weights for."""
        tiles, threads = (
            max(_CHUNK_TILES, _CHUNK_NUMBERS // (len(self.matrix) ** 2 * channels)),
            torch.get_num_threads(),
        )
        length = threads * math.ceil(tiles / (math.prod(self.layout[2:]) * threads))
        return [slice(start, start + length) for start in range(0, count, length)]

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


def _tilings(stride: int, count: int, height: int, width: int, memory: Memory) -> tuple[_Tiling, _Tiling, _Tiling]:
    """Of the input, the weight, and outputs of this size, with the tiles that cost least."""

    def cost(side: int) -> int:
        tiles = count * math.ceil(height / side) * math.ceil(width / side)
        return len(_matrices(stride, side)[0]) ** 2 * (tiles + _TILES_THAT_WEIGHTS_COST)

    side = min(_TILE_SIDES[stride], key=cost)
    on_pixels, on_taps, on_outputs = _matrices(stride, side)
    grid = math.ceil(height / side), math.ceil(width / side)
    return (
        _Tiling(on_pixels, (side * stride, 1, *grid), memory),
        _Tiling(on_taps, (3, 0, 1, 1), memory),
        _Tiling(on_outputs, (side, 0, *grid), memory),
    )


class Convolution(torch.autograd.Function):
    """3×3, padded by 1, at a stride of 1 or 2. weight: (outputs, 3, 3, inputs)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int, memory: Memory) -> Tensor:
        ctx.save_for_backward(x, weight)
        outputs, (height, width) = len(weight), (math.ceil(side / stride) for side in x.shape[1:3])
        ctx.tilings = pixels, taps, results = _tilings(stride, len(x), height, width, memory)
        ctx.chunks = results.chunks(len(x), outputs)
        y, by_input = memory.empty(len(x), height, width, outputs), memory.empty(x.shape[3], 3, 3, outputs)
        kernels.swap_channels(weight.numpy(), by_input)
        filters = taps.cut(by_input)
        for rows in ctx.chunks:
            room = results.room(len(y[rows]), outputs)
            results.join(_multiply(pixels.cut(x.numpy()[rows]), filters, room), y[rows])
        return torch.from_numpy(y)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), to_y = (own.numpy() for own in ctx.saved_tensors), gradient.contiguous().numpy()
        pixels, taps, results = ctx.tilings
        to_x, to_weight = taps.memory.empty(*x.shape), taps.memory.empty(*weight.shape)
        filters, to_filters = taps.cut(weight), taps.room(len(weight), weight.shape[3])
        for rows in ctx.chunks:
            tiles, to_results = pixels.cut(x[rows]), results.cut(to_y[rows])
            _multiply(to_results, tiles, to_filters, transposed=True, adds=rows.start > 0)
            pixels.join(_multiply(to_results, filters, tiles), to_x[rows])
        taps.join(to_filters, to_weight)
        return torch.from_numpy(to_x), torch.from_numpy(to_weight), None, None


class EverySecondPixel(torch.autograd.Function):
    """x[:, ::2, ::2], whose own gradient would fill two fresh tensors."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, memory: Memory) -> Tensor:
        ctx.shape, ctx.memory, kept = x.shape, memory, x[:, ::2, ::2]
        return torch.from_numpy(memory.empty(*kept.shape)).copy_(kept)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        to_x = torch.from_numpy(ctx.memory.empty(*ctx.shape)).zero_()
        to_x[:, ::2, ::2] = gradient
        return to_x, None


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
