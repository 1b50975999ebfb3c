import io
from itertools import combinations

import numpy as np
import pytest
import trimesh
from PIL import Image
from scenes import need, shape, triangles_of
from scipy.ndimage import binary_dilation

from mv3d.geometry.cameras import look_at_origin
from mv3d.geometry.generated import KINDS, box
from mv3d.geometry.paint import paint_of
from mv3d.geometry.rigs import rig_cameras
from mv3d.render.png import encode_png
from mv3d.sample.points import sample_surface

SIZE = 128
FOCAL = SIZE / 2 * 8**0.5
FROM_X = look_at_origin(np.array([[1.0, 0, 0]]), SIZE)  # sees +y on its right and +z above
DODECAHEDRON = rig_cameras("dodecahedron", SIZE)


def lambert(normal_in_camera):
    light = np.array([-0.3, -0.42, -0.85])
    cosine = light @ normal_in_camera / np.linalg.norm(light) / np.linalg.norm(normal_in_camera)
    return 255 * (0.2 + 0.8 * max(0, cosine))


def panel(half, x=0.0, slope=0.0):
    """A square that faces +x, with x rising by `slope` along y."""
    corners = np.array([(x + slope * y, y, z) for y in (-half, half) for z in (-half, half)], np.float32)
    return corners[[[0, 1, 3], [0, 3, 2]]]


@pytest.mark.parametrize("radius", [0.5, 1.0])
def test_sphere_silhouette_has_the_area_that_perspective_predicts(draw, radius):
    images = draw(triangles_of(trimesh.creation.icosphere(4, radius)), DODECAHEDRON)
    outline = FOCAL * radius / np.sqrt(9 - radius**2)
    touched = (images > 0).sum(axis=(1, 2))
    # A pixel is touched when one of its samples, a quarter pixel from its centre along both axes, is covered.
    assert touched == pytest.approx(np.pi * outline**2 + 2 * outline, rel=0.006)


@pytest.mark.parametrize("winding", [1, -1])
def test_a_square_has_its_predicted_place_gray_and_half_covered_edge(draw, winding):
    (image,) = draw(panel(20.5 * 3 / FOCAL)[:, ::winding], FROM_X)
    coverage = np.clip(21 - np.abs(np.arange(SIZE) + 0.5 - SIZE / 2), 0, 1)
    assert np.abs(image - np.outer(coverage, coverage) * lambert([0, 0, -1])).max() <= 1


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_crossing_squares_each_hides_half_of_the_other(draw, order):
    (image,) = draw(np.concatenate([panel(0.5, slope=0.6), panel(0.5, slope=-0.6)][::order]), FROM_X)
    assert image[50:78, 64:85] == pytest.approx(lambert([-0.6, 0, -1]), abs=1)
    assert image[50:78, 43:64] == pytest.approx(lambert([0.6, 0, -1]), abs=1)


def test_an_asymmetric_shape_is_not_mirrored(draw):
    (image,) = draw(triangles_of(box((-0.1, 0.4, 0.1), (0.1, 0.6, 0.3))), FROM_X)
    rows, columns = np.nonzero(image)
    assert columns.mean() + 0.5 == pytest.approx(SIZE / 2 + FOCAL * 0.5 / 3, abs=1)
    assert rows.mean() + 0.5 == pytest.approx(SIZE / 2 - FOCAL * 0.2 / 3, abs=1)


def test_a_cube_shows_three_distinct_grays_to_every_corner_camera(draw):
    for image in draw(triangles_of(box((-0.5,) * 3, (0.5,) * 3)), DODECAHEDRON)[:8]:
        grays = np.flatnonzero(np.bincount(image.ravel()) > 500)[1:]
        assert len(grays) == 3
        assert min(b - a for a, b in combinations(grays, 2)) > 30


def test_no_crack_opens_between_many_small_faces(draw):
    flat = panel(0.6)
    fine = trimesh.Trimesh(flat.reshape(-1, 3), [[0, 1, 2], [3, 4, 5]]).subdivide_to_size(0.02)
    whole, cut = (draw(triangles, DODECAHEDRON).astype(int) for triangles in (flat, triangles_of(fine)))
    assert (np.abs(whole - cut) > 1).mean() < 2e-4  # only the outline's rounding may differ


@pytest.mark.parametrize("rig", ["circle", "dodecahedron"])
def test_sampled_points_fall_on_the_silhouette(draw, rig):
    cameras, triangles = rig_cameras(rig, SIZE), shape("chair", 3)
    points = np.c_[sample_surface(triangles, 512), np.ones(512)]
    for image, world_to_pixel in zip(draw(triangles, cameras), cameras.world_to_pixel, strict=True):
        u, v, depth = world_to_pixel @ points.T
        # A point on an edge may lie in a pixel whose four samples all miss the shape, but never further out.
        near = binary_dilation(image > 0, np.ones((3, 3)))
        assert near[(v / depth).astype(int), (u / depth).astype(int)].all()
        assert near.mean() < 0.35


def test_an_image_does_not_depend_on_the_mesh_before_it(open_backend):
    for backend in ("cpu", "egl"):
        renderer = open_backend(backend, DODECAHEDRON)
        first = renderer.render(shape("mug"))
        renderer.render(shape("shelf"))
        assert np.array_equal(renderer.render(shape("mug")), first)


@pytest.mark.parametrize(("rig", "size"), [("dodecahedron", 224), ("circle", 37), ("circle", 1400)])
def test_the_backends_agree(open_backend, rig, size):
    cpu, egl = (open_backend(backend, rig_cameras(rig, size)) for backend in ("cpu", "egl"))
    for kind in KINDS if size < 1000 else ["mug"]:  # the largest size takes several atlases
        difference = np.abs(cpu.render(shape(kind)).astype(np.int16) - egl.render(shape(kind)))
        assert (difference <= 8).mean() > 0.998


@pytest.mark.parametrize("shading", ["gray", "color"])
def test_samples_are_averaged_alike_by_the_driver_and_by_numba(open_backend, shading):
    renderer, triangles = open_backend("egl", DODECAHEDRON, shading), shape("gear")
    paint = paint_of(3 * len(triangles), (0.2, 0.5, 0.9))
    first = renderer.render(triangles, paint).astype(int)
    renderer._context.software = not renderer._context.software
    assert np.abs(first - renderer.render(triangles, paint)).max() <= (1 if shading == "gray" else 5)


def test_silhouettes_agree_with_pyrender(draw):
    need("pyrender")
    from peers import Pyrender, silhouette_overlap

    triangles = np.concatenate([shape("chair", 1) * 0.8, triangles_of(box((0.5, 0, 0), (0.8, 0.2, 0.1)))])
    peer = Pyrender(DODECAHEDRON)
    theirs = peer.draw(triangles.reshape(-1, 3), np.arange(3 * len(triangles)).reshape(-1, 3))
    peer.close()
    ours = draw(triangles, DODECAHEDRON)
    assert silhouette_overlap(ours, theirs) > 0.96
    assert silhouette_overlap(ours[:, :, ::-1], theirs) < 0.7


def test_pillow_reads_our_png():
    image = np.random.default_rng(0).integers(0, 256, (31, 45), np.uint8)
    Image.open(io.BytesIO(encode_png(image))).verify()
    assert np.array_equal(Image.open(io.BytesIO(encode_png(image))), image)
