import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import need, shape, triangles_of
from scipy import stats
from scipy.spatial.distance import cdist, pdist

from mv3d.geometry.generated import box
from mv3d.sample.farthest import farthest_order
from mv3d.sample.points import sample_surface

HALF = np.array([0.1, 0.3, 0.6])
BLOCK = triangles_of(box(-HALF, HALF))


def test_each_side_of_a_box_gets_points_in_proportion_to_its_area():
    points = sample_surface(BLOCK, 27_000, "uniform")
    assert (np.abs(points) / HALF).max(axis=1) == pytest.approx(1, abs=1e-5)
    sides = (np.abs(points) / HALF).argmax(axis=1)
    assert np.bincount(sides) / 27_000 == pytest.approx([18 / 27, 6 / 27, 3 / 27], abs=0.002)
    assert np.bincount(sides[:2700]) / 2700 == pytest.approx([18 / 27, 6 / 27, 3 / 27], abs=0.03)


def test_points_are_uniform_within_a_side():
    points = sample_surface(BLOCK, 30_000, "uniform")
    side = points[points[:, 0] > HALF[0] - 1e-6]
    counts, *_ = np.histogram2d(side[:, 1], side[:, 2], bins=8, range=[(-0.3, 0.3), (-0.6, 0.6)])
    assert stats.chisquare(counts.ravel()).pvalue > 0.01


@given(st.integers(1, 1500), st.integers(0, 1000))
def test_farthest_order_equals_the_plain_algorithm(count, seed):
    points = np.random.default_rng(seed).uniform(-1, 1, (count, 3)).astype(np.float32)
    order = [seed % count]
    while len(order) < min(count, 60):
        order.append(cdist(points, points[order]).min(axis=1).argmax())
    assert farthest_order(points, len(order), order[0]).tolist() == order


@pytest.mark.parametrize("prefix", [64, 256, 1024])
def test_every_prefix_covers_the_surface_evenly(prefix):
    points, dense = sample_surface(shape("mug"), 1024)[:prefix], sample_surface(shape("mug"), 5000, "uniform")
    assert cdist(dense, points).min(axis=1).max() < 1.6 * pdist(points).min()


def test_the_mesh_alone_decides_the_points():
    points = sample_surface(shape("lamp"), 100)
    assert (points.shape, points.dtype) == ((100, 3), np.float32)
    assert np.array_equal(points, sample_surface(shape("lamp"), 100))


def test_poisson_points_keep_their_distance_lie_on_the_surface_and_repeat():
    need("open3d")
    points = sample_surface(BLOCK, 300, "poisson")
    assert (np.abs(points) / HALF).max(axis=1) == pytest.approx(np.ones(300), abs=1e-5)
    hexagonal_spacing = np.sqrt(2 * 2.16 / (3**0.5 * 300))
    assert pdist(points).min() > 0.55 * hexagonal_spacing > 3 * pdist(sample_surface(BLOCK, 300, "uniform")).min()
    assert np.array_equal(points, sample_surface(BLOCK, 300, "poisson"))
