"""Ranking by the features of views: whitened, matched view to view, and diffused over a graph of neighbours."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mv3d.geometry.histogram import LENGTH as HISTOGRAM_LENGTH

VIEW_COUNT = 4
_WIDTH, _SHRINKAGE = 128, 3.0
"""Whitening keeps this many directions, and adds this many times the mean variance to each one's."""
_FITTED = 5000
_HISTOGRAM_WEIGHT = 0.2
_NODES, _NEIGHBOURS, _ONE_WAY, _SHARPNESS = 200, 6, 0.3, 3
"""The graph joins each of a query's nearest shapes to its own nearest, and weakly where those do not return that."""
_REACH, _DIFFUSION_WEIGHT = 0.9, 5.0


class Features(NamedTuple):
    """Each vector has length 1."""

    views: NDArray[np.float32]
    """(N, V, D)"""
    histograms: NDArray[np.float32]

    def take(self, rows: NDArray[np.intp]) -> Features:
        return Features(self.views[rows], self.histograms[rows])

    def pooled(self) -> NDArray[np.float32]:
        """One vector a shape, whose dot products come close to `similarities`."""
        views = math.sqrt(1 - _HISTOGRAM_WEIGHT) * _unit(self.views.sum(axis=1))
        return np.hstack([views, math.sqrt(_HISTOGRAM_WEIGHT) * self.histograms])


class ViewRanking:
    """All that it knows comes from the rows that it is given, so an index that grew ranks as one built at once."""

    def __init__(self, rows: NDArray[np.floating]) -> None:
        views, histograms = _split(rows[:: 1 + len(rows) // _FITTED])
        count, views = len(views), views.reshape(-1, views.shape[-1])
        trust = count / (count + 5)  # the mean of a few shapes is much of what they are
        self._means = trust * views.mean(axis=0), trust * histograms.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(views, rowvar=False))
        floor = (_SHRINKAGE + len(axes) / count) * variances.mean() + 1e-9
        self._whitening = (axes / np.sqrt(variances.clip(0) + floor))[:, -_WIDTH:].astype(np.float32)
        blocks = [self.features(rows[start : start + _FITTED]) for start in range(0, len(rows), _FITTED)]
        self.known = Features(*map(np.concatenate, zip(*blocks, strict=True)))

    def features(self, rows: NDArray[np.floating]) -> Features:
        """Of rows as an index stores them."""
        views, histograms = _split(rows)
        return Features(self.whitened(views), _unit(histograms - self._means[1]))

    def whitened(self, views: NDArray[np.float32]) -> NDArray[np.float32]:
        flat = (views - self._means[0]).reshape(-1, views.shape[-1]) @ self._whitening
        return _unit(flat.reshape(*views.shape[:-1], -1))

    def distances(self, query: Features, copies: Sequence[int] = ()) -> NDArray[np.float32]:
        """From 0 to 2. The query's `copies` stay out of the graph, where they would crowd out its neighbours."""
        direct = similarities(self.known, query)[:, 0]
        others = np.delete(np.arange(len(direct)), list(copies))
        if len(others) > _NODES:
            others = others[np.argpartition(-direct[others], _NODES)[:_NODES]]
        diffused = np.zeros_like(direct)
        if len(others) > 1:
            nodes = Features(*map(np.concatenate, zip(query, self.known.take(others), strict=True)))
            diffused[others] = _diffuse(similarities(nodes, nodes))
            diffused[others[direct[others].argmax()]] = 1  # diffusion betters the whole list, but not its first place
        # Diffusion shortens a distance by a share of it, so that the nearest shape is not thereby taken for a copy.
        return ((1 - direct) * (1 + _DIFFUSION_WEIGHT * (1 - np.sqrt(diffused))) / (1 + _DIFFUSION_WEIGHT)).clip(0)


def similarities(first: Features, second: Features) -> NDArray[np.float32]:
    """(N, M). Each view takes its best match among the other shape's, so that their order does not matter."""
    a, b = (side.views.transpose(1, 0, 2) for side in (first, second))
    cosines = np.array([[one @ other.T for other in b] for one in a])
    views = (cosines.max(axis=0).mean(axis=0) + cosines.max(axis=1).mean(axis=0)) / 2
    return (1 - _HISTOGRAM_WEIGHT) * views + _HISTOGRAM_WEIGHT * first.histograms @ second.histograms.T


def _diffuse(affinities: NDArray[np.float32]) -> NDArray[np.float32]:
    """Manifold ranking (Zhou et al., 2004) from the first node to the others, scaled so that the greatest is 1."""
    count = len(affinities)
    np.fill_diagonal(affinities, -1)
    nearest = np.argpartition(-affinities, min(_NEIGHBOURS, count - 1), axis=1)[:, :_NEIGHBOURS]
    is_edge = np.zeros((count, count), bool)
    np.put_along_axis(is_edge, nearest, True, axis=1)
    weights = affinities.clip(0) ** _SHARPNESS * np.where(is_edge & is_edge.T, 1, _ONE_WAY * (is_edge | is_edge.T))
    scales = (weights.sum(axis=1) + 1e-9) ** -0.5
    reached = np.linalg.solve(np.eye(count) - _REACH * weights * scales * scales[:, None], np.eye(count, 1))[1:, 0]
    return (reached.clip(0) / max(reached.max(), 1e-9)).astype(np.float32)


def _split(rows: NDArray[np.floating]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    views, histograms = np.split(rows.astype(np.float32), [-HISTOGRAM_LENGTH], axis=1)
    return views.reshape(len(rows), VIEW_COUNT, -1), histograms


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)
