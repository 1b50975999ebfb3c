import numpy as np
import pytest
from scenes import shape

from mv3d.preprocess.cropped_views import corner_cameras, cropped
from mv3d.render import open_renderer


def views(triangles, upright):
    return open_renderer("cpu", cropped(corner_cameras(100, upright), triangles)).render(triangles)


@pytest.mark.parametrize("upright", [False, True])
def test_a_small_shape_off_the_centre_fills_every_view(upright):
    for image in views(shape("table") * 0.2 + 0.3, upright):
        spans = [np.flatnonzero(image.any(axis=axis))[[0, -1]] for axis in (0, 1)]
        assert max(high - low + 1 for low, high in spans) == pytest.approx(92, abs=2)
        assert [low + high + 1 for low, high in spans] == pytest.approx([100, 100], abs=2)


@pytest.mark.parametrize("signs", [(-1, -1, 1), (1, -1, -1), (-1, 1, -1)])
def test_a_shape_that_is_flipped_over_gives_the_same_four_images(signs):
    first, second = (views(shape("chair") * np.float32(flip), False).astype(float) for flip in (1, signs))
    gaps = np.abs(first[:, None] - second).mean(axis=(2, 3))
    assert sorted(gaps.argmin(axis=1)) == [0, 1, 2, 3] and gaps.min(axis=1).max() < 0.1
