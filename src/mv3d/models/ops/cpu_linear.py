"""Float32 linear layers through oneDNN. torch gives them to MKL, which leaves AVX-512 unused on AMD's processors."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_LEAST_ROWS = 128
"""oneDNN lays the weights out anew in each call, which fewer rows do not repay."""


def wide_linear_layers() -> AbstractContextManager[Any]:
    """For work on the CPU in this thread. It changes no module, so any backbone gains."""
    is_able = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()
    return _Rerouting() if is_able else nullcontext()


class _Rerouting(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return (_linear if function is functional.linear else function)(*args, **kwargs or {})


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As a 1×1 convolution over an image of one column, whose pixels are the rows."""
    if input.dtype != torch.float32 or weight.ndim != 2 or input.shape[:-1].numel() < _LEAST_ROWS:
        return functional.linear(input, weight, bias)
    image = input.reshape(1, -1, 1, input.shape[-1]).permute(0, 3, 1, 2)
    mapped = torch.mkldnn_convolution(image, weight[..., None, None], bias, (0, 0), (1, 1), (1, 1), 1)
    return mapped.permute(0, 2, 3, 1).reshape(*input.shape[:-1], len(weight))
