"""How kernels are compiled and cached.

A cached kernel is tied to the file that defines it and to `simd.py`, so it calls steps from those two alone.
Fast-math stays off: the same mesh must give the same bytes on every processor.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

_SHARED_SOURCE = Path(__file__).with_name("simd.py").read_bytes()


class _FilePerKey:
    """numba numbers a kernel's compiled forms in one index, with no lock. Processes that compile for different types
    or processors at once can take the same number, and later load each other's code. A name made of the key cannot.
    """

    def __init__(self, files: Any) -> None:
        self._files = files

    def _name(self, key: Any) -> str:
        identity = repr((key, self._files._source_stamp, numba.__version__)).encode() + _SHARED_SOURCE
        return self._files._data_name(int(hashlib.sha256(identity).hexdigest()[:15], 16))

    def save(self, key: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk costs only a compilation next time
            self._files._save_data(self._name(key), compiled)

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            return self._files._load_data(self._name(key))


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Cached beside the source, or else in the user's cache folder, or in NUMBA_CACHE_DIR where that is set."""
    compiled: Any = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # with no folder to write to, each process compiles
        cache: Any = FunctionCache(function)
        cache._cache_file = _FilePerKey(cache._cache_file)
        compiled._cache = cache
    return compiled


step: Callable[..., Any] = numba.njit(inline="always", error_model="numpy")
