"""Rows of numbers in text, for the readers of text formats.

Every kernel takes the array that `terminated` makes, and reports where it stopped, for `row_error`.
"""

import codecs
import re

import numpy as np
from numpy.typing import NDArray

from mv3d._kernels.jit import kernel, step
from mv3d.errors import MeshError
from mv3d.geometry.readers.commas import with_decimal_points

COMMA_REMEDY = "Export it with decimal points, and only spaces between numbers."
_POWERS_OF_TEN = np.array([float(10**power) for power in range(309)])
_LF, _CR, _SPACE, _HASH, _PLUS, _MINUS, _DOT, _SLASH, _BACKSLASH, _ZERO, _E, _F, _V = b"\n\r #+-./\\0efv"
_VERTEX = np.frombuffer(b"vertex", np.uint8)
_ONE = np.uint64(1)
# Positions are unsigned, which spares numba a test for negative indices on every byte.
Position = np.uint64


def terminated(data: bytes) -> tuple[bytes, NDArray[np.uint8]]:
    """The text, as bytes and as an array. Kernels stop at its last line end and zero, and test no other bound."""
    data = with_decimal_points(data.removeprefix(codecs.BOM_UTF8)) + b"\n\0"
    return data, np.frombuffer(data, np.uint8)


def is_last_row(data: bytes, position: int) -> bool:
    """Whether the file stops before the row at `position` ends."""
    return not re.search(rb"[\r\n]", data[position:-2])


def row_error(data: bytes, position: int, expected: str) -> MeshError:
    number = len(data[: position + 1].splitlines())
    line = data[position : position + 60].splitlines()[0].decode(errors="replace")
    if is_last_row(data, position):
        return MeshError(f"the file ends in the middle of line {number:,}, {line!r}. Copy it again.")
    remedy = COMMA_REMEDY if "," in line else "Export it again."
    return MeshError(f"line {number:,} should hold {expected}, but reads {line!r}. {remedy}")


@step
def _is_blank(byte: int) -> bool:
    return byte == _SPACE or byte == 9


@step
def _ends_line(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR)


@step
def _skip_blanks(text: NDArray, at: Position) -> Position:
    """Pass over spaces, and over a line end that a backslash continues."""
    while True:
        if text[at] == _BACKSLASH and _ends_line(text[at + _ONE]) and text[at + _ONE + _ONE] != 0:
            at += _ONE
            at += np.uint64(text[at] == _CR and text[at + _ONE] == _LF and text[at + _ONE + _ONE] != 0)
        elif not _is_blank(text[at]):
            return at
        at += _ONE


@step
def _line_end(text: NDArray, at: Position) -> Position:
    while not _ends_line(text[at]):
        at += _ONE
    return at


@step
def _next_row(text: NDArray, at: Position) -> Position:
    """Pass over white space and comments."""
    while True:
        if text[at] == _HASH:
            at = _line_end(text, at)
        elif text[at] == 0 or text[at] > _SPACE:
            return at
        at += _ONE


@step
def _digits(text: NDArray, at: Position, value: int) -> tuple[Position, int, int]:
    """Append a run of digits to `value`. Also returns how many of them it had no room for."""
    dropped = 0
    while np.uint8(text[at] - _ZERO) < 10:
        if value < 10**17:
            value = value * 10 + (text[at] - _ZERO)
        else:
            dropped += 1
        at += _ONE
    return at, value, dropped


@step
def _sign(text: NDArray, at: Position) -> tuple[Position, int]:
    negative = text[at] == _MINUS
    return at + np.uint64(negative | (text[at] == _PLUS)), 1 - 2 * negative


@step
def _ends_number(byte: int) -> bool:
    return byte <= _SPACE or byte == _HASH


@step
def _integer(text: NDArray, at: Position) -> tuple[Position, int, bool]:
    start = _skip_blanks(text, at)
    at, value, _ = _digits(text, start, 0)
    return at, value, at > start and _ends_number(text[at])


@step
def _real(text: NDArray, at: Position) -> tuple[Position, float, bool]:
    start, sign = _sign(text, _skip_blanks(text, at))
    at, mantissa, exponent = _digits(text, start, 0)
    valid = at > start
    if text[at] == _DOT:
        start = at + _ONE
        at, mantissa, dropped = _digits(text, start, mantissa)
        exponent -= np.int64(at - start) - dropped
        valid |= at > start
    if text[at] | 32 == _E:
        start, exponent_sign = _sign(text, at + _ONE)
        at, power, _ = _digits(text, start, 0)
        exponent += exponent_sign * power
        valid &= at > start
    scale = _POWERS_OF_TEN[min(abs(exponent), 308)]
    value = mantissa / scale if exponent < 0 else mantissa * scale
    return at, sign * value, valid and exponent <= 308 and _ends_number(text[at])


