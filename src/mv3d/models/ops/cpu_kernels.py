"""Reductions over neighbours for the CPU, where torch's own are not vectorised."""

import numpy as np
from numpy.typing import NDArray

from mv3d._kernels.jit import kernel


@kernel
def winning_rows(values: NDArray, edges: NDArray) -> NDArray:
    """values: (M, C), edges: (R, K) rows of it -> (R, C): in each channel, the first row with the greatest value."""
    winners = np.empty((len(edges), values.shape[1]), np.int64)
    best, rows = np.empty(values.shape[1], values.dtype), np.empty(values.shape[1], np.int32)
    for point in range(len(edges)):
        best[:], rows[:] = -np.inf, edges[point, 0]
        for row in edges[point]:
            source = values[row]
            for channel in range(len(best)):
                wins = source[channel] > best[channel]
                best[channel], rows[channel] = (
                    (source[channel] if wins else best[channel]),
                    (np.int32(row) if wins else rows[channel]),
                )
        for channel in range(len(rows)):
            winners[point, channel] = rows[channel]
    return winners


@kernel
def spread_rows(values: NDArray, edges: NDArray) -> NDArray:
    """values: (R, C), edges: (R, K) -> (R, C): each row is added to the rows of its neighbours."""
    sums = np.zeros_like(values)
    for point in range(len(edges)):
        for row in edges[point]:
            source, target = values[point], sums[row]
            for channel in range(len(source)):
                target[channel] += source[channel]
    return sums


@kernel
def winners_gradients(rows: NDArray, weight: NDArray, winners: NDArray, gradient: NDArray) -> tuple[NDArray, NDArray]:
    """For rows (M, C) and weight (O, C), given the gradient (R, O) of rows[winners[r, o]] · weight[o]."""
    grad_rows, grad_weight = np.zeros_like(rows), np.zeros_like(weight)
    for group in range(len(winners)):
        for output in range(len(weight)):
            row, share = winners[group, output], gradient[group, output]
            source, grad_source, factors, grad_factors = rows[row], grad_rows[row], weight[output], grad_weight[output]
            for channel in range(len(source)):
                grad_source[channel] += share * factors[channel]
                grad_factors[channel] += share * source[channel]
    return grad_rows, grad_weight
