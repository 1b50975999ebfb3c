"""One shape's files in, one packed sample out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from mv3d.datasets.catalog import Shape, key_of
from mv3d.datasets.collections import Views
from mv3d.datasets.columns import Recipe, is_imported
from mv3d.datasets.folder import Folder, Stamp
from mv3d.datasets.identities import Identity, fingerprint_text
from mv3d.datasets.receipts import Failure, SideFiles
from mv3d.datasets.shards import Packed, pack_shape
from mv3d.errors import MachineError, MeshError, Mv3dError
from mv3d.geometry.fingerprint import fingerprint
from mv3d.geometry.mesh import Mesh
from mv3d.geometry.paint import paint_of
from mv3d.geometry.readers import check_file_size
from mv3d.pipelines.prepare.recipes import Maker, cloud_members, is_painted, open_maker
from mv3d.pipelines.prepare.sources import Sources
from mv3d.pipelines.prepare.spool import Spool
from mv3d.render import choose_backend
from mv3d.settings import Axis, Rotation, Unit

if TYPE_CHECKING:
    from mv3d.geometry.surface import Surface

Members = dict[str, bytes]
T = TypeVar("T")


@dataclass(frozen=True)
class Job:
    """What all the tasks of one command share."""

    collection: Folder
    up: Axis | None
    rotate: Rotation
    recipe: Recipe
    """Empty where files are only identified."""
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
    spool: Spool | None = None
    """Keeps each mesh that was read to be identified, until its sample is made."""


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


class _Loaded(NamedTuple):
    """What is read from a shape's files."""

    surface: "Surface | None"
    members: Members
    """Of what has no surface, and so needs no more making."""
    about: dict[str, Any]
    identity: Identity
    side_files: SideFiles
    warnings: tuple[str, ...] = ()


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
            self.make(surface := self.surface(tetrahedron))
            fingerprint(surface.distinct)
        except Exception as error:
            if isinstance(error, Mv3dError) and not isinstance(error, MeshError):
                raise
            raise MachineError(f"A test shape could not be made ({type(error).__name__}). Run mv3d doctor.") from error
        return self._backend, self._makers[0].description if self._makers else "numba"

    def run(self, task: Task) -> Outcome:
        return self._guarded(self._sample, task, self._sources(task))

    def identify(self, task: Task) -> Identity | None:
        """None for a file that cannot be read now. One that has its known checksum gets no fingerprint."""
        sources = self._sources(task)
        loaded = self._guarded(self._load, task, sources)
        if isinstance(loaded, _Loaded):
            if self.job.spool and loaded.surface:
                self.job.spool.put(task.shape.source, loaded)
            return loaded.identity
        is_read = loaded is None or (not loaded.retry and sources.checksum.digest() != sha256().digest())
        return Identity(sources.checksum.hexdigest(), None) if is_read else None

    def _sources(self, task: Task) -> Sources:
        return Sources(task.collection or self.job.collection, task.shape.source)

    def _guarded(self, work: Callable[[Task, Sources], T], task: Task, sources: Sources) -> T | Failure:
        shape = task.shape
        try:
            return work(task, sources)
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

    def _sample(self, task: Task, sources: Sources) -> Packed | None:
        spooled = self.job.spool and self.job.spool.take(task.shape.source)
        loaded: _Loaded | None = spooled or self._load(task, sources)
        if loaded is None or loaded.identity.sha256 == task.known_sha256:
            return None
        members, warnings = loaded.members, list(loaded.warnings)
        if loaded.surface:
            members = self.make(loaded.surface, warnings.append)
        packed, (checksum, own) = pack_shape(task.shape, task.class_id, members, loaded.about), loaded.identity
        return Packed(task.shape, task.class_id, checksum, loaded.side_files, packed, own, warnings)

    def surface(self, mesh: Mesh) -> "Surface":
        return next(self.poses(mesh))

    def poses(self, mesh: Mesh) -> Iterator["Surface"]:
        """Its own pose and, where shapes are aligned, those that a copy could have been given."""
        from mv3d.geometry.surface import normalise  # numba loads only where shapes are made

        if not self.job.is_aligned:
            return iter([normalise(mesh, self.job.up, self.job.rotate)])
        from mv3d.geometry.alignment import aligned_surfaces

        return aligned_surfaces(mesh)

    def make(self, surface: "Surface", warn: Callable[[str], None] = lambda clause: None) -> Members:
        return {suffix: data for maker in self._makers for suffix, data in maker.make(surface, warn).items()}

    def from_cloud(self, points: np.ndarray) -> tuple[Members, np.ndarray]:
        """Also returns its extents."""
        if not self.job.cloud_size:
            raise MeshError("it is a point cloud, and this model needs a surface. Use a dgcnn run.")
        return cloud_members(points, self.job.up, self.job.cloud_size, self.job.recipe)

    def _load(self, task: Task, sources: Sources) -> _Loaded | None:
        """None for a file that has its known checksum."""

        def without_surface(members: Members, about: dict[str, Any]) -> _Loaded:
            return _Loaded(None, members, about, Identity(sources.checksum.hexdigest(), None), sources.side_files)

        if is_imported(self.job.recipe):
            from mv3d.pipelines.prepare.pictures import imported_views

            return without_surface(imported_views(task.pictures, sources, self.job.recipe), {})
        check_file_size(task.shape.stamp.size)
        data = sources.read(task.shape.source)
        sources.checksum.update(data)
        if sources.checksum.hexdigest() == task.known_sha256:
            return None
        mesh = sources.shape(data, task.shape.source, is_painted(self.job.recipe), clouds=bool(self.job.cloud_size))
        if not isinstance(mesh, Mesh):
            members, extents = self.from_cloud(mesh)
            return without_surface(members, {"extents": extents.tolist()})
        surface = self.surface(mesh)
        about = {
            "extents": surface.extents.tolist(),
            "file_to_world": (surface.file_to_world + 0.0).tolist(),
            "tolerance": mesh.tolerance,
            "size_mm": (surface.extents * mesh.unit_length(self.job.units)).tolist(),
            "declared_unit_mm": mesh.millimetres,
            "stray_faces": surface.stray_faces,
        }
        stray = [f"{surface.stray_faces:,} stray faces, far from the part, are left out"] * bool(surface.stray_faces)
        identity = Identity(sources.checksum.hexdigest(), fingerprint_text(fingerprint(surface.distinct)))
        return _Loaded(surface, {}, about, identity, sources.side_files, (*mesh.warnings, *stray))
