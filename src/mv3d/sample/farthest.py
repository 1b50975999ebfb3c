"""Exact farthest-point ordering.

Points are kept in blocks of neighbours. A newly chosen point can only lower the distances in blocks whose box is
nearer to it than their farthest point is to the earlier ones, and after a few steps those are a handful.
"""

import numpy as np
from numpy.typing import NDArray

from mv3d._kernels.jit import kernel, step
from mv3d._kernels.simd import LANES, lane_numbers, load, maximum, minimum, store

_BLOCK = 64
_X, _Y, _Z, _GAP, _BLOCK_END = (_BLOCK * row for row in range(5))
_SPREAD_BITS = np.array([int(f"{cell:b}", 8) for cell in range(32)], np.uint16)


def farthest_order(points: NDArray[np.float32], count: int, first: int) -> NDArray[np.int64]:
    """Indices of `count` of the (N, 3) points, which lie in [-1, 1]³, each the farthest from all before it."""
    cells = _SPREAD_BITS[(16 * points + 16).astype(np.int32).clip(0, 31)]
    along_curve = np.argsort(cells[:, 0] | cells[:, 1] << 1 | cells[:, 2] << 2, kind="stable")
    along_curve = np.pad(along_curve, (0, -len(points) % _BLOCK), mode="edge")
    blocks = np.full((len(along_curve) // _BLOCK, 4, _BLOCK), np.inf, np.float32)
    blocks[:, :3] = points[along_curve].reshape(-1, _BLOCK, 3).transpose(0, 2, 1)
    low, high = (np.ascontiguousarray(edge.T) for edge in (blocks[:, :3].min(axis=2), blocks[:, :3].max(axis=2)))
    return along_curve[_order(blocks.ravel(), low, high, count, int((along_curve == first).argmax()))]


@step
def _outside(value: np.float32, low: np.float32, high: np.float32) -> np.float32:
    below, above = low - value, value - high
    gap = below if below > above else above
    return gap * gap if gap > 0 else np.float32(0)


@step
def _lower_gaps(blocks: NDArray, start: int, x: float, y: float, z: float, scratch: NDArray) -> np.float32:
    """Take a new point into one block's squared distances, and return their greatest."""
    widest = lane_numbers() * 0
    for at in range(start, start + _BLOCK, LANES):
        dx, dy, dz = load(blocks, _X + at) - x, load(blocks, _Y + at) - y, load(blocks, _Z + at) - z
        gap = minimum(dx * dx + dy * dy + dz * dz, load(blocks, _GAP + at))
        store(blocks, _GAP + at, gap)
        widest = maximum(gap, widest)
    store(scratch, 0, widest)
    greatest = scratch[0]
    for lane in range(1, LANES):
        greatest = scratch[lane] if scratch[lane] > greatest else greatest
    return greatest


@step
def _first_greatest(bits: NDArray, start: int, count: int) -> int:
    """Floats that are not negative order as their bits do, and a maximum of integers vectorises."""
    greatest, at = np.int32(0), np.uint64(start)
    for i in range(at, at + np.uint64(count)):
        greatest = max(greatest, bits[i])
    while bits[at] != greatest:
        at += np.uint64(1)
    return int(np.int64(at)) - start


@kernel
def _order(blocks: NDArray, low: NDArray, high: NDArray, count: int, chosen: int) -> NDArray:
    total = low.shape[1]
    widest, nearness = np.full(total, np.inf, np.float32), np.empty(total, np.float32)
    block_bits, widest_bits = blocks.view(np.int32), widest.view(np.int32)
    order, scratch = np.empty(count, np.int64), np.empty(LANES, np.float32)
    for k in range(count):
        order[k] = chosen
        at = chosen // _BLOCK * _BLOCK_END + chosen % _BLOCK
        x, y, z = blocks[_X + at], blocks[_Y + at], blocks[_Z + at]
        for b in range(total):
            nearness[b] = (
                _outside(x, low[0, b], high[0, b])
                + _outside(y, low[1, b], high[1, b])
                + _outside(z, low[2, b], high[2, b])
            )
        for b in range(total):
            if nearness[b] < widest[b]:
                widest[b] = _lower_gaps(blocks, b * _BLOCK_END, x, y, z, scratch)
        block = _first_greatest(widest_bits, 0, total)
        chosen = block * _BLOCK + _first_greatest(block_bits, block * _BLOCK_END + _GAP, _BLOCK)
    return order
