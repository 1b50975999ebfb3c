import numpy as np
import pytest
from copies import MIRROR, moved, rotation, save, subdivided
from files import step_ball
from hypothesis import given
from hypothesis import strategies as st
from scenes import need

from mv3d.geometry import fingerprint as prints
from mv3d.geometry.fingerprint import are_exact, candidates, copy_groups, disagreement, fingerprint
from mv3d.geometry.generated import KINDS, box, generate, lathe
from mv3d.geometry.mesh import Mesh
from mv3d.geometry.moments import centred_faces, faceting, gram_matrix
from mv3d.geometry.readers import read_mesh
from mv3d.geometry.surface import normalise


def of(mesh):
    return fingerprint(normalise(mesh).distinct)


def washer(sides, bore=0.5, height=0.3):
    return lathe([(bore, 0), (1, 0), (1, height), (bore, height), (bore, 0)], sides)


def test_a_cube_has_the_moments_that_integration_gives():
    cube = box((4, 4, 4), (6, 6, 6))
    faces = centred_faces(cube.vertices[cube.faces].astype(np.float32))
    assert (*faces.centre, faces.radius**2) == pytest.approx((5, 5, 5, 5 / 3))
    # Over the surface of [-1, 1]³, the means of x², x⁴ and x²y² are 5/9, 7/15 and 7/27.
    expected = np.diag([1 / 3] * 3 + [0] * 3 + [2 * 7 / 27 * 9 / 25] * 3)
    expected[3:6, 3:6] = np.where(np.eye(3), 7 / 15, 7 / 27) * 9 / 25
    assert gram_matrix(faces) == pytest.approx(expected, abs=1e-6)
    assert of(cube)[[0, -1]] == pytest.approx([np.log(24 * 3 / 5) / 2, 0], abs=1e-6)


def test_faceting_tells_how_far_a_prism_falls_short_of_its_cylinder():
    faces = centred_faces(normalise(lathe([(1, 0), (1, 5)], 24)).distinct)
    found, half = faceting(faces), np.pi / 24
    assert found.angle == pytest.approx(2 * half, rel=0.01)
    assert found.sagitta * (1 + 25 / 12) ** 0.5 == pytest.approx(1 - np.cos(half), rel=0.02)
    assert 1 <= found.area / (1 - np.sin(half) / half) <= 2.5


@given(st.sampled_from(list(KINDS)), st.integers(0, 999), st.floats(1e-3, 1e3), st.booleans(), st.booleans())
def test_pose_size_reflection_order_and_subdivision_change_no_invariant(kind, seed, scale, is_mirrored, is_cut):
    mesh, random = generate(kind, seed), np.random.default_rng(seed)
    copy = moved(
        subdivided(mesh) if is_cut else mesh, scale * rotation(seed) @ (MIRROR if is_mirrored else np.eye(3)), 50
    )
    order = random.permutation(len(copy.vertices))
    copy = Mesh(copy.vertices[order], np.argsort(order)[random.permuted(random.permutation(copy.faces), axis=1)])
    assert of(copy)[:-1] == pytest.approx(of(mesh)[:-1], abs=1e-4)


@pytest.mark.parametrize("name", ["a.stl", "a.obj", "a.ply"])
def test_a_format_and_its_rounding_keep_the_fingerprint(tmp_path, name):
    mesh = generate("mug", 0)
    saved = save(tmp_path / name, moved(mesh, rotation(0) / 25.4)).read_bytes()
    assert disagreement(of(read_mesh(saved, name)), of(mesh)) <= 1


@given(st.integers(12, 96), st.integers(12, 96), st.floats(0.2, 0.8), st.floats(0.1, 3))
def test_another_tessellation_is_a_candidate(first, second, bore, height):
    assert candidates(of(washer(first, bore, height))[None], of(washer(second, bore, height))[None]) == [[0]]


def test_a_step_file_and_a_coarse_export_of_it_are_one_group():
    need("cascadio")
    angles = np.linspace(0, np.pi, 11)
    ball, egg = (lathe(np.c_[np.sin(angles), length * np.cos(angles)], 20) for length in (1, 1.1))
    first, second, third = copy_groups(np.array([of(read_mesh(step_ball(5), "a.step")), of(ball), of(egg)]))
    assert first == second != third


def test_different_parts_stay_apart_although_each_has_a_coarse_copy():
    parts = [of(washer(sides, bore)) for bore in (0.3, 0.45, 0.6, 0.75) for sides in (16, 64)]
    groups = copy_groups(np.array(parts + [of(generate(kind, number)) for kind in KINDS for number in range(3)]))
    assert groups[0:8:2].tolist() == groups[1:8:2].tolist()
    assert len(set(groups)) == 4 + 3 * len(KINDS)


def test_a_fine_range_of_sizes_is_not_one_group():
    groups = copy_groups(np.array([of(box((0, 0, 0), (1, 2, length))) for length in np.arange(3, 3.5, 0.001)]))
    assert np.bincount(groups).max() < 100


def test_a_thousand_copies_are_one_group_and_cost_no_more_than_their_number(monkeypatch):
    compared, compare = [], prints.disagreement
    monkeypatch.setattr(prints, "disagreement", lambda a, b: compared.append(a.size // a.shape[-1]) or compare(a, b))
    chair, table = of(generate("chair", 0)), of(generate("table", 0))
    for noise in (1e-6, 1e-4):
        crowd = chair + np.random.default_rng(0).uniform(-noise, noise, (1000, len(chair))).astype(np.float32)
        groups = copy_groups(np.vstack([crowd, table]))
        assert len(set(groups[:-1])) == 1 and groups[-1] != groups[0]
        assert are_exact(chair, crowd[0]) == (noise == 1e-6)
    assert sum(compared) < 20 * 1000
