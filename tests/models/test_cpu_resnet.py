import copy
import subprocess
import sys
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from mv3d.models import backbones
from mv3d.models.cpu_resnet import convolution
from mv3d.models.cpu_resnet.convolution import Convolution, EverySecondPixel, GrayConvolution
from mv3d.models.cpu_resnet.memory import Memory
from mv3d.models.cpu_resnet.normalisation import normalise

sides, counts = st.integers(1, 15), st.integers(1, 3)


def channels_last(x):
    return x.permute(0, 2, 3, 1)


def channels_first(x):
    return x.permute(0, 3, 1, 2)


def gap(ours, exact):
    return (ours - exact).norm() / exact.norm().clamp(min=1e-2)


def assert_close_to_float64(fast, literal, *inputs, tolerance=2e-5):
    """In the output, and in every input's gradient."""
    results = []
    for function, dtype in ((fast, torch.float32), (literal, torch.float64)):
        leaves = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
        output = function(*leaves)
        gradient = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
        results.append([output, *torch.autograd.grad(output, leaves, gradient.to(dtype))])
    assert max(map(gap, *results)) < tolerance


def assert_convolution_is_torchs(shape, outputs, stride):
    torch.manual_seed(0)
    assert_close_to_float64(
        lambda x, w: Convolution.apply(x, w, stride, Memory()),
        lambda x, w: channels_last(functional.conv2d(channels_first(x), channels_first(w), None, stride, 1)),
        torch.randn(shape),
        torch.randn(outputs, 3, 3, shape[3]),
        tolerance=4e-5,
    )


@given(counts, sides, sides, counts, counts, st.sampled_from([1, 2]), st.sampled_from([0, 4, 64]))
def test_convolutions_equal_torchs_at_any_size(count, height, width, inputs, outputs, stride, weight_cost):
    with mock.patch.object(convolution, "_TILES_THAT_WEIGHTS_COST", weight_cost):  # for tiles of every size
        assert_convolution_is_torchs((count, height, width, 16 * inputs), 16 * outputs, stride)


@pytest.mark.parametrize("shape", [(2, 5, 5, 272), (19, 28, 28, 16)], ids=["many channels", "many pictures"])
def test_convolutions_that_go_in_pieces_equal_torchs(shape):
    assert_convolution_is_torchs(shape, 272, 1)


@given(sides, sides)
def test_every_second_pixel_equals_a_slice(height, width):
    x = torch.randn(2, height, width, 3)
    assert_close_to_float64(lambda x: EverySecondPixel.apply(x, Memory()), lambda x: x[:, ::2, ::2], x)


@given(counts, sides, sides)
def test_the_gray_convolution_equals_torchs(count, height, width):
    torch.manual_seed(0)
    x = torch.rand(count, height, width)
    assert_close_to_float64(
        lambda w, offset: GrayConvolution.apply(x, w, offset, Memory()),
        lambda w, offset: channels_last(functional.conv2d(x.double()[:, None], w[:, None], None, 2, 3)) + offset,
        torch.randn(32, 7, 7),
        torch.randn((height + 1) // 2, (width + 1) // 2, 32),
    )


@given(sides, sides, st.sampled_from(["alone", "relu", "shortcut", "pool"]))
def test_normalisations_equal_torchs_with_scales_of_both_signs(height, width, after):
    torch.manual_seed(0)
    ours = torch.nn.BatchNorm2d(16)
    for values in ours.parameters():
        torch.nn.init.normal_(values)
    theirs, x = copy.deepcopy(ours).double(), torch.randn(4, height, width, 16).round(decimals=1) + 3  # with ties

    def fast(x, shortcut=None):
        return normalise(ours, x, Memory(), shortcut, after != "alone", after == "pool")

    def literal(x, shortcut=0):
        y = channels_last(theirs(channels_first(x))) + shortcut
        y = y if after == "alone" else y.relu()
        return channels_last(functional.max_pool2d(channels_first(y), 3, 2, 1)) if after == "pool" else y

    assert_close_to_float64(fast, literal, x, *[torch.randn(x.shape)] * (after == "shortcut"), tolerance=2e-4)
    torch.testing.assert_close(ours.double().state_dict(), theirs.state_dict(), rtol=1e-5, atol=1e-6)


@pytest.fixture
def backbone(monkeypatch):
    monkeypatch.setattr(backbones, "_LEAST_PIXELS_FOR_KERNELS", 0)
    torch.manual_seed(0)
    return lambda name: backbones.Backbone(name, 40, pretrained=False)


@pytest.mark.parametrize(("name", "channels"), [("resnet18", 1), ("resnet18", 3), ("resnet50", 1)])
def test_a_resnet_trains_as_timms_own_layers_do(backbone, name, channels):
    ours = backbone(name)
    for layer in ours.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):  # with no ReLU near zero, where rounding would decide
            torch.nn.init.normal_(layer.weight, std=0.1)
            layer.bias.data = torch.randn(layer.num_features).sign().add(0.5)
    theirs, views = copy.deepcopy(ours).double(), torch.rand(2, 3, channels, 40, 40)
    features, exact = ours.encode(views.flatten(0, 1)), theirs.encode(views.flatten(0, 1).double())
    assert "Normalisation" in features.grad_fn.next_functions[0][0].name()
    for own in (features, exact):
        (own * torch.arange(own.numel()).view(own.shape).sin()).sum().backward()
    assert gap(features, exact) < 1e-4
    assert gap(*(torch.cat([p.grad.flatten() for p in own.parameters()]) for own in (ours, theirs))) < 1e-3
    torch.testing.assert_close(ours.double().state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-4)


def test_results_do_not_depend_on_threads_or_on_what_memory_held(backbone):
    net, views, threads = backbone("resnet18"), torch.rand(2, 3, 1, 40, 40), torch.get_num_threads()

    def results(threads):
        torch.set_num_threads(threads)
        features = net(views)
        return [features, *torch.autograd.grad(features.square().sum(), list(net.net.layer1.parameters()))]

    first = results(1)
    kept = [own.detach().clone() for own in first]
    net(torch.full_like(views, torch.nan)).sum().backward()
    try:
        assert all(map(torch.equal, results(2), kept)) and all(map(torch.equal, first, kept))
    finally:
        torch.set_num_threads(threads)


def test_a_callers_hooks_and_layers_are_not_passed_over(backbone):
    net, seen, views = backbone("resnet18"), [], torch.rand(1, 2, 1, 40, 40)
    with net.net.layer2.register_forward_hook(lambda *given: seen.append(given[2].shape)):
        net(views)
    assert seen == [(2, 128, 5, 5)]
    net.net.layer4[1].act2 = torch.nn.Hardtanh(-2, -1)
    assert net(views).max() <= -1


def test_starting_numbas_threads_leaves_torchs_count():
    program = (
        "import numba, torch; from mv3d.models.cpu_resnet.network import share_threads; torch.set_num_threads(1);"
        "torch.rand(500, 500).sum(); share_threads(); print(torch.get_num_threads(), numba.get_num_threads())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["1", "1"]


def test_memory_comes_back_only_when_nothing_refers_to_it():
    memory = Memory()
    view = torch.from_numpy(memory.empty(10, 10)[1:])[1:]
    address = view.data_ptr() - 80
    assert memory.empty(100).ctypes.data != address
    del view
    assert memory.empty(90).ctypes.data == address
