"""A shape's own images, made into views."""

import io
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from mv3d.errors import MeshError
from mv3d.preprocess.config import ColumnConfig, view_count
from mv3d.preprocess.sources import Sources


def imported_views(views: Mapping[int, str], sources: Sources, config: ColumnConfig) -> NDArray[np.uint8]:
    count = view_count(config)
    if missing := [str(view + 1) for view in range(count) if view not in views]:
        which = "all" if len(missing) == count else f"number {', '.join(missing)}"
        raise MeshError(
            f"of the rig's {count} views, it lacks {which}. Add the images, or check --config.", may_pass=True
        )
    if len(views) > count:
        raise MeshError(f"it has {len(views)} images, but the rig has {count} cameras. Check --config.", may_pass=True)
    images = []
    for view in range(count):
        data = sources.side_file(views[view]) or b""
        sources.checksum.update(data)
        images.append(np.asarray(_square(data, views[view], config["size"])))
    return np.stack(images)


def _square(data: bytes, name: str, size: int) -> Image.Image:
    """RGBA, fitted into the frame without stretching; the margins are transparent."""
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data), formats=["PNG", "JPEG"]))
        if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = ImageOps.pad(image.convert("RGBA"), (size, size), Image.Resampling.LANCZOS, color=(0, 0, 0, 0))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise MeshError(f"{name} is cut short, too large, or not PNG or JPEG. Copy it again.") from error
    return image
