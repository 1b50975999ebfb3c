"""What a worker process does: one mesh file in, one packed sample out."""

import faulthandler
import hashlib
import json
import os
import signal
import threading
import time
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mv3d.datasets.catalog import Shape, canonical_path
from mv3d.datasets.columns import Recipe
from mv3d.datasets.folder import Folder
from mv3d.datasets.receipts import Failure
from mv3d.datasets.shards import Packed, pack
from mv3d.errors import MeshError
from mv3d.geometry.readers import FORMATS, check_file_size, format_of, read_mesh
from mv3d.pipelines.prepare.recipes import Maker, open_maker
from mv3d.render import choose_backend
from mv3d.settings import Axis


@dataclass(frozen=True)
class Job:
    """What all the tasks of one command share."""

    meshes: Folder
    up: Axis | None
    recipe: Recipe
    backend: str | None
    """None for points."""
    begun_with: str | None
    """The backend of the column's finished shards."""
    timeout: int


class Task(NamedTuple):
    shape: Shape
    class_id: int | None
    known_sha256: str | None
    """The content that the shard's present sample was made from."""


Outcome = Packed | Failure | None
"""None says that the present sample still holds."""

_job: Job
_number: int


def start(job: Job, numbers: Any, parent: int) -> None:
    global _job, _number
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and ends its workers
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    _job, _number = job, numbers.get()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


@cache
def _maker() -> tuple[str | None, Maker]:
    backend = _job.backend and choose_backend(_job.backend, _job.begun_with)
    return backend, open_maker(_job.recipe, backend, _number)


def warm_up() -> tuple[str | None, str]:
    """Make a sample of a known shape, so that a fault of the machine is never blamed on a mesh."""
    backend, maker = _maker()
    corners = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]], np.float32)
    maker.make(corners[[[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]]])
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
    try:
        check_file_size(task.shape.stamp.size)
        data = _job.meshes.read(task.shape.source)
        sha256 = hashlib.sha256(data).hexdigest()
        return None if sha256 == task.known_sha256 else Packed(task.shape, task.class_id, sha256, _members(task, data))
    except MeshError as error:
        return failure(task.shape, str(error))
    except FileNotFoundError:
        return failure(task.shape, "the file is gone. Put it back, or give --prune.", retry=True)
    except PermissionError:
        return failure(task.shape, "you may not read it. Change its permissions.", retry=True)
    except MemoryError:
        return failure(task.shape, "it does not fit in memory. Use fewer --workers.", retry=True)


def _members(task: Task, data: bytes) -> bytes:
    from mv3d.geometry.surface import normalise  # numba loads only in workers

    shape = task.shape
    surface = normalise(read_mesh(data, shape.source), _job.up or FORMATS[format_of(shape.source)])
    members = _maker()[1].make(surface.triangles)
    if task.class_id is not None:
        members["cls"] = str(task.class_id).encode()
    about = {
        "source": canonical_path(shape.source),
        "label": shape.label,
        "extents": surface.extents.tolist(),
        "file_to_world": (surface.file_to_world + 0.0).tolist(),
    }
    return pack(shape.key, members | {"json": json.dumps(about).encode()})
