"""The processes that torchrun starts for one run."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed

from mv3d.errors import Mv3dError


@dataclass(frozen=True)
class DistributedContext:
    rank: int = 0
    size: int = 1
    is_joined: bool = False

    @property
    def is_main_process(self) -> bool:
        """Only the first process reads and writes the run's folder, so nodes need not share it."""
        return self.rank == 0

    def gather[T](self, value: T) -> list[T]:
        if not self.is_joined:
            return [value]
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def on_main_process[T](self, work: Callable[[], T]) -> T:
        """Do `work` once. Every process gets its result, or its error."""
        outcome: list[Any] = [None]
        try:
            outcome = [work() if self.is_main_process else None]
        except Mv3dError as error:
            outcome = [error]
        if self.is_joined:
            distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], Mv3dError):
            raise outcome[0]
        return outcome[0]

    def share_buffers(self, module: torch.nn.Module) -> None:
        """Each process keeps batch statistics of its own. The main process's are those that are scored and saved."""
        for buffer in module.buffers() if self.is_joined else ():
            distributed.broadcast(buffer, 0)


def is_launched() -> bool:
    return {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()


def rank_and_size() -> tuple[int, int]:
    """In a caller's process group, or else as torchrun gives them before there is one."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if is_launched() else (0, 1)


@contextmanager
def distributed_context(device: torch.device) -> Iterator[DistributedContext]:
    if not is_launched():
        yield DistributedContext()
        return
    is_ours = not distributed.is_initialized()
    if is_ours:
        on_gpu = device.type == "cuda"
        distributed.init_process_group("nccl" if on_gpu else "gloo", device_id=device if on_gpu else None)
    yield DistributedContext(distributed.get_rank(), distributed.get_world_size(), is_joined=True)
    if is_ours:  # not after an error: the others may be waiting in a collective, and torchrun ends them
        distributed.destroy_process_group()
