from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import areas
from scipy.stats import kstest

from mv3d.errors import MeshError
from mv3d.geometry.generated import box, generate, join
from mv3d.geometry.mesh import Mesh
from mv3d.geometry.paint import paint_of
from mv3d.geometry.polygons import polygon_mesh
from mv3d.geometry.surface import normalise


def test_a_box_is_centred_and_its_corners_touch_the_unit_sphere():
    block = box((10, 20, 30), (12, 23, 36))
    surface = normalise(Mesh(np.vstack([block.vertices, [[999.0, 0, 0]]]), block.faces))
    assert np.abs(surface.triangles) == pytest.approx(np.broadcast_to([2 / 7, 3 / 7, 6 / 7], (12, 3, 3)))
    assert surface.extents.tolist() == [2, 3, 6]


@pytest.mark.parametrize("up", "xyz")
def test_the_up_axis_becomes_z_by_a_rotation_that_the_transform_records(up):
    mesh = generate("chair", 0)
    surface = normalise(mesh, up)
    turn, shift = surface.file_to_world[:3, :3], surface.file_to_world[:3, 3]
    assert np.linalg.det(turn) > 0
    assert turn[:, "xyz".index(up)] / np.linalg.norm(turn[0]) == pytest.approx([0, 0, 1])
    assert surface.triangles == pytest.approx(mesh.vertices[mesh.faces] @ turn.T + shift, abs=1e-6)


@given(st.floats(1e-6, 1e6), st.floats(-1e7, 1e7))
def test_size_and_place_do_not_change_the_surface(scale, shift):
    mesh = generate("table", 1)
    moved = Mesh((mesh.vertices + shift) * scale, mesh.faces)
    assert normalise(moved).triangles == pytest.approx(normalise(mesh).triangles, abs=1e-6)


def test_a_doubled_face_counts_once_whatever_its_winding_and_indices():
    block = box((0, 0, 0), (1, 2, 3))
    doubled = join([block, Mesh(block.vertices, block.faces[:, ::-1].copy())])
    assert np.array_equal(normalise(doubled).triangles, normalise(block).triangles)


def test_a_reversed_polygon_is_a_double_too():
    square = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
    mesh = polygon_mesh(square, np.array([4, 4]), np.array([0, 1, 2, 3, 3, 2, 1, 0]))
    assert areas(normalise(mesh).triangles).sum() == pytest.approx(2)


@given(st.lists(st.floats(0.2, 1), min_size=4, max_size=30))
def test_a_star_shaped_polygon_keeps_its_area(radii):
    radii, step = np.array(radii), 2 * np.pi / len(radii)
    angles = step * np.arange(len(radii))
    corners = np.stack([radii * np.cos(angles), np.zeros(len(radii)), radii * np.sin(angles)], axis=1)
    mesh = polygon_mesh(corners, np.array([len(radii)]), np.arange(len(radii)))
    assert areas(mesh.vertices[mesh.faces]).sum() == pytest.approx(radii @ np.roll(radii, 1) * np.sin(step) / 2)


@pytest.mark.parametrize("step", [0.0, 1.0])
def test_a_point_or_a_line_is_refused(step):
    with pytest.raises(MeshError, match="area"):
        normalise(Mesh(np.outer([0, 1, 2], [step, 0, 0]), np.array([[0, 1, 2]])))


def test_random_poses_are_rigid_seeded_by_the_shape_and_spread_evenly():
    ups = {"upright": [], "any": []}
    for rotate, found in ups.items():
        for number in range(200):
            mesh = generate("table", number)
            surface = normalise(mesh, rotate=rotate)
            turn, shift = surface.file_to_world[:3, :3], surface.file_to_world[:3, 3]
            assert np.allclose(surface.triangles, mesh.vertices[mesh.faces] @ turn.T + shift, atol=1e-6)
            assert np.allclose(surface.triangles.min(axis=(0, 1)), -surface.triangles.max(axis=(0, 1)), atol=1e-6)
            turn = turn / np.cbrt(np.linalg.det(turn))
            assert np.allclose(turn @ turn.T, np.eye(3))
            found.append(turn[2, 2] if rotate == "any" else (turn[2, 2], np.arctan2(turn[1, 0], turn[0, 0])))
        painted = replace(mesh, paint=paint_of(mesh.faces.size))
        assert np.array_equal(normalise(painted, rotate=rotate).file_to_world, surface.file_to_world)
    heights, headings = np.transpose(ups["upright"])
    assert heights == pytest.approx(1)
    assert kstest(headings, "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.01
    assert kstest(ups["any"], "uniform", (-1, 2)).pvalue > 0.01
