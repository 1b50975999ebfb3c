"""Where a model runs, and in what precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import torch

from mv3d.errors import UsageError
from mv3d.models.ops.cpu_linear import wide_linear_layers
from mv3d.preprocess.cores import allowed_cores
from mv3d.runs.distributed import DistributedContext, is_launched

_MAX_LOADERS = 12


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    half: torch.dtype | None
    """The type for mixed precision, where the hardware has instructions for one."""
    workers: int
    distributed: DistributedContext = field(default_factory=DistributedContext)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.half, enabled=self.half is not None)

    @contextmanager
    def inference(self) -> Iterator[None]:
        """No gradients. Without a half type it is true float32, which cuDNN's default is not."""
        layers = wide_linear_layers() if self.device.type == "cpu" and self.half is None else nullcontext()
        with torch.no_grad(), self.autocast(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False), layers:
            yield

    @property
    def inference_batch(self) -> int:
        """In shapes. A CPU is quickest while a batch stays in its cache."""
        return 2 if self.device.type == "cpu" else 16

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        count = f"{self.distributed.size} × " if self.distributed.size > 1 else ""
        return f"{count}{name}, {str(self.half or torch.float32).removeprefix('torch.')}"


def choose_hardware(name: str | None = None, workers: int | None = None, exact: bool = False) -> Hardware:
    """`exact` keeps to float32, so that an answer does not depend on the machine."""
    name = name or ("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")
    if name == "cuda" and is_launched():
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        device = torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise UsageError(f"--device {name} cannot be used: {str(error).splitlines()[0]}") from error
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if workers is None:
        # On a CPU, a loader would only take a core from the model.
        cores = allowed_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        workers = max(0, min(_MAX_LOADERS, cores - 1)) if device.type == "cuda" else 0
    return Hardware(device, None if exact else _fast_half(device), workers)


def _fast_half(device: torch.device) -> torch.dtype | None:
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else None
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return None
