import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from mv3d.models.kernel_ridge import KernelRidge


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def plain_scores(views, labels, queries, fitted):
    """Whitening and class weights come from all the shapes, and the regression from those that are `fitted`."""
    flat = unit(views).reshape(-1, views.shape[-1])
    spread = np.cov(flat, rowvar=False, bias=True)
    root = np.linalg.cholesky(np.linalg.inv(spread + np.trace(spread) / len(spread) * np.eye(len(spread))))
    known, asked = (unit((unit(x).mean(axis=1) - flat.mean(axis=0)) @ root) for x in (views[fitted], queries))
    weights = np.bincount(labels)[labels] ** -0.5
    gram, across = (np.exp(-cdist(x, known, "sqeuclidean") / 2) for x in (known, asked))
    return across @ np.linalg.solve(gram + np.diag(0.03 * weights.mean() / weights[fitted]), np.eye(3)[labels[fitted]])


@given(st.integers(0, 99), st.integers(6, 20))
def test_scores_and_left_out_scores_are_those_of_a_plain_fit(seed, count):
    random = np.random.default_rng(seed)
    views, queries = random.normal(1, 1, (count, 4, 6)), random.normal(1, 1, (3, 4, 6))
    labels, groups = random.integers(3, size=count), random.permutation(count) // 2
    ridge = KernelRidge(count, 6, 3)
    left_out = ridge.fit(torch.tensor(views).split(4), torch.tensor(labels), torch.tensor(groups)).numpy()
    ridge.head_weight.fill_(0.5)
    found = ridge(torch.tensor(queries), torch.full((3, 3), 2.0)).numpy()
    assert found == pytest.approx(1 + plain_scores(views, labels, queries, groups >= 0), abs=1e-3)
    for group in set(groups):
        is_out = groups == group
        assert left_out[is_out] == pytest.approx(plain_scores(views, labels, views[is_out], ~is_out), abs=1e-3)
