"""Which encoders go through torch.compile."""

import logging
from collections.abc import Mapping
from functools import cache

import torch
from torch import nn

from mv3d.errors import Mv3dError
from mv3d.models.backbones import Backbone

_STEPS_THAT_REPAY_COMPILING = 5000
_DEVICES_THAT_GAIN = ("cuda",)

log = logging.getLogger(__name__)


def kinds_to_compile(mode: str, encoders: Mapping[str, nn.Module], steps: int, device: torch.device) -> list[str]:
    """`auto` takes only the backbone. Compiled, DGCNN rounds otherwise, which changes a point's neighbours."""
    gains = mode == "auto" and device.type in _DEVICES_THAT_GAIN and steps >= _STEPS_THAT_REPAY_COMPILING
    kinds = [kind for kind, encoder in encoders.items() if mode == "always" or gains * isinstance(encoder, Backbone)]
    if not kinds or not (problem := _compiler_problem(device)):
        return kinds
    if mode == "always":
        raise Mv3dError(
            f"torch.compile does not work here ({problem}). Install a C++ compiler, or leave out --compile."
        )
    log.info("Training without torch.compile, which does not work here (%s).", problem)
    return []


@cache
def _compiler_problem(device: torch.device) -> str | None:
    """Without torch's caches, which could hold this kernel from a machine that had a compiler."""
    from torch._inductor import config

    try:
        with config.patch(force_disable_caches=True), torch.random.fork_rng([]):
            torch.compile(lambda values: values.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # dynamo, inductor, triton and the compiler each have their own
        return str(error).strip().partition("\n")[0]
    return None
