"""Where a model runs, and in what precision."""

from dataclasses import dataclass

import torch
from loky import cpu_count

from mv3d.errors import UsageError

_MAX_LOADERS = 12


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    half: torch.dtype | None
    """The type for mixed precision, where the hardware has instructions for one."""
    workers: int

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.half, enabled=self.half is not None)

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        return f"{name}, {str(self.half or torch.float32).removeprefix('torch.')}"


def choose_hardware(name: str | None = None, workers: int | None = None) -> Hardware:
    name = name or ("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")
    try:
        device = torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise UsageError(f"--device {name} cannot be used: {str(error).splitlines()[0]}") from error
    if workers is None:
        # On a CPU, a loader would only take a core from the model. Off CUDA, workers need the caller's main guard.
        workers = min(_MAX_LOADERS, cpu_count() - 1) if device.type == "cuda" else 0
    return Hardware(device, _fast_half(device), workers)


def _fast_half(device: torch.device) -> torch.dtype | None:
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else None
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return None
