import json

import numpy as np
import pytest
from copies import save, without_workers
from hypothesis import given
from hypothesis import strategies as st
from scenes import members

import mv3d
from mv3d.geometry.generated import box, join
from mv3d.geometry.surface import normalise

PART = box((0, 0, 0), (4, 2, 1))
in_process = pytest.fixture(without_workers)


def cube(x, side):
    return box((x, 0, 0), (x + side, side, side))


@given(st.lists(st.floats(30, 1e6), min_size=1, max_size=3, unique=True))
def test_far_crumbs_leave_the_part_framed_as_it_is_alone(places):
    surface = normalise(join([PART, *(cube(x, 0.01) for x in places)]))
    assert np.array_equal(surface.triangles, normalise(PART).triangles)
    assert (surface.extents.tolist(), surface.stray_faces) == ([4, 2, 1], 12 * len(places))


@pytest.mark.parametrize(
    ("other", "length"),
    [(cube(50, 1), 51), (cube(4.5, 0.01), 4.51), (box((4, 0, 0), (30, 0.001, 0.001)), 30)],
    ids=["second body", "near crumb", "antenna"],
)
def test_what_is_large_near_or_attached_stays(other, length):
    surface = normalise(join([PART, other]))
    assert (surface.extents[0], surface.stray_faces) == (pytest.approx(length), 0)


def test_a_crumb_is_recorded_and_a_nearly_empty_shape_is_named_on_every_run(tmp_path, in_process):
    for name, others in {"clean": [], "crumb": [cube(50, 0.01)], "pair": [cube(80, 2)]}.items():
        save(tmp_path / f"parts/{name}.obj", join([PART, *others]))
    for _ in range(2):
        result = mv3d.render_views(mesh_dir=tmp_path / "parts", out=tmp_path / "data", config="circle", backend="cpu")
        crumb, pair = result.warnings
        assert (crumb.source, pair.source) == ("crumb.obj", "pair.obj")
        assert "12 stray faces" in crumb.cause and "under 1% of every view" in pair.cause
    stored = [json.loads(data) for name, data in members(tmp_path / "data" / result.column).items() if ".json" in name]
    assert {about["source"]: about["stray_faces"] for about in stored} == {
        "clean.obj": 0,
        "crumb.obj": 12,
        "pair.obj": 0,
    }
