"""Whether a network is a transformer, from what it computes."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

_ATTENTION = ("softmax", "scaled_dot_product_attention", "multi_head_attention_forward")


class AttentionCounter(TorchFunctionMode):
    count = 0

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.count += getattr(function, "__name__", "") in _ATTENTION
        return function(*args, **kwargs or {})


def is_transformer(net: nn.Module, attention_layers: int) -> bool:
    """It attends more than once, unlike a network that only pools by attention, and is not mostly convolutions."""
    convolutions = sum(layer.weight.numel() for layer in net.modules() if isinstance(layer, nn.Conv2d))
    return attention_layers > 1 and 2 * convolutions < sum(parameter.numel() for parameter in net.parameters())
