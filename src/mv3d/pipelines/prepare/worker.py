"""What a worker process does: one shape's files in, one packed sample out."""

import faulthandler
import json
import logging
import os
import signal
import threading
import time
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mv3d.datasets.catalog import Shape, canonical_path
from mv3d.datasets.collections import Views
from mv3d.datasets.columns import Recipe, is_imported
from mv3d.datasets.folder import Folder
from mv3d.datasets.receipts import Failure
from mv3d.datasets.shards import Packed, pack
from mv3d.errors import MachineError, MeshError, Mv3dError
from mv3d.geometry.mesh import Mesh
from mv3d.geometry.paint import paint_of
from mv3d.geometry.readers import check_file_size, read_mesh
from mv3d.geometry.readers.reading import Reading
from mv3d.pipelines.prepare.recipes import Maker, is_painted, open_maker
from mv3d.pipelines.prepare.sources import Sources
from mv3d.render import choose_backend
from mv3d.settings import Axis, Rotation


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


class Task(NamedTuple):
    shape: Shape
    class_id: int | None
    known_sha256: str | None
    """The file that the shard's present sample was made from."""
    pictures: Views


Outcome = Packed | Failure | None
"""None says that the present sample still holds."""

_job: Job
_number: int


def start(job: Job, numbers: Any, parent: int) -> None:
    global _job, _number
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and ends its workers
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    os.dup2(2, 1)  # what libraries print must not end up in the parent's JSON
    _job, _number = job, numbers.get()
    numbers.put(_number + 1)
    if _number:
        logging.disable()  # the first worker speaks for all


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


@cache
def _maker() -> tuple[str | None, Maker]:
    backend = _job.backend and choose_backend(_job.backend, _job.begun_with)
    return backend, open_maker(_job.recipe, backend, _number)


def check_machine() -> tuple[str | None, str]:
    """Make a sample of a known shape, so that a fault of the machine is never blamed on a mesh."""
    if is_imported(_job.recipe):
        return None, "Pillow"
    from mv3d.geometry.surface import normalise  # numba loads only in workers

    faces = np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])
    tetrahedron = Mesh(np.eye(4, 3), faces, paint_of(faces.size) if is_painted(_job.recipe) else None)
    try:
        backend, maker = _maker()
        maker.make(normalise(tetrahedron))
    except Exception as error:
        if isinstance(error, Mv3dError) and not isinstance(error, MeshError):
            raise
        raise MachineError(f"A test shape could not be made ({type(error).__name__}). Run mv3d doctor.") from error
    return backend, maker.description


def run(tasks: list[Task]) -> list[Outcome]:
    outcomes = []
    try:
        for task in tasks:
            # The only timer that fires while compiled code holds the interpreter.
            faulthandler.dump_traceback_later(_job.timeout, exit=True, file=_nowhere())
            outcomes.append(_run(task))
    finally:
        faulthandler.cancel_dump_traceback_later()
    return outcomes


@cache
def _nowhere() -> int:
    return os.open(os.devnull, os.O_WRONLY)


def failure(shape: Shape, cause: str, retry: bool = False) -> Failure:
    return Failure(shape.key, shape.source, cause, *shape.stamp, retry)


def _run(task: Task) -> Outcome:
    shape, sources = task.shape, Sources(_job.collection, task.shape.source)
    try:
        made = _from_pictures(task, sources) if is_imported(_job.recipe) else _from_mesh(task, sources)
    except MachineError:
        raise
    except OSError as error:
        raise MachineError(f"{shape.source} could not be read: {error}. Check the disk, and run it again.") from error
    except MemoryError:
        return failure(shape, "it does not fit in memory. Use fewer --workers.", retry=True)
    except Exception as error:
        check_machine()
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


def _from_pictures(task: Task, sources: Sources) -> tuple[dict[str, bytes], dict[str, Any]]:
    from mv3d.pipelines.prepare.pictures import imported_views

    return imported_views(task.pictures, sources, _job.recipe), {}


def _from_mesh(task: Task, sources: Sources) -> tuple[dict[str, bytes], dict[str, Any]] | None:
    from mv3d.geometry.surface import normalise

    check_file_size(task.shape.stamp.size)
    data = sources.read(task.shape.source)
    sources.checksum.update(data)
    if sources.checksum.hexdigest() == task.known_sha256:
        return None
    mesh = read_mesh(
        data, task.shape.source, Reading(is_painted(_job.recipe), sources.geometry_file, sources.look_file)
    )
    surface = normalise(mesh, _job.up, _job.rotate)
    about = {"extents": surface.extents.tolist(), "file_to_world": (surface.file_to_world + 0.0).tolist()}
    return _maker()[1].make(surface), about | {"tolerance": mesh.tolerance}
