import numpy as np
import pytest

from mv3d.geometry.cameras import rig_cameras


def test_the_circle_runs_clockwise_from_x_at_30_degrees():
    x, y, z = rig_cameras("circle", 224).positions.T
    assert np.degrees(np.arctan2(-y, x)).round(6) % 360 == pytest.approx(30 * np.arange(12))
    assert np.degrees(np.arctan2(z, np.hypot(x, y))) == pytest.approx(np.full(12, 30))


def test_the_order_of_the_dodecahedron_is_pinned():
    p, q = 1.6180339887, 0.6180339887
    vertices = [
        (1, 1, 1), (1, 1, -1), (1, -1, 1), (1, -1, -1), (-1, 1, 1), (-1, 1, -1), (-1, -1, 1), (-1, -1, -1),
        (0, q, p), (0, q, -p), (0, -q, p), (0, -q, -p),
        (p, 0, q), (p, 0, -q), (-p, 0, q), (-p, 0, -q),
        (q, p, 0), (q, -p, 0), (-q, p, 0), (-q, -p, 0),
    ]  # fmt: skip
    assert rig_cameras("dodecahedron", 224).positions == pytest.approx(np.array(vertices) * 3**0.5, abs=1e-8)


@pytest.mark.parametrize("rig", ["circle", "dodecahedron"])
def test_cameras_are_right_handed_and_see_the_origin_in_the_middle_with_z_above_it(rig):
    cameras = rig_cameras(rig, 100)
    assert np.linalg.det(cameras.world_to_camera) == pytest.approx(1)
    origin, above = (cameras.world_to_pixel @ [0, 0, height, 1] for height in (0, 0.5))
    assert origin[:, :2] / origin[:, 2:] == pytest.approx(50)
    assert above[:, 0] / above[:, 2] == pytest.approx(50)
    assert (above[:, 1] / above[:, 2] < 50).all()
