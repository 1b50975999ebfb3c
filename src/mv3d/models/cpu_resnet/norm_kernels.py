"""The passes of batch normalisation, with the ReLU, shortcut or pooling that follows it. Arrays are (N, H, W, C)."""

from typing import Any

import numpy as np
from numba import prange
from numpy.typing import NDArray

from mv3d.jit import kernel, parallel_kernel, step
from mv3d.lanes import LANES, lane_numbers, load, maximum, store, where


@step
def _passed(values: NDArray, gate: NDArray, at: int, gated: bool) -> Any:
    return where(load(gate, at) > 0, load(values, at), 0) if gated else load(values, at)


@kernel
def _picture_sums(a: NDArray, b: NDArray, gate: NDArray, gated: bool, out: NDArray) -> None:
    """A row is summed in float32, and the rows in float64."""
    height, width, channels = a.shape
    row = np.empty(2 * channels, np.float32)
    for y in range(height):
        row.fill(0)
        for start in range(y * width * channels, (y + 1) * width * channels, channels):
            for c in range(0, channels, LANES):
                value = _passed(a, gate, start + c, gated)
                store(row, c, load(row, c) + value)
                store(row, channels + c, load(row, channels + c) + value * load(b, start + c))
        for at in range(len(row)):
            out[at] += row[at]


@parallel_kernel
def sums(a: NDArray, b: NDArray, gate: NDArray, gated: bool, out: NDArray) -> None:
    """Add each picture's sums of a and of a * b to out (N, 2C). If `gated`, only where gate is above zero."""
    for picture in prange(len(a)):
        _picture_sums(a[picture], b[picture], gate[picture], gated, out[picture])


@kernel
def _picture_forward(x: NDArray, shortcut: NDArray, factors: NDArray, adds: bool, gated: bool, out: NDArray) -> None:
    channels = x.shape[2]
    for start in range(0, x.size, channels):
        for c in range(0, channels, LANES):
            value = load(x, start + c) * load(factors, c) + load(factors, channels + c)
            if adds:
                value = value + load(shortcut, start + c)
            store(out, start + c, maximum(value, 0) if gated else value)


@parallel_kernel
def forward(x: NDArray, shortcut: NDArray, factors: NDArray, adds: bool, gated: bool, out: NDArray) -> None:
    """out = x * factors[0] + factors[1], plus the shortcut if it `adds`, and through a ReLU if it is `gated`."""
    for picture in prange(len(x)):
        _picture_forward(x[picture], shortcut[picture], factors, adds, gated, out[picture])


@kernel
def _picture_backward(
    x: NDArray, y: NDArray, to_y: NDArray, factors: NDArray, gated: bool, passed: NDArray, to_x: NDArray
) -> None:
    channels = x.shape[2]
    for start in range(0, x.size, channels):
        for c in range(0, channels, LANES):
            at = start + c
            value = _passed(to_y, y, at, gated)
            store(passed, at, value)
            store(
                to_x,
                at,
                value * load(factors, c) + load(x, at) * load(factors, channels + c) + load(factors, 2 * channels + c),
            )


@parallel_kernel
def backward(
    x: NDArray, y: NDArray, to_y: NDArray, factors: NDArray, gated: bool, passed: NDArray, to_x: NDArray
) -> None:
    """passed = what the ReLU passes of to_y, and then to_x = passed * factors[0] + x * factors[1] + factors[2]."""
    for n in prange(len(x)):
        _picture_backward(x[n], y[n], to_y[n], factors, gated, passed[n], to_x[n])


@kernel
def _picture_winners(x: NDArray, direction: NDArray, winners: NDArray, pixels: NDArray) -> None:
    (height, width, channels), zeros = x.shape, lane_numbers() * 0
    for pooled in range(winners.size // channels):
        row, column = divmod(pooled, winners.shape[1])
        for c in range(0, channels, LANES):
            sign, best, pixel = load(direction, c), zeros - np.inf, zeros + 2 * (row * width + column)
            for y in range(max(2 * row - 1, 0), min(2 * row + 2, height)):
                for own in range(y * width + max(2 * column - 1, 0), y * width + min(2 * column + 2, width)):
                    value = load(x, own * channels + c) * sign
                    pixel, best = where(best < value, zeros + own, pixel), maximum(value, best)
            store(winners, pooled * channels + c, best * sign)
            store(pixels, pooled * channels + c, pixel)


@parallel_kernel
def pool(x: NDArray, direction: NDArray, winners: NDArray, pixels: NDArray) -> None:
    """In each 3×3 window at stride 2, the first x for which direction * x is greatest, and its pixel's number."""
    for picture in prange(len(x)):
        _picture_winners(x[picture], direction, winners[picture], pixels[picture])


@kernel
def _picture_unpool(x: NDArray, pixels: NDArray, y: NDArray, to_y: NDArray, factors: NDArray, to_x: NDArray) -> None:
    _picture_forward(x, x, factors[1:], False, False, to_x)
    flat = to_x.reshape(-1, x.shape[2])
    for row in range(pixels.shape[0]):
        for column in range(pixels.shape[1]):
            for c in range(pixels.shape[2]):
                passed = to_y[row, column, c] * factors[0, c] * np.float32(y[row, column, c] > 0)
                flat[np.uint32(pixels[row, column, c]), c] += passed


@parallel_kernel
def unpool(x: NDArray, pixels: NDArray, y: NDArray, to_y: NDArray, factors: NDArray, to_x: NDArray) -> None:
    """As `backward`, where what was passed belongs to the winning pixels."""
    for picture in prange(len(x)):
        _picture_unpool(x[picture], pixels[picture], y[picture], to_y[picture], factors, to_x[picture])
