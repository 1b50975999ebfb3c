"""Worker processes that return outcomes in order, and survive a mesh that crashes or hangs one of them."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import islice
from typing import Any

import loky
from loky.backend import get_context

from mv3d.errors import MachineError, Mv3dError
from mv3d.preprocess import worker
from mv3d.preprocess.identity import Identity
from mv3d.preprocess.preprocessor import Fault, Job, Preprocessor, ShapeFile

_BYTES_AHEAD = 128 * 2**20
"""How much finished work may wait behind one slow mesh before the other workers have to pause."""
_CHUNK_BYTES = 4 * 2**20
_CHUNK_TASKS = 16
_TRIES = 2
"""After a fault of the machine, before the command gives up."""
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}

type Work[T] = Callable[[Preprocessor, Any], T]
"""What a worker does with one ShapeFile."""


class Pool:
    """loky spawns fresh interpreters without importing the caller's script, so that script needs no main guard."""

    def __init__(self, job: Job, size: int) -> None:
        self.job, self.size = job, size
        self.backend, self.description = self._start()

    def _start(self) -> tuple[str | None, str]:
        context = get_context("loky")
        self._numbers = context.SimpleQueue()
        self._numbers.put(0)
        # loky replaces a worker that a large mesh has left swollen. That is welcome, and not the user's concern.
        warnings.filterwarnings("ignore", "A worker (was restarted|stopped)", module="loky")
        self._executor = loky.ProcessPoolExecutor(
            self.size,
            context=context,
            initializer=worker.start,
            initargs=(self.job, self._numbers, os.getpid()),
            env=_ONE_THREAD,
        )
        try:
            trials = [self._executor.submit(worker.check_machine) for _ in range(self.size)]
            return [trial.result() for trial in trials].pop()
        except BaseException as error:
            self.close()
            if isinstance(error, loky.BrokenProcessPool):
                raise Mv3dError("A worker died as it started. Try fewer --workers, or another --backend.") from error
            raise

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)

    def identify(self, files: list[ShapeFile]) -> Iterator[Identity | None]:
        return (None if isinstance(x, Fault) else x for x in self.map(Preprocessor.identify, files, len(files)))

    def map[T](self, work: Work[T], tasks: Iterable[ShapeFile], count: int, each: int = 4096) -> Iterator[T | Fault]:
        """`each` is a generous estimate of the bytes of one outcome."""
        chunk_size = max(1, min(_CHUNK_TASKS, _CHUNK_BYTES // each, count // (16 * self.size)))
        chunks = _chunks(tasks, chunk_size)
        ahead = max(2 * self.size, _BYTES_AHEAD // (each * _CHUNK_TASKS))
        waiting = deque((chunk, self._submit(work, chunk)) for chunk in islice(chunks, ahead))
        while waiting:
            chunk, future = waiting.popleft()
            waiting.extend((later, self._submit(work, later)) for later in islice(chunks, 1))
            try:
                outcomes = future.result()
            except loky.BrokenProcessPool, MachineError:
                # Any running mesh may be the cause. Only one that also fails alone is blamed.
                self._restart()
                outcomes = [self._run_alone(work, task) for task in chunk]
                waiting = deque(
                    (c, f if f.done() and not f.cancelled() and not f.exception() else self._submit(work, c))
                    for c, f in waiting
                )
            yield from outcomes

    def _submit(self, work: Work, chunk: list[ShapeFile]) -> Future[list[Any]]:
        try:
            return self._executor.submit(worker.run, work, chunk)
        except loky.BrokenProcessPool as error:
            future: Future[list[Any]] = Future()
            future.set_exception(error)
            return future

    def _restart(self) -> None:
        self.close()
        self._start()

    def _run_alone(self, work: Work, task: ShapeFile, tries: int = _TRIES) -> Any:
        try:
            return self._submit(work, [task]).result()[0]
        except MachineError:
            if tries == 1:
                raise
            self._restart()  # which also takes about a second, for the fault to pass
            return self._run_alone(work, task, tries - 1)
        except loky.BrokenProcessPool:
            self._restart()
            return Fault(
                f"it crashed its worker, ran out of memory, or took over {self.job.timeout} s (--mesh-timeout). "
                "Simplify it, or give --retry-failed.",
            )


def _chunks(tasks: Iterable[ShapeFile], size: int) -> Iterator[list[ShapeFile]]:
    """Small meshes travel together, because a round trip to a worker costs a tenth of rendering one."""
    chunk: list[ShapeFile] = []
    for task in tasks:
        chunk.append(task)
        if len(chunk) == size or sum(queued.stamp.size for queued in chunk) > _CHUNK_BYTES:
            yield chunk
            chunk = []
    if chunk:
        yield chunk
