import numpy as np
import pytest

from mv3d.errors import UsageError
from mv3d.geometry.rigs import rig_cameras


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
    released = [*vertices[:16], (q, p, 0), (-q, p, 0), (q, -p, 0), (-q, -p, 0)]  # as in view-GCN's code
    assert rig_cameras("dodecahedron-view-gcn", 224).positions == pytest.approx(np.array(released) * 3**0.5, abs=1e-8)


@pytest.mark.parametrize("rig", ["circle", "dodecahedron"])
def test_cameras_are_right_handed_and_see_the_origin_in_the_middle_with_z_above_it(rig):
    cameras = rig_cameras(rig, 100)
    assert np.linalg.det(cameras.world_to_camera) == pytest.approx(1)
    origin, above = (cameras.world_to_pixel @ [0, 0, height, 1] for height in (0, 0.5))
    assert origin[:, :2] / origin[:, 2:] == pytest.approx(50)
    assert above[:, 0] / above[:, 2] == pytest.approx(50)
    assert (above[:, 1] / above[:, 2] < 50).all()


def test_a_ring_has_any_count_and_elevation():
    assert rig_cameras("ring-4-0", 8).positions == pytest.approx(
        np.array([[3, 0, 0], [0, -3, 0], [-3, 0, 0], [0, 3, 0]])
    )
    assert rig_cameras("ring-7--45", 8).positions[:, 2] == pytest.approx(-3 / 2**0.5)
    assert np.array_equal(rig_cameras("ring-12", 8).positions, rig_cameras("circle", 8).positions)


def test_the_irregular_rig_is_near_12_different_vertices_of_the_dodecahedron():
    cosines = rig_cameras("irregular", 8).positions @ rig_cameras("dodecahedron", 8).positions.T / 9
    assert cosines.argmax(axis=1).tolist() == [1, 2, 4, 5, 6, 8, 10, 13, 14, 17, 18, 19]
    assert 0.96 < cosines.max(axis=1).min() <= cosines.max() < 0.9999


def test_a_toml_rig_takes_angles_and_directions_even_straight_above(tmp_path):
    (tmp_path / "my.toml").write_text("[[camera]]\nazimuth = 90\nelevation = 0\n[[camera]]\ndirection = [0, 0, 0.5]\n")
    cameras = rig_cameras(str(tmp_path / "my.toml"), 8)
    assert cameras.positions == pytest.approx(np.array([[0, 3, 0], [0, 0, 3]]))
    assert np.linalg.det(cameras.world_to_camera) == pytest.approx(1)


@pytest.mark.parametrize(
    "text", ["", "[[camera]]\nazimuth = 3", "[[camera]]\ndirection = [0, 0, 0]", "camera = 1", "= ="]
)
def test_a_bad_toml_rig_is_a_usage_error(tmp_path, text):
    (tmp_path / "my.toml").write_text(text)
    with pytest.raises(UsageError, match=r"my\.toml"):
        rig_cameras(str(tmp_path / "my.toml"), 8)
