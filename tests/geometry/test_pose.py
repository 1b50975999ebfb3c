import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import shape
from scipy.spatial.transform import Rotation

from mv3d.geometry.alignment import in_frame
from mv3d.geometry.generated import generate
from mv3d.geometry.histogram import shape_histogram
from mv3d.geometry.mesh import checked_mesh
from mv3d.geometry.pose import RESTING_POSES, box_frame, is_along_an_axis, likeliest_up_axis
from mv3d.geometry.surface import normalise

BOX = trimesh.creation.box
BRACKET = BOX(bounds=[(0, 0, 0), (1.5, 0.6, 0.1)]) + BOX(bounds=[(0, 0, 0), (0.1, 0.6, 1)])
"""Its principal axes are oblique, and its least box lies along its hypotenuse."""


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_a_bracket_in_any_pose_gets_the_axes_of_its_faces_the_longest_first(seed):
    rotation = Rotation.random(random_state=seed).as_matrix()
    frame = box_frame((BRACKET.triangles @ rotation.T).astype(np.float32))
    assert np.abs(frame @ rotation) == pytest.approx(np.eye(3)[[0, 2, 1]], abs=1e-3)
    assert np.linalg.det(frame) == pytest.approx(1)


def test_an_upright_shape_only_gets_its_heading():
    rotation = Rotation.from_euler("z", 25, degrees=True).as_matrix()
    frame = box_frame((BOX([0.5, 1, 1.5]).triangles @ rotation.T).astype(np.float32), upright=True)
    assert np.abs(frame @ rotation) == pytest.approx(np.eye(3)[[1, 0, 2]], abs=1e-3)
    assert is_along_an_axis(frame) and not is_along_an_axis(Rotation.from_euler("xy", [0.4, 0.6]).as_matrix())


@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize("corners", [[(0, 0, 0), (1, 0, 0), (0, 1, 0)], [(0, 0, 0), (1, 0, 0), (0, 0, 1)]])
def test_a_flat_shape_has_a_frame(corners, upright):
    triangles = np.array([corners], np.float32)
    frame = box_frame(triangles, upright)
    assert frame @ frame.T == pytest.approx(np.eye(3), abs=1e-6)
    assert np.ptp(triangles[0] @ frame.T, axis=0).min() < 1e-4 and likeliest_up_axis(triangles) in (None, 0, 1, 2)


def test_the_resting_poses_put_each_side_up_once():
    assert sorted(tuple(pose[2]) for pose in RESTING_POSES) == sorted(map(tuple, [*np.eye(3), *-np.eye(3)]))
    assert np.linalg.det(RESTING_POSES) == pytest.approx(1)


def test_a_posed_surface_knows_the_way_from_its_file_and_its_size_there():
    chair = generate("chair", 0)
    mesh = checked_mesh(7 * chair.vertices + 100, chair.faces)
    posed = in_frame(mesh, normalise(mesh, "y"), Rotation.random(random_state=0).as_matrix())
    moved = mesh.vertices @ posed.file_to_world[:3, :3].T + posed.file_to_world[:3, 3]
    assert np.ptp(moved, axis=0) == pytest.approx(np.ptp(posed.triangles, axis=(0, 1)), abs=1e-5)
    assert posed.extents * np.linalg.norm(posed.file_to_world[0, :3]) == pytest.approx(np.ptp(moved, axis=0))
    assert np.linalg.norm(moved, axis=1).max() == pytest.approx(1)


@pytest.mark.parametrize("axis", range(3))
def test_a_lamp_stands_on_its_base_and_a_box_on_anything(axis):
    assert likeliest_up_axis(np.roll(shape("lamp"), axis + 1, axis=2)) == axis
    assert likeliest_up_axis(trimesh.creation.icosphere().triangles.astype(np.float32)) is None


def test_a_histogram_has_a_boxs_shares_of_area_and_survives_subdivision():
    box = BOX([1.2, 0.8, 0.4])
    histogram = shape_histogram(box.triangles.astype(np.float32))
    profile = 6 * histogram[-72:].reshape(3, 4, 6) ** 2
    assert [profile[axis, axis, 5] for axis in range(3)] == pytest.approx(np.array([2, 3, 6]) / 11, abs=0.005)
    assert histogram @ histogram == pytest.approx(1)
    assert histogram @ shape_histogram(box.subdivide().triangles.astype(np.float32)) > 0.99
    assert histogram @ shape_histogram(shape("gear")) < 0.9
