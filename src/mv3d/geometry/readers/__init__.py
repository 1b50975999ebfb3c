"""File bytes to a Mesh, or a MeshError with the cause. A reader is imported when its format is first met."""

import os
from importlib import import_module

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh
from mv3d.settings import Axis

MAX_FILE_BYTES = 2 * 1000**3

FORMATS: dict[str, Axis] = {"off": "z", "obj": "z", "stl": "z", "ply": "z", "glb": "y"}
"""The module that reads each extension, and the axis that is up in such files unless the user names another."""


def format_of(name: str) -> str:
    return os.path.splitext(name)[1][1:].lower()  # noqa: PTH122 (a scan calls this for every file)


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise MeshError(f"it has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}. Simplify it.")


def read_mesh(data: bytes, name: str) -> Mesh:
    """Read `data` in the format that `name`'s extension gives."""
    if format_of(name) not in FORMATS:
        raise MeshError(f"its extension is none of {', '.join(FORMATS)}. Convert it.")
    if not data:
        raise MeshError("the file is empty. Copy it again.")
    if data.startswith(b"version https://git-lfs"):
        raise MeshError("it is a Git LFS pointer, not the mesh. Run `git lfs pull`.")
    if data[:64].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise MeshError("it is a web page, not a mesh. Download it again.")
    return import_module(f"{__name__}.{format_of(name)}").read(data)
