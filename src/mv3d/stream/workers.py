"""How a loader's worker processes are started."""

from multiprocessing.context import SpawnContext

from loky.backend.process import LokyProcess

from mv3d.storage.folder import Folder


class _FreshInterpreters(SpawnContext):
    Process = LokyProcess  # it does not import the caller's script, which then needs no main guard


def worker_context(workers: int) -> SpawnContext | None:
    """The platform's own, which may fork, until a remote store is in use: its client does not survive a fork."""
    return _FreshInterpreters() if workers and Folder.has_connected else None
