"""Arrays whose memory is used again. Fresh pages cost more to touch than most of these layers cost to compute."""

import math
import weakref

import torch
from numpy.typing import NDArray


class Memory:
    def __init__(self) -> None:
        self._free: dict[int, list[torch.Tensor]] = {}

    def empty(self, *shape: int) -> NDArray:
        """float32. It comes back once no array or tensor refers to it."""
        size = math.prod(shape)
        # Rounded up, so that layers share blocks. Pages that are never touched take no room.
        free = self._free.setdefault(capacity := 1 << size.bit_length(), [])
        block = free.pop() if free else torch.empty(capacity, dtype=torch.float32)
        array = block[:size].view(shape).numpy()
        weakref.finalize(array, free.append, block)
        return array

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Memory, ()
