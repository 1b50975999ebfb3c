"""The passes of the convolutions. Each is made of matrix products, and so of one routine.

Channels come in multiples of BLOCK. Transformed tiles are (P², tiles, C + BLOCK), for P points a side: the spare
columns spread a column's rows over the cache's sets. Each sum is one thread's, and runs in order.
"""

from functools import partial
from typing import Any

import numpy as np
from numba import prange
from numpy.typing import NDArray

from mv3d.jit import kernel, parallel_kernel, step
from mv3d.lanes import LANES, lane_numbers, load, load_one, multiply_add, prefetch, store

BLOCK = 2 * LANES
_ROWS = 6
"""A product keeps this many blocks of sums in registers."""
_PANEL = 256
"""This many blocks stay in a core's nearest cache."""

Layout = tuple[int, int, int, int]
"""Of tiles: their stride, the padding before the first, and their counts down and across."""


@step
def _read(array: NDArray, at: int) -> Any:
    return load(array, at), load(array, at + LANES)


@step
def _write(array: NDArray, at: int, block: Any) -> None:
    store(array, at, block[0])
    store(array, at + LANES, block[1])


@step
def _add(sums: Any, factors: NDArray, at: int, block: Any) -> Any:
    factor = load_one(factors, at)
    return multiply_add(factor, block[0], sums[0]), multiply_add(factor, block[1], sums[1])


@step
def _rows(start: int, stride: int, first: int, count: int) -> Any:
    """Where six rows start. The last row stands in for any past the end, and gives the same sums again."""
    at, last = start + first * stride, start + (count - 1) * stride
    second, third, fourth = min(at + stride, last), min(at + 2 * stride, last), min(at + 3 * stride, last)
    return at, second, third, fourth, min(at + 4 * stride, last), min(at + 5 * stride, last)


@step
def _strip(arrays: Any, places: Any, sizes: Any, adds: bool, row: int, is_tall: bool, coming: Any) -> None:
    """Six rows of a product, or three. Meanwhile it fetches what is `coming`: an array, a start in it, and a pace."""
    (out, a, b), (out_at, out_row, a_at, a_row, a_column, b_at, b_row), (rows, depth, columns) = arrays, places, sizes
    to, own, zeros = _rows(out_at, out_row, row, rows), _rows(a_at, a_row, row, rows), lane_numbers() * 0
    wanted, fetched, pace = coming
    for column in range(0, columns, BLOCK):
        s0 = s1 = s2 = s3 = s4 = s5 = zeros, zeros
        if adds:
            s0, s1, s2 = _read(out, to[0] + column), _read(out, to[1] + column), _read(out, to[2] + column)
            s3, s4, s5 = _read(out, to[3] + column), _read(out, to[4] + column), _read(out, to[5] + column)
        at, below = 0, b_at + column
        while at != depth * a_column:  # LLVM would unroll a counted loop, and run out of registers
            values = _read(b, below)
            s0, s1 = _add(s0, a, own[0] + at, values), _add(s1, a, own[1] + at, values)
            s2, s3 = _add(s2, a, own[2] + at, values), _add(s3, a, own[3] + at, values)
            s4, s5 = _add(s4, a, own[4] + at, values), _add(s5, a, own[5] + at, values)
            prefetch(wanted, fetched)
            at, below, fetched = at + a_column, below + b_row, fetched + pace
        _write(out, to[0] + column, s0)
        _write(out, to[1] + column, s1)
        _write(out, to[2] + column, s2)
        if is_tall:
            _write(out, to[3] + column, s3)
            _write(out, to[4] + column, s4)
            _write(out, to[5] + column, s5)


@partial(kernel, signature=f"({'float32[::1], ' * 3} UniTuple(int64, 7), UniTuple(int64, 3), boolean)")
def _product(out: NDArray, a: NDArray, b: NDArray, places: Any, sizes: Any, adds: bool) -> None:
    """out = a @ b, or += it, inside flat arrays. `places` has each one's start and row stride, and a's column stride.

    It is written out because BLAS is slower on matrices this small, and takes none whose rows overlap.
    """
    for row in range(0, sizes[0], _ROWS):
        if sizes[0] - row > _ROWS // 2:
            _strip((out, a, b), places, sizes, adds, row, True, (a, 0, 0))
        else:  # the constant lets LLVM drop the three sums that are not written
            _strip((out, a, b), places, sizes, adds, row, False, (a, 0, 0))


@step
def _window(start: int, span: int, size: int) -> tuple[int, int, int]:
    """The part of a tile that lies in the picture: its first pixel, how far into the tile that is, and its length."""
    first = max(start, 0)
    return first, first - start, min(start + span, size) - first


