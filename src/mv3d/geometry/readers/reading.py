"""What a reader is given beside the file's bytes."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from mv3d.errors import MeshError

MAX_TEXTURE_SIDE = 1024


@dataclass(frozen=True)
class Reading:
    painted: bool = False
    """Whether colours are wanted. Otherwise no material or texture is opened."""
    geometry_file: Callable[[str], bytes | None] = lambda name: None
    look_file: Callable[[str], bytes | None] = lambda name: None
    """Files that the mesh names, by their paths from its folder; None for one that is missing or out of bounds."""
    warn: Callable[[str], None] = lambda clause: None
    """Takes a clause for `Mesh.warnings`. `look_file` itself reports the files that it does not find."""

    def texture(self, name: str) -> NDArray[np.uint8] | None:
        data = self.look_file(name)
        return None if data is None else self.decoded(data, name)

    def decoded(self, data: bytes | None, name: str) -> NDArray[np.uint8] | None:
        """A texture that the mesh file itself holds, or should."""
        if (pixels := decode_texture(data)) is None:
            cause = "was not found" if data is None else "is damaged, or not PNG, JPEG, WebP, BMP, TIFF, GIF or TGA"
            self.warn(f"its texture {name[-100:]!r} {cause}")
        return pixels


def decode_texture(data: bytes | None) -> NDArray[np.uint8] | None:
    """None for an image that is missing or unreadable: it never costs the geometry."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data or b""), formats=["PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "TGA"]) as image:
            image.thumbnail((MAX_TEXTURE_SIDE, MAX_TEXTURE_SIDE))
            return np.array(image.convert("RGB"))
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        return None


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        message = f"reading it needs {module}. In mv3d's folder, run: pip install '.[{extra}]'"
        raise MeshError(message, may_pass=True) from error
