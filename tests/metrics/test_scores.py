import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from mv3d.metrics.classification import class_accuracy, wilson_interval
from mv3d.metrics.retrieval import standard_map


def test_class_accuracy_weighs_the_classes_that_occur_equally():
    assert class_accuracy(np.array([0, 0, 0, 1, 3]), np.array([0, 0, 0, 0, 3])) == (3 / 4 + 1) / 2


@given(st.integers(0, 500), st.integers(1, 500))
def test_the_interval_is_scipys_wilson_interval(right, total):
    right = min(right, total)
    assert wilson_interval(right, total) == pytest.approx(
        tuple(binomtest(right, total).proportion_ci(method="wilson")), abs=1e-9
    )


def test_map_of_a_worked_example():
    # Query 0 finds its class at rank 2, query 3 at rank 2, and the class of 1 and 7 at ranks 3 and 2.
    places, labels = np.array([[0.0], [1], [3], [7]]), np.array([0, 1, 0, 1])
    assert standard_map(places, labels) == pytest.approx((1 / 2 + 1 / 3 + 1 / 2 + 1 / 2) / 4)


def test_equal_embeddings_gain_nothing_from_their_order_and_lone_shapes_have_no_score():
    assert standard_map(np.ones((4, 2)), np.array([0, 0, 1, 1])) == pytest.approx(1 / 3)
    assert standard_map(np.eye(2), np.array([0, 1])) is None


@given(st.integers(5, 40), st.integers(0, 1000))
def test_map_equals_the_definition(count, seed):
    random = np.random.default_rng(seed)
    embeddings, labels = random.normal(size=(count, 5)), random.integers(4, size=count)
    scores = []
    for query in range(count):
        ranking = sorted(set(range(count)) - {query}, key=lambda i: np.linalg.norm(embeddings[i] - embeddings[query]))
        ranks = [rank for rank, i in enumerate(ranking, 1) if labels[i] == labels[query]]
        if ranks:
            scores.append(np.mean([hits / rank for hits, rank in enumerate(ranks, 1)]))
    assert standard_map(embeddings, labels) == pytest.approx(np.mean(scores))
