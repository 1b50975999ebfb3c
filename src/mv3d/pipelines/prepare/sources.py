"""The files that one sample is made from. A mesh can name only plain files inside its collection."""

import hashlib
import posixpath
import re

import numpy as np
from numpy.typing import NDArray

from mv3d.datasets.folder import Folder
from mv3d.datasets.receipts import SideFiles
from mv3d.errors import MeshError
from mv3d.geometry.mesh import Mesh
from mv3d.geometry.readers import check_file_size, read_mesh
from mv3d.geometry.readers.reading import Reading


class Sources:
    """Reads files for one shape, and notes which."""

    def __init__(self, collection: Folder, source: str) -> None:
        self._collection, self._folder, self._bytes = collection, posixpath.dirname(source), 0
        self.checksum = hashlib.sha256()
        self.side_files: SideFiles = {}

    def read(self, name: str) -> bytes:
        try:
            return self._collection.read(name)
        except FileNotFoundError as error:
            raise MeshError("the file is gone. Put it back, or give --prune.", may_pass=True) from error
        except PermissionError as error:
            raise MeshError(f"you may not read {name}. Change its permissions.", may_pass=True) from error

    def shape(self, data: bytes, name: str, painted: bool, clouds: bool) -> Mesh | NDArray[np.float64]:
        """The mesh in a file's bytes or, where `clouds` are taken too, its points."""
        if clouds:
            from mv3d.geometry.readers.clouds import read_cloud  # it loads numba

            if (points := read_cloud(data, name)) is not None:
                return points
        return read_mesh(data, name, Reading(painted, self.geometry_file, self.look_file))

    def side_file(self, name: str) -> bytes | None:
        """By its path in the collection."""
        stamp = self._collection.stamp(name)
        self.side_files[name] = None
        if stamp is None:
            return None
        self._bytes += stamp.size
        check_file_size(self._bytes)
        data = self.read(name)
        self.side_files[name] = (*stamp, hashlib.sha256(data).hexdigest())
        return data

    def geometry_file(self, reference: str) -> bytes | None:
        name = self._inside(reference)
        data = self.side_file(name) if name else None
        self.checksum.update(data or b"")
        return data

    def look_file(self, reference: str) -> bytes | None:
        """Exporters write paths from their author's disk, so a texture is also looked for beside the mesh."""
        for name in dict.fromkeys(map(self._inside, (reference, re.split(r"[/\\]", reference)[-1]))):
            try:
                if name and (data := self.side_file(name)) is not None:
                    return data
            except MeshError:  # too large, or locked: the shape goes on without it
                return None
        return None

    def _inside(self, reference: str) -> str | None:
        """None for a URL, a drive, an absolute path, or a path that climbs out."""
        name = posixpath.normpath(posixpath.join(self._folder, reference.replace("\\", "/")))
        return (
            None
            if re.search(r"[:\0]", reference) or name.startswith("/") or name.split("/")[0] in (".", "..")
            else name
        )
