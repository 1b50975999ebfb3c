"""One shape's files in, one packed sample out."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mv3d.datasets.catalog import Shape, canonical_path, key_of
from mv3d.datasets.collections import Views
from mv3d.datasets.columns import Recipe, is_imported
from mv3d.datasets.folder import Folder, Stamp
from mv3d.datasets.receipts import Failure
from mv3d.datasets.shards import Packed, pack
from mv3d.errors import MachineError, MeshError, Mv3dError
from mv3d.geometry.mesh import Mesh
from mv3d.geometry.paint import paint_of
from mv3d.geometry.readers import check_file_size
from mv3d.pipelines.prepare.recipes import Maker, cloud_members, is_painted, open_maker
from mv3d.pipelines.prepare.sources import Sources
from mv3d.render import choose_backend
from mv3d.settings import Axis, Rotation, Unit

if TYPE_CHECKING:
    from mv3d.geometry.surface import Surface

Members = dict[str, bytes]


@dataclass(frozen=True)
class Job:
    """What all the tasks of one command share."""

    collection: Folder
    up: Axis | None
    rotate: Rotation
    recipe: Recipe
    backend: str | None
    """None where nothing is rendered."""
    begun_with: str | None
    """The backend of the column's finished shards."""
    timeout: int
    workers: int = 1
    """How many may render at once on this machine."""
    points_too: Recipe | None = None
    """Sampled from the same surface, into the same sample."""
    is_aligned: bool = False
    """Turn each shape onto its principal axes."""
    cloud_size: int | None = None
    """With it, files of at least this many points are taken as well as meshes."""
    units: Unit | None = None
    """Of the files that declare none."""


class Task(NamedTuple):
    shape: Shape
    class_id: int | None
    known_sha256: str | None
    """The file that the shard's present sample was made from."""
    pictures: Views
    collection: Folder | None = None
    """Where it is not the job's."""


def file_task(folder: Folder, source: str, stamp: Stamp, known_sha256: str | None = None) -> Task:
    """For a file that is in no catalog."""
    return Task(Shape(key_of(source), source, None, "", "", stamp), None, known_sha256, {}, folder)


Outcome = Packed | Failure | None
"""None says that the present sample still holds."""


def failure(shape: Shape, cause: str, retry: bool = False) -> Failure:
    return Failure(shape.key, shape.source, cause, *shape.stamp, retry)


class Preparer:
    """Owns the renderer. Those with different numbers are spread over the GPUs."""

    def __init__(self, job: Job, number: int = 0) -> None:
        self.job, self._number = job, number

    @cached_property
    def _backend(self) -> str | None:
        return self.job.backend and choose_backend(self.job.backend, self.job.begun_with, self.job.workers)

    @cached_property
    def _makers(self) -> list[Maker]:
        recipes = [(self.job.recipe, self._backend), (self.job.points_too, None)]
        return [open_maker(recipe, backend, self._number) for recipe, backend in recipes if recipe]

    def check_machine(self) -> tuple[str | None, str]:
        """Make a sample of a known shape, so that a fault of the machine is never blamed on a mesh."""
        if is_imported(self.job.recipe):
            return None, "Pillow"
        faces = np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])
        tetrahedron = Mesh(np.eye(4, 3), faces, paint_of(faces.size) if is_painted(self.job.recipe) else None)
        try:
            self.make(self.surface(tetrahedron))
        except Exception as error:
            if isinstance(error, Mv3dError) and not isinstance(error, MeshError):
                raise
            raise MachineError(f"A test shape could not be made ({type(error).__name__}). Run mv3d doctor.") from error
        return self._backend, self._makers[0].description

    def run(self, task: Task) -> Outcome:
        shape, sources = task.shape, Sources(task.collection or self.job.collection, task.shape.source)
        try:
            made = (
                self._from_pictures(task, sources) if is_imported(self.job.recipe) else self._from_file(task, sources)
            )
        except MachineError:
            raise
        except OSError as error:
            raise MachineError(
                f"{shape.source} could not be read: {error}. Check the disk, and run it again."
            ) from error
        except MemoryError:
            return failure(shape, "it does not fit in memory. Use fewer --workers.", retry=True)
        except Exception as error:
            self.check_machine()
            if isinstance(error, MeshError):
                return failure(shape, str(error), retry=error.may_pass or bool(sources.side_files))
            return failure(shape, f"it met an unforeseen {type(error).__name__}: {str(error)[:200]}.", retry=True)
        if made is None:
            return None
        members, about = made
        if task.class_id is not None:
            members["cls"] = str(task.class_id).encode()
        members["json"] = json.dumps({"source": canonical_path(shape.source), "label": shape.label} | about).encode()
        return Packed(shape, task.class_id, sources.checksum.hexdigest(), sources.side_files, pack(shape.key, members))

    def surface(self, mesh: Mesh) -> "Surface":
        return next(self.poses(mesh))

    def poses(self, mesh: Mesh) -> Iterator["Surface"]:
        """Its own pose and, where shapes are aligned, those that a copy could have been given."""
        from mv3d.geometry.surface import normalise  # numba loads only where shapes are made

        if not self.job.is_aligned:
            return iter([normalise(mesh, self.job.up, self.job.rotate)])
        from mv3d.geometry.alignment import aligned_surfaces

        return aligned_surfaces(mesh)

    def make(self, surface: "Surface") -> Members:
        return {suffix: data for maker in self._makers for suffix, data in maker.make(surface).items()}

    def from_cloud(self, points: np.ndarray) -> tuple[Members, np.ndarray]:
        """Also returns its extents."""
        if not self.job.cloud_size:
            raise MeshError("it is a point cloud, and this model needs a surface. Use a dgcnn run.")
        return cloud_members(points, self.job.up, self.job.cloud_size, self.job.recipe)

    def _from_pictures(self, task: Task, sources: Sources) -> tuple[Members, dict[str, Any]]:
        from mv3d.pipelines.prepare.pictures import imported_views

        return imported_views(task.pictures, sources, self.job.recipe), {}

    def _from_file(self, task: Task, sources: Sources) -> tuple[Members, dict[str, Any]] | None:
        check_file_size(task.shape.stamp.size)
        data = sources.read(task.shape.source)
        sources.checksum.update(data)
        if sources.checksum.hexdigest() == task.known_sha256:
            return None
        read = sources.shape(data, task.shape.source, is_painted(self.job.recipe), clouds=bool(self.job.cloud_size))
        if not isinstance(read, Mesh):
            members, extents = self.from_cloud(read)
            return members, {"extents": extents.tolist()}
        surface = self.surface(read)
        about = {"extents": surface.extents.tolist(), "file_to_world": (surface.file_to_world + 0.0).tolist()}
        about["size_mm"] = (surface.extents * read.unit_length(self.job.units)).tolist()
        return self.make(surface), about | {"declared_unit_mm": read.millimetres, "tolerance": read.tolerance}
