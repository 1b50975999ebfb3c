"""Labelled shapes made in code, for the demo and the tests. Each kind varies in its proportions and parts."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from numpy.random import Generator

from mv3d.geometry.mesh import Mesh

_BOX_FACES = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])


def _from_quads(vertices: np.ndarray, quads: np.ndarray) -> Mesh:
    return Mesh(vertices.astype(np.float64), quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3))


def box(low: Sequence[float], high: Sequence[float]) -> Mesh:
    return _from_quads(np.array(list(product(*zip(low, high, strict=True)))), _BOX_FACES)


def lathe(profile: Sequence[tuple[float, float]] | np.ndarray, sides: int = 32) -> Mesh:
    """Revolve a path of (radius, height) about the z axis."""
    radius, height = np.array(profile).T[:, :, None]
    angle = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    vertices = np.stack(np.broadcast_arrays(radius * np.cos(angle), radius * np.sin(angle), height), axis=-1)
    here = np.arange(len(radius) * sides).reshape(-1, sides)
    beside = np.roll(here, -1, axis=1)
    return _from_quads(
        vertices.reshape(-1, 3), np.stack([here[:-1], beside[:-1], beside[1:], here[1:]], -1).reshape(-1, 4)
    )


def join(parts: Sequence[Mesh]) -> Mesh:
    firsts = np.cumsum([0] + [len(part.vertices) for part in parts])
    faces = [part.faces + first for part, first in zip(parts, firsts, strict=False)]
    return Mesh(np.concatenate([part.vertices for part in parts]), np.concatenate(faces))


def _rotated(mesh: Mesh, angle: float) -> Mesh:
    cos, sin = np.cos(angle), np.sin(angle)
    return Mesh(mesh.vertices @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]), mesh.faces)


def _slab_on_legs(random: Generator, x: float, y: float, height: float) -> list[Mesh]:
    leg, inset = random.uniform(0.03, 0.08), random.uniform(0.75, 0.9)
    corners = product((-x * inset, x * inset), (-y * inset, y * inset))
    legs = [box((a - leg, b - leg, 0), (a + leg, b + leg, height)) for a, b in corners]
    return [box((-x, -y, height), (x, y, height + random.uniform(0.05, 0.15))), *legs]


def _table(random: Generator) -> list[Mesh]:
    return _slab_on_legs(random, random.uniform(0.6, 1.3), random.uniform(0.5, 0.8), random.uniform(0.5, 1.1))


def _chair(random: Generator) -> list[Mesh]:
    half, seat, back = random.uniform(0.4, 0.6), random.uniform(0.6, 1.0), random.uniform(0.7, 1.3)
    edges = np.linspace(-half, half, 2 * random.integers(1, 5)).reshape(-1, 2)
    slats = [box((left, half - 0.1, seat), (right, half, seat + back)) for left, right in edges]
    rail = box((-half, half - 0.1, seat + back), (half, half, seat + back + 0.15))
    return [*_slab_on_legs(random, half, half, seat), *slats, rail]


def _shelf(random: Generator) -> list[Mesh]:
    x, y, height = random.uniform(0.4, 0.9), random.uniform(0.15, 0.3), random.uniform(1.2, 2.2)
    boards = [box((-x, -y, z), (x, y, z + 0.05)) for z in np.linspace(0, height - 0.05, random.integers(3, 7))]
    return boards + [box((side - 0.03, -y, 0), (side + 0.03, y, height)) for side in (-x, x)]


def _mug(random: Generator) -> list[Mesh]:
    foot, rim, height = random.uniform(0.35, 0.5), random.uniform(0.45, 0.55), random.uniform(0.9, 1.4)
    body = lathe([(0, 0), (foot, 0), (rim, height), (rim - 0.05, height), (foot - 0.05, 0.08), (0, 0.08)])
    around = np.linspace(0, 2 * np.pi, 9)
    ring = lathe(np.stack([random.uniform(0.22, 0.32) + 0.05 * np.cos(around), 0.05 * np.sin(around)], axis=1), 20)
    return [body, Mesh(ring.vertices[:, [0, 2, 1]] + [rim + 0.15, 0, height / 2], ring.faces)]


def _bottle(random: Generator) -> list[Mesh]:
    body, neck = random.uniform(0.25, 0.5), random.uniform(0.08, 0.15)
    shoulder, throat, top = np.cumsum(random.uniform([0.8, 0.15, 0.2], [1.4, 0.5, 0.6]))
    return [lathe([(0, 0), (body, 0), (body, shoulder), (neck, throat), (neck, top), (0, top)])]


def _lamp(random: Generator) -> list[Mesh]:
    foot, height, shade = random.uniform(0.25, 0.45), random.uniform(0.8, 1.8), random.uniform(0.35, 0.65)
    stand = lathe([(0, 0), (foot, 0), (foot, 0.06), (0.04, 0.12), (0.04, height + 0.2), (0, height + 0.2)])
    return [stand, lathe([(shade, height), (shade * random.uniform(0.3, 0.8), height + random.uniform(0.35, 0.6))])]


def _gear(random: Generator) -> list[Mesh]:
    bore, thickness, teeth = random.uniform(0.15, 0.5), random.uniform(0.15, 0.5), random.integers(7, 18)
    tooth = box((0.95, -1.4 / teeth, 0), (random.uniform(1.2, 1.35), 1.4 / teeth, thickness))
    disc = lathe([(bore, 0), (1, 0), (1, thickness), (bore, thickness), (bore, 0)])
    return [disc] + [_rotated(tooth, 2 * np.pi * i / teeth) for i in range(teeth)]


def _bolt(random: Generator) -> list[Mesh]:
    radius, length, head = random.uniform(0.15, 0.3), random.uniform(0.9, 2.0), random.uniform(0.2, 0.35)
    thread = [(radius * (0.8 + 0.2 * (i % 2)), z) for i, z in enumerate(np.arange(0, length, 0.06))]
    hexagon = lathe([(0, length), (2 * radius, length), (2 * radius, length + head), (0, length + head)], 6)
    return [lathe([(0, 0), *thread, (radius, length)], 16), hexagon]


KINDS: dict[str, Callable[[Generator], list[Mesh]]] = {
    "bolt": _bolt,
    "bottle": _bottle,
    "chair": _chair,
    "gear": _gear,
    "lamp": _lamp,
    "mug": _mug,
    "shelf": _shelf,
    "table": _table,
}


def generate(kind: str, number: int) -> Mesh:
    """Upright, and facing any way."""
    random = np.random.default_rng([list(KINDS).index(kind), number])
    return _rotated(join(KINDS[kind](random)), random.uniform(0, 2 * np.pi))


def off_text(mesh: Mesh) -> str:
    vertices = (f"{x:.6f} {y:.6f} {z:.6f}\n" for x, y, z in mesh.vertices.tolist())
    faces = (f"3 {a} {b} {c}\n" for a, b, c in mesh.faces.tolist())
    return f"OFF\n{len(mesh.vertices)} {len(mesh.faces)} 0\n{''.join(vertices)}{''.join(faces)}"
