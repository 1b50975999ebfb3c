"""Classification scores."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray


def class_accuracy(predicted: NDArray[np.integer], labels: NDArray[np.integer]) -> float:
    """The mean, over the classes that occur in `labels`, of the share of each that is predicted rightly."""
    counts, right = np.bincount(labels), np.bincount(labels, weights=predicted == labels)
    return float((right[counts > 0] / counts[counts > 0]).mean())


def wilson_interval(right: float, total: int, confidence: float = 0.95) -> tuple[float, float]:
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (right + z * z / 2) / (total + z * z)
    radius = z / (total + z * z) * math.sqrt(right * (total - right) / total + z * z / 4)
    return max(0.0, centre - radius), min(1.0, centre + radius)


def confusion_matrix(predicted: NDArray[np.integer], labels: NDArray[np.integer], classes: int) -> NDArray[np.int64]:
    """Rows are true classes, and columns predicted ones."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)
