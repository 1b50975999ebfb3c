"""timm's plain ResNets, with their own weights and statistics, through this package's layers."""

from typing import Any

import numba
import torch
from torch import Tensor, nn
from torch.nn import functional

from mv3d.models.cpu_resnet.convolution import Convolution, EverySecondPixel, GrayConvolution
from mv3d.models.cpu_resnet.memory import Memory
from mv3d.models.cpu_resnet.normalisation import normalise


def encode(net: Any, images: Tensor, memory: Memory) -> Tensor:
    """What net(images) gives in training. images: (N, 1 or 3, H, W), as its GrayStem takes them."""
    share_threads()
    x = normalise(net.bn1, _stem(net.conv1, images, memory), memory, pool=True)
    for block in (*net.layer1, *net.layer2, *net.layer3, *net.layer4):
        x = _block(block, x, memory)
    return x.mean(dim=(1, 2))


def share_threads() -> None:
    """numba gets torch's count. As it starts, it sets OpenMP's to all the cores, and that is torch's too."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(threads)


def _stem(layer: Any, images: Tensor, memory: Memory) -> Tensor:
    if images.shape[1] == 3 or images.requires_grad:
        return layer(images).permute(0, 2, 3, 1)
    on_gray, on_ones = layer.gray_weight().unbind(dim=1)
    offset = functional.conv2d(torch.ones_like(images[0]), on_ones[:, None], stride=2, padding=3)
    return GrayConvolution.apply(images[:, 0], on_gray, offset.permute(1, 2, 0), memory)


def _block(block: Any, x: Tensor, memory: Memory) -> Tensor:
    shortcut, last = x, 3 if hasattr(block, "conv3") else 2
    if block.downsample:
        shortcut = normalise(block.downsample[1], _convolve(block.downsample[0], x, memory), memory, relu=False)
    for number in range(1, last + 1):
        x = _convolve(getattr(block, f"conv{number}"), x, memory)
        x = normalise(getattr(block, f"bn{number}"), x, memory, shortcut if number == last else None)
    return x


def _convolve(layer: nn.Conv2d, x: Tensor, memory: Memory) -> Tensor:
    stride = layer.stride[0]
    if layer.kernel_size == (1, 1):
        return functional.linear(x if stride == 1 else EverySecondPixel.apply(x, memory), layer.weight.flatten(1))
    return Convolution.apply(x, layer.weight.permute(0, 2, 3, 1).contiguous(), stride, memory)
