"""How kernels are compiled.

numba's cache is keyed by the file that defines a kernel, so a kernel calls only steps from its own file.
Fast-math stays off: the same mesh must give the same bytes on every processor.
"""

from collections.abc import Callable
from typing import Any

from numba import njit

kernel: Callable[..., Any] = njit(cache=True, nogil=True, error_model="numpy")
step: Callable[..., Any] = njit(inline="always", error_model="numpy")
