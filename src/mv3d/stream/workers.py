"""How a loader's worker processes are started."""

import sys
from multiprocessing import get_context
from multiprocessing.context import BaseContext, SpawnContext

from loky.backend.process import LokyProcess

from mv3d.storage.folder import Folder


class _FreshInterpreters(SpawnContext):
    Process = LokyProcess  # it does not import the caller's script, which then needs no main guard


def worker_context(workers: int) -> BaseContext | None:
    """Never Python's default, which runs the caller's script again. A remote store's client cannot be forked."""
    if not workers:
        return None
    return get_context("fork") if sys.platform == "linux" and not Folder.has_connected else _FreshInterpreters()
