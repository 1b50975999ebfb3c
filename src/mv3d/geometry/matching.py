"""Whether two surfaces are one part: they are aligned, and the Hausdorff distance between them decides."""

from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mv3d.geometry.moments import Faces, centred_faces, faceting, gram_matrix
from mv3d.geometry.proximity import Bvh, best_pose, build_bvh, closest_faces
from mv3d.geometry.rotations import quaternion_rotation
from mv3d.geometry.surface import Surface

Kind = Literal["copy", "rescaled", "mirrored", "similar"]

# Lengths are in root-mean-square radii of the surface.
_ROUNDING = 0.0015
"""The gap that rounded coordinates may leave."""
_MOST_FOR_FACETS = 0.06
_FAR = 0.5
"""Greater gaps are not measured."""
_SAME_SIZE = 0.002
_DISTINCT_AXES = 0.02
"""The gap between principal variances below which their axes cannot be trusted."""
_AREA_PROBES, _FACE_PROBES, _ICP_PROBES, _ICP_STEPS = 2000, 20_000, 1000, 3
_ANCHORS, _HEADINGS = 64, 1440
_SIGNS = np.array(list(product((1.0, -1.0), repeat=3)))[:, :, None]


@dataclass(frozen=True)
class ShapeMatch:
    kind: Kind
    """A mirror image that is also rescaled is mirrored. That of a symmetric part is a copy."""
    scale: float
    """The second's real size over the first's."""
    transform: NDArray[np.float64]
    """(4, 4): takes the first file's coordinates to the second's. For `similar`, the best fit that was found."""
    distance: float
    """The greatest gap that is left between faces that point alike, in root-mean-square radii, up to 0.5."""


class _Probed(NamedTuple):
    faces: Faces
    bvh: Bvh
    points: NDArray[np.float64]
    normals: NDArray[np.float64]
    """Zero where a face is too narrow for its normal to survive rounding."""


def match(first: Surface, second: Surface, unit_ratio: float = 1.0) -> ShapeMatch:
    """`unit_ratio` is the length of the second file's unit over that of the first's."""
    a, b = _probed(first), _probed(second)
    tolerance, poses = _tolerance(a.faces, b.faces), _poses(a.faces, b.faces)
    fits = []
    for handedness in (1, -1):
        fits.append(_fit(a, b, poses[np.linalg.det(poses) * handedness > 0], tolerance))
        if fits[-1][0] <= tolerance:
            break
    distance, fit = min(fits, key=lambda fit: fit[0])
    transform = np.linalg.solve(_from_file(second, b.faces), fit @ _from_file(first, a.faces))
    determinant = np.linalg.det(transform)
    scale = float(np.cbrt(abs(determinant))) * unit_ratio
    kind: Kind = "copy" if abs(np.log(scale)) <= max(_SAME_SIZE, 1.5 * distance) else "rescaled"
    kind = "similar" if distance > tolerance else "mirrored" if determinant < 0 else kind
    return ShapeMatch(kind, scale, transform.astype(np.float64), distance)


def _from_file(surface: Surface, faces: Faces) -> NDArray[np.float64]:
    return _affine(np.eye(3) / faces.radius, -faces.centre / faces.radius) @ surface.file_to_world


