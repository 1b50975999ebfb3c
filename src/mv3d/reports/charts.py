"""Where the marks of a line chart go. The page draws them as SVG."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

_ACROSS, _UP = (46, 308), (168, 12)
"""The plot's edges inside an image of 320 by 200."""


class Chart(NamedTuple):
    title: str
    x_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: dict[str, list[tuple[float, float]]]


def _ticks(low: float, high: float, least_step: float) -> list[float]:
    """Two to six round numbers that span the range."""
    wanted = max((high - low) / 4, least_step)
    power = 10 ** math.floor(math.log10(wanted))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= wanted * 0.999)
    last = math.ceil(high / step - 1e-9)
    return [step * number for number in range(min(math.floor(low / step + 1e-9), last - 1), last + 1)]


def line_chart(
    title: str, x_title: str, xs: Iterable[float], series: Mapping[str, Sequence[float]], in_percent: bool
) -> Chart:
    xs, values = list(xs), [value for line in series.values() for value in line]
    x_ticks = _ticks(xs[0], xs[-1], 1 if isinstance(xs[0], int) else 0.01)
    y_ticks = _ticks(min(values), max(values), 0.01)

    def placed(values: Sequence[float], ticks: list[float], edges: tuple[int, int]) -> list[float]:
        return np.interp(values, (ticks[0], ticks[-1]), edges).round(1).tolist()

    y_labels = (f"{tick:.0%}" if in_percent else f"{tick:g}" for tick in y_ticks)
    return Chart(
        title,
        x_title,
        list(zip(placed(x_ticks, x_ticks, _ACROSS), map("{:g}".format, x_ticks), strict=True)),
        list(zip(placed(y_ticks, y_ticks, _UP), y_labels, strict=True)),
        {
            name: list(zip(placed(xs, x_ticks, _ACROSS), placed(line, y_ticks, _UP), strict=True))
            for name, line in series.items()
        },
    )
