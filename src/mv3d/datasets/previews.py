"""Which stored samples a page shows, and their small images."""

import numpy as np
from PIL import Image

from mv3d.datasets.catalog import Shape
from mv3d.datasets.columns import Column
from mv3d.datasets.entries import Entry, read_encoded
from mv3d.datasets.members import decode
from mv3d.preprocess.config import view_cameras, view_positions
from mv3d.reports.images import SIDE, cloud_image, data_uri, view_image
from mv3d.settings import POINTS, VIEWS

_GALLERY = 60
_CLOUD_CAMERA = np.array([1.0, -1.0, 0.8])

ShownColumns = dict[str, tuple[Column, dict[str, Entry]]]
"""By kind, a column and its entries by key."""


def gallery_shapes(shapes: list[Shape]) -> list[Shape]:
    """As many classes as fit, and up to three shapes of each; more where there are hardly any classes."""
    classes: dict[str, list[Shape]] = {}
    for shape in shapes:
        classes.setdefault(shape.label or "", []).append(shape)
    each = max(1, min(3 if len(classes) > 3 else 12, _GALLERY // max(1, len(classes))))
    return [shape for label in sorted(classes) for shape in classes[label][:each]][:_GALLERY]


def spread_views(views: list[bytes], count: int) -> list[bytes]:
    return [views[view] for view in sorted({i * (len(views) - 1) // count for i in range(count)})]


def preview(column: Column, members: list[bytes], view: int | None = None) -> Image.Image:
    """One view, or else the nearest to a three-quarter view from above. A registered kind has no image."""
    if column.kind == VIEWS:
        front = int((view_cameras(column.config).world_to_camera[:, 2, :3] @ [-0.7, 1, -0.7]).argmax())
        return view_image(members[front], 2 * SIDE) if view is None else view_image(members[view])
    if column.kind == POINTS:
        return cloud_image(decode(POINTS, [members])[0], _CLOUD_CAMERA)
    return Image.new("L", (SIDE, SIDE), "gray")


def preview_strip(key: str, shown: ShownColumns) -> str:
    """Two views, and the points as the second view's camera sees them."""
    images, camera = [], _CLOUD_CAMERA
    for kind, (column, entries) in shown.items():
        for members in read_encoded(column, [entries[key]] if key in entries else []):
            if kind == VIEWS:
                images += [view_image(png) for png in spread_views(members, 2)[::-1]]
                camera = view_positions(column.config)[0]
            elif kind == POINTS:
                images.append(cloud_image(decode(kind, [members])[0], camera))
    return data_uri(images or [Image.new("L", (SIDE, SIDE), "gray")])
