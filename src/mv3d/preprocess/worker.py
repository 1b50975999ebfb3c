"""What a worker process does."""

import faulthandler
import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any

from mv3d.preprocess.preprocessor import Job, Preprocessor, ShapeFile

_preprocessor: Preprocessor


def start(job: Job, numbers: Any, parent: int) -> None:
    global _preprocessor
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and ends its workers
    threading.Thread(target=_end_with, args=(parent, job), daemon=True).start()
    os.dup2(2, 1)  # what libraries print must not end up in the parent's JSON
    numbers.put((number := numbers.get()) + 1)
    _preprocessor = Preprocessor(job, number)
    if number:
        logging.disable()  # the first worker speaks for all


def _end_with(parent: int, job: Job) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    if job.spool:
        job.spool.remove()
    os._exit(1)


def check_machine() -> tuple[str | None, str]:
    return _preprocessor.check_machine()


def run(work: Callable[[Preprocessor, ShapeFile], Any], tasks: list[ShapeFile]) -> list[Any]:
    outcomes = []
    try:
        for task in tasks:
            # The only timer that fires while compiled code holds the interpreter.
            faulthandler.dump_traceback_later(_preprocessor.job.timeout, exit=True, file=_nowhere())
            outcomes.append(work(_preprocessor, task))
    finally:
        faulthandler.cancel_dump_traceback_later()
    return outcomes


@cache
def _nowhere() -> int:
    return os.open(os.devnull, os.O_WRONLY)
