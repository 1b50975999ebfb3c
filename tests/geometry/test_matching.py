import numpy as np
import pytest
from copies import MIRROR, moved, rotation, subdivided

from mv3d.geometry.generated import box, generate, join, lathe
from mv3d.geometry.matching import match
from mv3d.geometry.surface import normalise

HOOK = join([box((0, 0, 0), (5, 1, 1)), box((4, 1, 0), (5, 3, 1)), box((4, 2, 1), (5, 3, 2.5))])
"""It has no plane of symmetry, so only one transform fits."""


def matched(first, second, *units):
    return match(normalise(first), normalise(second), *units)


@pytest.mark.parametrize(
    ("linear", "unit_ratio", "kind", "scale"),
    [
        (np.eye(3), 1, "copy", 1),
        (np.eye(3) / 25.4, 25.4, "copy", 1),
        (np.eye(3) * 1.02, 1, "rescaled", 1.02),
        (np.eye(3), 1000, "rescaled", 1000),
        (MIRROR, 1, "mirrored", 1),
        (MIRROR * 3, 1, "mirrored", 3),
    ],
)
def test_a_match_has_its_kind_scale_and_transform(linear, unit_ratio, kind, scale):
    linear, shift = rotation(1) @ linear, [7, -8, 9]
    found = matched(HOOK, moved(subdivided(HOOK), linear, shift), unit_ratio)
    assert (found.kind, found.scale) == (kind, pytest.approx(scale, rel=1e-4))
    assert found.transform[:3] == pytest.approx(np.c_[linear, shift], abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "mesh", [box((0, 0, 0), (1, 1, 1)), *(generate(kind, 1) for kind in ("gear", "bolt", "chair", "bottle"))]
)
def test_the_mirror_image_of_a_symmetric_part_is_a_copy(mesh, seed):
    assert matched(mesh, moved(mesh, rotation(seed) @ MIRROR)).kind == "copy"


def disc(sides, bore):
    return lathe(
        [(bore, 0), (1, 0), (1, 0.1), (bore, 0.1), (bore, 0)] if bore else [(0, 0), (1, 0), (1, 0.1), (0, 0.1)], sides
    )


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        (disc(64, 0.4), disc(20, 0.4), "copy"),
        (disc(64, 0), disc(64, 0.02), "similar"),
        (disc(64, 0), disc(20, 0.05), "similar"),
        (disc(64, 0.4), disc(64, 0.42), "similar"),
        (disc(6, 0.4), disc(64, 0.4), "similar"),
        (HOOK, moved(HOOK, np.diag([1.02, 1, 1])), "similar"),
    ],
    ids=["coarser", "one more hole", "coarser with a hole", "wider bore", "hexagon", "longer"],
)
def test_facets_are_excused_and_features_are_not(first, second, kind):
    second = moved(second, rotation(2))
    assert (matched(first, second).kind, matched(second, first).kind) == (kind, kind)