@kernel
def _band_to_points(band: int, pictures: NDArray, matrix: NDArray, layout: Layout, out: NDArray) -> None:
    (_, height, width, channels), (points, span), (stride, padding, down, across) = pictures.shape, matrix.shape, layout
    line, tile, plane = width * channels, out.shape[2], out.shape[1] * out.shape[2]
    pictures, matrix, half, out = pictures.ravel(), matrix.ravel(), np.empty(points * line, np.float32), out.ravel()
    top, skip, length = _window(band % down * stride - padding, span, height)
    places = 0, line, skip, span, 1, (band // down * height + top) * line, line
    _product(half, matrix, pictures, places, (points, length, line), False)
    for i in range(points):
        for column in range(across):
            left, skip, length = _window(column * stride - padding, span, width)
            at = i * points * plane + (band * across + column) * tile
            places = at, plane, skip, span, 1, i * line + left * channels, channels
            _product(out, matrix, half, places, (points, length, channels), False)


@parallel_kernel
def to_points(pictures: NDArray, matrix: NDArray, layout: Layout, out: NDArray) -> None:
    """matrix @ tile @ matrix.T for every tile. matrix: (P, pixels along a tile's side)."""
    for band in prange(len(pictures) * layout[2]):
        _band_to_points(np.int64(band), pictures, matrix, layout, out)


@kernel
def _picture_from_points(picture: int, tiles: NDArray, matrix: NDArray, layout: Layout, out: NDArray) -> None:
    (height, width, channels), (points, span), (stride, padding, down, across) = out.shape, matrix.shape, layout
    line, tile, plane, adds = width * channels, tiles.shape[2], tiles.shape[1] * tiles.shape[2], span != stride
    tiles, matrix, half, out = tiles.ravel(), matrix.ravel(), np.empty(points * line, np.float32), out.ravel()
    if adds:
        out.fill(0)
    for row in range(down):
        if adds:
            half.fill(0)
        for i in range(points):
            for column in range(across):
                left, skip, length = _window(column * stride - padding, span, width)
                at = i * points * plane + ((picture * down + row) * across + column) * tile
                places = i * line + left * channels, channels, skip, 1, span, at, plane
                _product(half, matrix, tiles, places, (length, points, channels), adds)
        top, skip, length = _window(row * stride - padding, span, height)
        _product(out, matrix, half, (top * line, line, skip, 1, span, 0, line), (length, points, line), adds)


@parallel_kernel
def from_points(tiles: NDArray, matrix: NDArray, layout: Layout, out: NDArray) -> None:
    """The transpose of `to_points`: matrix.T @ tile @ matrix, summed where tiles overlap."""
    for picture in prange(len(out)):
        _picture_from_points(np.int64(picture), tiles, matrix, layout, out[picture])


@step
def _share_of_next_point(arrays: Any, strip: int, strips: int, steps: int) -> Any:
    """What a strip of so many steps fetches. The next point's matrices lie after this one's, and take turns.

    Fetched at this even pace they cost nothing, where in bursts they would stall the sums.
    """
    own = arrays[strip % 3]
    share = len(own) // (strips // 3 + 1)
    return own, len(own) + strip // 3 * share, share // steps + 1


@kernel
def _multiply_part(task: int, parts: int, a: NDArray, b: NDArray, transposed: bool, adds: bool, out: NDArray) -> None:
    (point, part), (_, rows, out_row), (_, depth, b_row) = divmod(task, parts), out.shape, b.shape
    a_row, a_column = (1, a.shape[2]) if transposed else (a.shape[2], 1)
    first, end, columns = rows * part // parts, rows * (part + 1) // parts, out_row - BLOCK
    arrays, width = (out[point].ravel(), a[point].ravel(), b[point].ravel()), BLOCK * max(1, _PANEL // depth)
    tops, lefts, starts = range(0, depth, _PANEL), range(0, columns, width), range(first, end, _ROWS)
    strip, strips = 0, len(tops) * len(lefts) * len(starts)
    for top in tops:
        for left in lefts:
            places = left, out_row, top * a_column, a_row, a_column, top * b_row + left, b_row
            sizes = end, min(_PANEL, depth - top), min(width, columns - left)
            for row in starts:
                coming = _share_of_next_point(arrays, strip, strips, sizes[1] * sizes[2] // BLOCK)
                _strip(arrays, places, sizes, adds or top > 0, row, True, coming)
                strip += 1


@parallel_kernel
def multiply(a: NDArray, b: NDArray, transposed: bool, adds: bool, parts: int, out: NDArray) -> None:
    """At each point, a @ b or a.T @ b, without the spare columns. A point's rows are shared out in `parts`."""
    for task in prange(len(out) * parts):
        _multiply_part(np.int64(task), parts, a, b, transposed, adds, out)


@parallel_kernel
def swap_channels(weight: NDArray, out: NDArray) -> None:
    """(outputs, 3, 3, inputs) -> (inputs, 3, 3, outputs), a square at a time."""
    for block in prange(len(out) // BLOCK):
        for tap in range(9):
            for top in range(0, len(weight), BLOCK):
                for i in range(block * BLOCK, (block + 1) * BLOCK):
                    for o in range(top, top + BLOCK):
                        out[i, tap // 3, tap % 3, o] = weight[o, tap // 3, tap % 3, i]


@kernel
def _stem_row(row: int, padded: NDArray, weight: NDArray, offset: NDArray, out: NDArray, backward: bool) -> None:
    """Seven rows of a picture, transposed, hold every 7×7 patch as 49 numbers in a run, 14 after the last one's."""
    strip, weight, (width, channels) = np.empty(7 * padded.shape[2], np.float32), weight.ravel(), offset.shape
    for picture in range(len(padded)):
        own = out[picture, row].ravel()
        for y in range(7):
            for x in range(padded.shape[2]):
                strip[7 * x + y] = padded[picture, 2 * row + y, x]
        if backward:
            _product(weight, strip, own, (0, channels, 0, 1, 14, 0, channels), (49, width, channels), True)
        else:
            _product(own, strip, weight, (0, channels, 0, 14, 1, 0, channels), (width, 49, channels), False)
        sums, more = (offset.ravel(), own) if backward else (own, offset.ravel())
        for at in range(0, own.size, LANES):
            store(sums, at, load(sums, at) + load(more, at))


@parallel_kernel
def gray_stem(padded: NDArray, weights: NDArray, offset: NDArray, out: NDArray, backward: bool) -> None:
    """out = a 7×7 convolution at stride 2, plus offset. Backward, `out` is a gradient, and is summed into those two.

    padded: (N, H, W), weights: (rows of out, 7 across, 7 down, C), offset: as one picture of out.
    """
    for row in prange(len(offset)):
        _stem_row(np.int64(row), padded, weights[row], offset[row], out, backward)
