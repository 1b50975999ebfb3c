"""A run's state after an epoch, in one safetensors file that is written whole or not at all."""

import json
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from mv3d.errors import Mv3dError
from mv3d.models.base import Tensors
from mv3d.storage.folder import Folder
from mv3d.training.history import EpochMetrics

_GROUPS = ("weights", "optimizer", "best")


@dataclass(frozen=True)
class Checkpoint:
    identity: dict[str, Any]
    """All that the weights depend on."""
    history: list[EpochMetrics] = field(default_factory=list)
    weights: Tensors = field(default_factory=dict)
    optimizer: Tensors = field(default_factory=dict)
    best: Tensors = field(default_factory=dict)
    """What differed in the unfinished stage's best epoch, if that was not its last."""


def tensors_of(module: nn.Module) -> Tensors:
    """A shared encoder's only once."""
    return dict(chain(module.named_parameters(), module.named_buffers()))


@torch.no_grad()
def copy_into(targets: Tensors, values: Tensors) -> None:
    for name, value in values.items():
        targets[name].copy_(value)


def save_checkpoint(folder: Folder, name: str, checkpoint: Checkpoint) -> None:
    tensors = {
        f"{group}/{key}": value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for group in _GROUPS
        for key, value in getattr(checkpoint, group).items()
    }
    about = bytearray(json.dumps([checkpoint.identity, checkpoint.history]).encode())
    folder.write(name, safetensors.torch.save(tensors | {"about": torch.frombuffer(about, dtype=torch.uint8)}))


def read_checkpoint(folder: Folder, name: str) -> Checkpoint | None:
    if (data := folder.read_if_present(name)) is None:
        return None
    try:
        tensors = safetensors.torch.load(data)
        identity, history = json.loads(tensors.pop("about").numpy().tobytes())
        checkpoint = Checkpoint(identity, [EpochMetrics(*row) for row in history])
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise Mv3dError(f"{folder / name} is damaged. Delete it, to train that part again.") from error
    for key, value in tensors.items():
        group, _, tensor_name = key.partition("/")
        getattr(checkpoint, group)[tensor_name] = value
    return checkpoint