@step
def _point(text: NDArray, at: Position, points: NDArray, i: int) -> tuple[Position, bool]:
    for axis in range(3):
        at, points[i, axis], valid = _real(text, at)
        if not valid:
            return at, False
    return at, True


@kernel
def read_points(text: NDArray, start: int, points: NDArray) -> tuple[int, int]:
    """Fill (N, 3) `points` from rows that begin with x y z. Returns the rows read and where the next one starts."""
    row = _next_row(text, np.uint64(start))
    for i in range(len(points)):
        at, valid = _point(text, row, points, i)
        if not valid:
            return i, int(row)
        row = _next_row(text, _line_end(text, at))
    return len(points), int(row)


@kernel
def read_polygons(text: NDArray, start: int, sizes: NDArray, indices: NDArray) -> tuple[int, int, int]:
    """Read rows that begin with a count and that many indices. Returns the rows, the next row, and the indices read."""
    row, corners = np.uint64(start), 0
    for i in range(len(sizes)):
        at, sizes[i], valid = _integer(text, row)
        end = corners + sizes[i]
        while valid and corners < min(end, len(indices)):
            at, indices[corners], valid = _integer(text, at)
            corners += 1
        if not valid or corners < end:
            return i, int(row), corners
        row = _next_row(text, _line_end(text, at))
    return len(sizes), int(row), corners


@kernel
def read_numbers(text: NDArray, start: int) -> NDArray:
    """Every word from `start` on. A word that is no finite number gives NaN."""
    numbers = np.empty((len(text) - start) // 2 + 1)
    at, count = _next_row(text, np.uint64(start)), 0
    while text[at] != 0:
        at, value, valid = _real(text, at)
        numbers[count] = value if valid else np.nan
        count += 1
        while not _ends_number(text[at]):
            at += _ONE
        at = _next_row(text, at)
    return numbers[:count]


@kernel
def read_stl_rows(text: NDArray) -> tuple[NDArray, int]:
    """The points of all `vertex x y z` rows, and where reading stopped."""
    points = np.empty((len(text) // 12 + 1, 3))
    row, count = _next_row(text, np.uint64(0)), 0
    while text[row] != 0:
        letters = 0
        while letters < len(_VERTEX) and text[np.int64(row) + letters] | 32 == _VERTEX[letters]:
            letters += 1
        at = row + np.uint64(letters)
        if letters == len(_VERTEX):
            at, valid = _point(text, at, points, count)
            if not valid:
                break
            count += 1
        row = _next_row(text, _line_end(text, at))
    return points[:count], int(row)


@step
def _obj_face(text: NDArray, at: Position, vertices: int, indices: NDArray, corners: int) -> tuple[Position, int, bool]:
    """Append the corners of `f 1/1/1 2//2 -1`, counted from zero."""
    first = corners
    at = _skip_blanks(text, at)
    while not _ends_number(text[at]):
        start, sign = _sign(text, at)
        at, index, _ = _digits(text, start, 0)
        if index == 0 or not (text[at] == _SLASH or _ends_number(text[at])):
            return at, corners, False
        indices[corners] = index - 1 if sign > 0 else vertices - index
        corners += 1
        while not _ends_number(text[at]):
            at += _ONE
        at = _skip_blanks(text, at)
    return at, corners, corners - first >= 3 or (corners > first and int(at) < len(text) - 2)


@kernel
def read_obj_rows(text: NDArray) -> tuple[NDArray, NDArray, NDArray, int]:
    """The points of all `v` rows, the sizes and indices of all `f` rows, and where reading stopped."""
    points = np.empty((len(text) // 7 + 1, 3))
    sizes, indices = np.empty(len(text) // 4 + 1, np.int64), np.empty(len(text) // 2, np.int64)
    row, vertices, faces, corners = _next_row(text, np.uint64(0)), 0, 0, 0
    while text[row] != 0:
        at, valid = row + _ONE, True
        if text[row] == _V and _ends_number(text[at]):
            at, valid = _point(text, at, points, vertices)
            vertices += 1
        elif text[row] == _F and _ends_number(text[at]):
            first = corners
            at, corners, valid = _obj_face(text, at, vertices, indices, corners)
            sizes[faces] = corners - first
            faces += 1
        if not valid:
            break
        row = _next_row(text, _line_end(text, at))
    return points[:vertices], sizes[:faces], indices[:corners], int(row)
