"""How far to trust an answer: probabilities that mean what they say, and shapes unlike any in training."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FALSE_ALARMS = 0.05
"""The share of ordinary shapes that is called unfamiliar."""
_HESITATION = 0.4
"""What a probability of zero adds to a distance. It raises the AUROC on unknown classes by two to three points."""


def fit_temperature(logits: NDArray[np.floating], labels: NDArray[np.integer]) -> float:
    """The divisor of the logits that makes the labels likeliest.

    As in Platt's method, each label is doubted by 1/(N + 2), so that a few right answers do not yield certainty.
    """
    doubt, (low, high) = 1 / (len(labels) + 2), (-6.0, 6.0)
    right = logits[np.arange(len(labels)), labels].astype(np.float64)
    target = ((1 - doubt) * right + doubt * (logits.sum(axis=1) - right) / (logits.shape[1] - 1)).mean()
    for _ in range(40):  # the likelihood is greatest where the expected logit equals the labels'
        middle = (low + high) / 2
        is_overconfident = (softmax(logits / np.exp(middle)) * logits).sum(axis=1).mean() > target
        low, high = (middle, high) if is_overconfident else (low, middle)
    return float(np.exp(middle))


def clearly_best(candidates: Sequence[NDArray], labels: NDArray[np.integer], standard_errors: float = 2.0) -> int:
    """Of some sets of logits, the likeliest once calibrated, if it leads the first by so much; or else the first."""
    chances = (softmax(logits / fit_temperature(logits, labels)) for logits in candidates)
    likelihoods = np.array([np.log(each[np.arange(len(labels)), labels] + 1e-9) for each in chances])
    gains = likelihoods[best := int(likelihoods.sum(axis=1).argmax())] - likelihoods[0]
    return best if gains.sum() > standard_errors * np.linalg.norm(gains) else 0


class Familiarity(NamedTuple):
    known: NDArray[np.floating]
    """(N, D): training shapes' descriptors, of length 1."""
    usual_gap: NDArray[np.float32]
    """(1,): the distance to the nearest of them that few ordinary shapes pass."""
    usual_novelty: NDArray[np.float32] | None = None
    """(1,): the same for distance and hesitation together. Runs of 0.6 lack it, and go by distance alone."""

    @staticmethod
    def of(
        known: NDArray, groups: NDArray, held_out: NDArray | None, probabilities: NDArray
    ) -> tuple[Familiarity, NDArray]:
        """Also gives the held-out shapes' distances. With none, each known shape is left out with its group in turn.

        `probabilities` are the same shapes' greatest. A few of them say little, so the known ones' gaps always count.
        """
        gaps = [_gap(np.where(groups[:, None] == groups, -1, known @ known.T))]
        if held_out is not None:
            gaps.append(
                np.concatenate([_gap(part @ known.T) for part in np.array_split(held_out, 1 + len(held_out) // 5000)])
            )
        usual = max(_usual(values) for values in gaps)
        distances = gaps[-1] / usual
        novelty = max(_usual(distances + _HESITATION * (1 - probabilities)), np.ones(1, np.float32))
        return Familiarity(known.astype(np.float16), usual, novelty), distances

    def novelty(self, descriptors: NDArray, probabilities: NDArray) -> NDArray[np.float32]:
        """Above 1 for a shape that is unlike anything in training."""
        if self.usual_novelty is None:
            return self.distances(descriptors)
        return (self.distances(descriptors) + _HESITATION * (1 - probabilities)) / self.usual_novelty

    def distances(self, descriptors: NDArray) -> NDArray[np.float32]:
        """To the nearest known shape, over the usual gap."""
        # Not through BLAS, whose threads would go on spinning while torch's need the cores for the next shape.
        return _gap(np.einsum("qd,nd->qn", descriptors, self.known)) / self.usual_gap


def _usual(values: NDArray) -> NDArray[np.float32]:
    return np.quantile(values, [1 - FALSE_ALARMS], method="weibull").clip(1e-3).astype(np.float32)


def _gap(cosines: NDArray) -> NDArray:
    return np.sqrt((2 - 2 * cosines.max(axis=1)).clip(0))


def softmax(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    weights = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)
