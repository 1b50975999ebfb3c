"""The difference of two methods' scores on the same shapes."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Difference:
    first: float
    second: float
    difference: float
    interval: tuple[float, float]
    """At 95%, over the choice of shapes. It leaves out the luck of the seed."""


def paired_difference(
    first: NDArray, second: NDArray, weights: NDArray | None = None, are_counts: bool = True
) -> Difference:
    """Of the weighted means of two scores for each shape.

    For right-or-wrong scores this is Agresti and Min's interval, which adds half a shape to each of the four outcomes,
    and so holds where the methods seldom disagree.
    """
    scaled = np.ones(len(first)) if weights is None else weights / weights.mean()
    gaps = np.r_[first.astype(float) - second, 1, -1, 0]
    counts = np.r_[np.ones(len(first)), np.array([0.5, 0.5, 1]) * are_counts]
    shares = np.r_[scaled, 1, 1, 1] / counts.sum()
    centre = float((counts * shares) @ gaps)
    radius = NormalDist().inv_cdf(0.975) * math.sqrt(counts @ np.square(shares * (gaps - centre)))
    means = float(np.average(first, weights=scaled)), float(np.average(second, weights=scaled))
    return Difference(*means, means[0] - means[1], (max(-1.0, centre - radius), min(1.0, centre + radius)))


def mcnemar_p(only_first: int, only_second: int) -> float:
    """The exact, two-sided chance of so uneven a split of the disagreements between equally good methods."""
    total = only_first + only_second
    ways = (math.lgamma(total + 1) - math.lgamma(k + 1) - math.lgamma(total - k + 1) for k in range(total + 1))
    chances = [math.exp(way - total * math.log(2)) for way in ways]
    return min(1.0, 2 * sum(chances[: min(only_first, only_second) + 1]))
