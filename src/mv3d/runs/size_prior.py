"""--use-size: how likely a shape's real size is in each class, as a term to add to its logits."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mv3d.runs.calibration import clearly_best, fit_temperature, softmax

_BANDWIDTHS, _BROAD, _STRAY = (0.03, 0.06, 0.12, 0.25, 0.5), 1.0, 0.05
"""In natural logarithms of a length. A share of each class is taken to be of any size that the collection has."""
_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0)
_ODD, _PLAUSIBLE = np.log(4), 0.2
_AT_ONCE = 256


def log_sides(sizes_mm: NDArray) -> NDArray[np.float32]:
    """(N, 3), shortest first. A flat shape counts as a thousandth as thick as it is long."""
    sides = np.sort(np.reshape(sizes_mm, (-1, 3)), axis=1)
    return np.log(np.maximum(sides, sides[:, 2:] / 1000)).astype(np.float32)


class SizePrior(NamedTuple):
    """A kernel density estimate for each class and each side of the box."""

    sides: NDArray[np.float32]
    """The training shapes' `log_sides`."""
    members: NDArray[np.float32]
    """(N, C): one over the class's size for its own shapes, and zero for the others."""
    bandwidth: NDArray[np.float32]
    weight: NDArray[np.float32]

    @staticmethod
    def of(sizes_mm: NDArray, labels: NDArray, groups: NDArray, classes: int) -> SizePrior:
        """With the bandwidth under which size alone best tells each shape's class from the other groups'."""
        members = np.eye(classes, dtype=np.float32)[labels]
        sides, members, some = (
            log_sides(sizes_mm),
            members / members.sum(axis=0).clip(1),
            slice(0, None, 1 + len(labels) // 1000),
        )
        priors = [SizePrior(sides, members, np.array([width], "f4"), np.ones(1, "f4")) for width in _BANDWIDTHS]

        def likelihood(prior: SizePrior) -> float:
            chances = softmax(prior.log_likelihoods(sizes_mm[some], groups[some, None] == groups))
            return np.log(chances[np.arange(len(chances)), labels[some]]).sum()

        return max(priors, key=likelihood)

    def log_likelihoods(self, sizes_mm: NDArray, hidden: NDArray[np.bool_] | None = None) -> NDArray[np.float32]:
        """(Q, C): the mean over the sides. `hidden` (Q, N) marks training shapes that a row must not see."""
        sides, blocks = log_sides(sizes_mm), []
        for start in range(0, len(sides), _AT_ONCE):
            gaps = sides[start : start + _AT_ONCE].T[..., None] - self.sides.T[:, None]
            near, broad = (np.exp(-0.5 * (gaps / width) ** 2) / width for width in (self.bandwidth, _BROAD))
            near *= True if hidden is None else ~hidden[start : start + _AT_ONCE]
            floor = _STRAY * broad.mean(axis=2, keepdims=True) + 1e-9
            blocks.append(np.log1p(near @ self.members / floor).mean(axis=0))
        return np.concatenate(blocks)

    def are_odd(self, logits: NDArray, sizes_mm: NDArray) -> NDArray[np.bool_]:
        """Far larger or smaller than all the shapes of every class that it looks like, as in another unit."""
        longest, chances = np.where(self.members > 0, self.sides[:, 2:], np.nan), softmax(logits)
        low, high, own = np.fmin.reduce(longest) - _ODD, np.fmax.reduce(longest) + _ODD, log_sides(sizes_mm)[:, 2:]
        return ~((chances >= _PLAUSIBLE * chances.max(axis=1, keepdims=True)) & (low < own) & (own < high)).any(axis=1)

    def weighted(
        self, logits: NDArray, labels: NDArray, sizes_mm: NDArray, hidden: NDArray[np.bool_] | None
    ) -> tuple[SizePrior, NDArray]:
        """With the weight that held-out shapes show size to deserve; and their logits under it."""
        temperature = fit_temperature(logits, labels)
        terms = self.log_likelihoods(sizes_mm, hidden) * ~self.are_odd(logits / temperature, sizes_mm)[:, None]
        tried = [logits + weight * temperature * terms for weight in _WEIGHTS]
        best = clearly_best(tried, labels, standard_errors=0.5)
        return self._replace(weight=np.array([_WEIGHTS[best] * temperature], "f4")), tried[best]

    def applied(self, logits: NDArray, sizes_mm: NDArray, temperature: float) -> tuple[NDArray, NDArray[np.bool_]]:
        """The logits, and the shapes whose size is odd, which are classified by shape alone."""
        are_odd = self.are_odd(logits / temperature, sizes_mm)
        return logits + self.weight * self.log_likelihoods(sizes_mm) * ~are_odd[:, None], are_odd