def _affine(linear: NDArray[np.float64], shift: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.vstack([np.c_[linear, shift], [0, 0, 0, 1]])


def _probed(surface: Surface) -> _Probed:
    """Points spread by area, and one on each face, so that a small feature is met too. They come shuffled."""
    faces, random = centred_faces(surface.distinct), np.random.default_rng(0)
    areas = faces.areas.cumsum(dtype=np.float64)
    by_area = np.searchsorted(areas, (np.arange(_AREA_PROBES) + 0.5) / _AREA_PROBES * areas[-1])
    rows = random.permutation(np.r_[by_area, random.permutation(len(areas))[:_FACE_PROBES]])
    corners = faces.triangles[rows].astype(np.float64)
    points = (random.dirichlet([1, 1, 1], len(rows))[:, None] @ corners)[:, 0]
    longest = np.sqrt(np.square(corners - corners[:, [1, 2, 0]]).sum(axis=2).max(axis=1))
    normals = faces.normals[rows].astype(np.float64) * (faces.areas[rows] > _ROUNDING * longest)[:, None]
    return _Probed(faces, build_bvh(faces.triangles, faces.normals), points, normals)


def _tolerance(a: Faces, b: Faces) -> float:
    """Facets excuse a gap only as far as the two were tessellated differently."""
    first, second = faceting(a), faceting(b)
    difference = abs(first.angle - second.angle) / (max(first.angle, second.angle) or 1)
    return _ROUNDING + min(1, 10 * difference) * min(2.5 * max(first.sagitta, second.sagitta), _MOST_FOR_FACETS)


def _poses(a: Faces, b: Faces) -> NDArray[np.float64]:
    """(P, 3, 3): rotations and reflections that may take one onto the other, the likeliest first."""
    (variances, axes_a), (_, axes_b) = (np.linalg.eigh(gram_matrix(faces)[:3, :3]) for faces in (a, b))
    gaps = np.diff(variances) / variances[1:].clip(1e-9)
    principal = axes_b @ (_SIGNS * axes_a.T)
    if gaps.min() > _DISTINCT_AXES:
        return principal
    anchored = _anchored_poses(*(faces.triangles.reshape(-1, 3).astype(np.float64) for faces in (a, b)))
    if gaps.max() < _DISTINCT_AXES:  # a cube or a ball has no axis at all
        return np.concatenate([anchored, principal])
    spin, (i, j) = np.tile(np.eye(3), (_HEADINGS // 2, 1, 1)), (gaps.argmin(), gaps.argmin() + 1)
    angles = np.pi * np.random.default_rng(0).permutation(len(spin)) / len(spin)
    spin[:, i, i], spin[:, i, j], spin[:, j, i], spin[:, j, j] = (
        np.cos(angles),
        -np.sin(angles),
        np.sin(angles),
        np.cos(angles),
    )
    return np.concatenate([anchored, (axes_b @ spin[:, None] @ (_SIGNS * axes_a.T)).reshape(-1, 3, 3)])


def _anchored_poses(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    """Those that take two outlying corners of `a` to corners of `b` that lie likewise."""
    tip = a[np.square(a).sum(axis=1).argmax()]
    side = a[np.square(np.cross(a, tip)).sum(axis=1).argmax()]

    def most_like(corners: NDArray[np.float64], misfits: NDArray[np.float64], count: int) -> NDArray[np.float64]:
        nearest = corners[np.argsort(misfits, kind="stable")[: 12 * count]]
        return nearest[
            np.sort(np.unique(nearest[:, 0] + 1j * (nearest[:, 1] + np.pi * nearest[:, 2]), True)[1])[:count]
        ]

    radii = np.linalg.norm(b, axis=1)
    tips, sides = (
        most_like(b, np.abs(radii - np.linalg.norm(p)), n) for p, n in ((tip, _ANCHORS), (side, 4 * _ANCHORS))
    )
    misfits = np.abs(tips @ sides.T - tip @ side) + np.abs(np.linalg.norm(sides, axis=1) - np.linalg.norm(side))
    rows, columns = np.unravel_index(np.argsort(misfits, axis=None, kind="stable")[: 16 * _ANCHORS], misfits.shape)
    frames = _frames(tips[rows], sides[columns])
    frames = frames[np.isfinite(frames).all(axis=(1, 2))]
    return (frames.mT[:, None] @ (_SIGNS[:2] * _frames(tip[None], side[None]))).reshape(-1, 3, 3)


def _frames(tips: NDArray[np.float64], sides: NDArray[np.float64]) -> NDArray[np.float64]:
    axes = np.stack([tips, np.cross(np.cross(tips, sides), tips), np.cross(tips, sides)], axis=1)
    with np.errstate(invalid="ignore"):  # two corners in line with the centre give no frame
        return axes / np.linalg.norm(axes, axis=2, keepdims=True)


def _fit(a: _Probed, b: _Probed, poses: NDArray[np.float64], tolerance: float) -> tuple[float, NDArray[np.float64]]:
    """The Hausdorff distance and the transform of the best pose, refined where that is needed and helps."""
    fit = _affine(poses[best_pose(b.bvh, a.points, a.normals, poses, _FAR, _ROUNDING / 4)], np.zeros(3))
    if (distance := _hausdorff(a, b, fit)) <= _ROUNDING / 4:
        return distance, fit
    refined = fit
    for _ in range(_ICP_STEPS):
        refined = _icp_step(a, b, refined)
    return min((distance, fit), (_hausdorff(a, b, refined), refined), key=lambda fit: fit[0])


def _moved(probed: _Probed, fit: NDArray[np.float64], count: int | None = None) -> tuple[NDArray, NDArray]:
    linear = fit[:3, :3].T
    return probed.points[:count] @ linear + fit[:3, 3], probed.normals[:count] @ linear / np.linalg.norm(linear[0])


def _hausdorff(a: _Probed, b: _Probed, fit: NDArray[np.float64]) -> float:
    there = closest_faces(b.bvh, *_moved(a, fit), _FAR, _ROUNDING / 8)[0].max()
    return float(
        max(
            there,
            closest_faces(a.bvh, *_moved(b, np.linalg.inv(fit).astype(float)), _FAR, max(there, _ROUNDING / 8))[
                0
            ].max(),
        )
    )


def _icp_step(a: _Probed, b: _Probed, fit: NDArray[np.float64]) -> NDArray[np.float64]:
    """Point-to-plane, with a scale. Motions that the surface cannot feel, as a shaft's spin, are left out."""
    points, normals = _moved(a, fit, _ICP_PROBES)
    faces = closest_faces(b.bvh, points, normals, _FAR, 0.0)[1]
    points, planes, corners = (
        points[faces >= 0],
        b.bvh.normals[faces[faces >= 0]],
        b.bvh.triangles[faces[faces >= 0], 0],
    )
    slopes = np.c_[np.cross(points, planes), planes, (points * planes).sum(axis=1)]
    change = np.linalg.lstsq(slopes, ((corners - points) * planes).sum(axis=1), rcond=0.01)[0]
    return _affine(np.exp(change[6]) * quaternion_rotation(np.r_[change[:3] / 2, 1]), change[3:6]) @ fit
