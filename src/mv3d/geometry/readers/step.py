"""STEP, tessellated by OpenCASCADE through cascadio."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh
from mv3d.geometry.readers import gltf
from mv3d.geometry.readers.reading import Reading, import_extra

RELATIVE_TOLERANCE = 1e-3
"""The greatest gap between a triangle and its surface, as a share of the bounding box's diagonal."""
ANGULAR_TOLERANCE = 0.3
_STDOUT = threading.Lock()


def read(data: bytes, reading: Reading) -> Mesh:
    start = data.find(b"ISO-10303-21;", 0, 1024)
    if start < 0:
        raise MeshError("it does not start with 'ISO-10303-21;'. Export it again.")
    if b"END-ISO-10303-21" not in data:
        raise MeshError("the file ends before 'END-ISO-10303-21'. Copy it again.")
    if re.search(rb"(?i)DOCUMENT_FILE|EXTERNAL_IDENTIFICATION|WITH_ASSOCIATED_DOCUMENTS", data):
        raise MeshError("it refers to other files for its parts. Export the assembly as one file.")
    return tessellate(data[start:], "step", 1000, reading)


def glb_of(data: bytes, file_type: str, tolerance: float, relative: bool, merged: bool = True) -> bytes:
    """`file_type` is step or iges. Unless they are `merged`, each face is one primitive."""
    cascadio = import_extra("cascadio", file_type)
    with _without_stdout():
        glb = cascadio.load(
            data, file_type, tolerance, ANGULAR_TOLERANCE, relative, merge_primitives=merged, use_parallel=False
        )
    if not glb:
        raise MeshError("OpenCASCADE finds no surface in it. Export it again, as a solid.")
    return glb


def tessellate(data: bytes, file_type: str, unit: float, reading: Reading) -> Mesh:
    """In millimetres, of which `unit` are in one unit of the glTF that cascadio makes."""

    def tessellated(tolerance: float, relative: bool) -> Mesh:
        mesh = gltf.read(glb_of(data, file_type, tolerance, relative), Reading(reading.painted))
        return replace(mesh, vertices=unit * mesh.vertices, up="z", millimetres=1.0)

    rough = tessellated(0.1, True).vertices
    tolerance = RELATIVE_TOLERANCE * float(np.linalg.norm(np.ptp(rough, axis=0)))
    if np.abs(rough).max() * 2.0**-24 > tolerance:  # cascadio hands its triangles over in float32
        raise MeshError("it lies too far from the origin for its size. Move it there, and export it again.")
    about = {"relative": RELATIVE_TOLERANCE, "millimetres": tolerance, "radians": ANGULAR_TOLERANCE}
    return replace(tessellated(tolerance / (unit if file_type == "iges" else 1), False), tolerance=about)


@contextmanager
def _without_stdout() -> Iterator[None]:
    """OpenCASCADE prints its progress where --json prints the result."""
    with _STDOUT, open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        kept = os.dup(1)
        try:
            os.dup2(nowhere.fileno(), 1)
            yield
        finally:
            os.dup2(kept, 1)
            os.close(kept)
