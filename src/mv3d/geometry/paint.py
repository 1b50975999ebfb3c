"""A mesh's colours, for the shadings that draw them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

PLAIN = (0.8, 0.8, 0.8)
"""The colour of what the file leaves uncoloured."""


class Material(NamedTuple):
    texture: NDArray[np.uint8] | None = None
    """(H, W, 3), multiplied with the corners' colours."""
    metallic: float = 0.0
    roughness: float = 0.7


@dataclass(frozen=True)
class Paint:
    """One row for each corner of each face."""

    colours: NDArray[np.float32]
    """(C, 3): sRGB in [0, 1]."""
    uv: NDArray[np.float32]
    """(C, 2): from the texture's top left corner."""
    material_ids: NDArray[np.int64]
    materials: tuple[Material, ...]

    def take(self, corners: NDArray[np.integer]) -> Paint:
        return Paint(self.colours[corners], self.uv[corners], self.material_ids[corners], self.materials)

    def by_material(self) -> list[tuple[Material, NDArray[np.int64]]]:
        """Each material in use, with its triangles."""
        order = np.argsort(self.material_ids[::3], kind="stable")
        ids, starts = np.unique(self.material_ids[::3][order], return_index=True)
        return [(self.materials[i], faces) for i, faces in zip(ids, np.split(order, starts[1:]), strict=True)]


def paint_of(
    corners: int,
    colours: ArrayLike = PLAIN,
    uv: ArrayLike = 0.0,
    material_ids: ArrayLike = 0,
    materials: Sequence[Material] = (Material(),),
) -> Paint:
    """Each argument holds a row for every corner, or one for all."""
    return Paint(
        np.broadcast_to(np.nan_to_num(np.asarray(colours, np.float32)).clip(0, 1), (corners, 3)),
        np.broadcast_to(np.nan_to_num(np.asarray(uv, np.float32)), (corners, 2)),
        np.broadcast_to(np.asarray(material_ids, np.int64), (corners,)),
        tuple(materials),
    )


def join_paints(paints: Sequence[Paint]) -> Paint:
    """Instances share their materials, so that a texture is kept once."""
    materials = {id(material): material for paint in paints for material in paint.materials}
    numbers = {identity: number for number, identity in enumerate(materials)}
    ids = [np.array([numbers[id(material)] for material in paint.materials])[paint.material_ids] for paint in paints]
    colours, uv = np.concatenate([paint.colours for paint in paints]), np.concatenate([paint.uv for paint in paints])
    return Paint(colours, uv, np.concatenate(ids), tuple(materials.values()))


def unit_colours(values: ArrayLike) -> NDArray[np.float64]:
    """Text formats write colours from 0 to 1 or from 0 to 255, and do not say which."""
    values = np.asarray(values, np.float64)
    top = values.max(initial=0)
    return values / (1 if top <= 1.001 else 255 if top <= 255 else 65535)


def top_left_uv(uv: ArrayLike) -> NDArray[np.float64]:
    """Every format but glTF counts v from the texture's bottom."""
    return np.asarray(uv) * [1, -1] + [0, 1]
