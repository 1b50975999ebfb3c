"""Comparing a layer with a slow, literal version of it."""

import copy

import torch


def randomised(module):
    """In float64, and with batch-norm scales of both signs."""
    torch.manual_seed(0)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm1d):
            for values in (layer.weight, layer.bias, layer.running_mean):
                torch.nn.init.normal_(values)
    return module.double()


def assert_same(module, fast, literal, *inputs):
    """In outputs, gradients and running statistics, both in training and in evaluation."""
    for training in (True, False):
        results = []
        for function in (fast, literal):
            own = copy.deepcopy(module).train(training)
            leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
            torch.manual_seed(1)
            output = function(own, *leaves)
            (output * torch.linspace(-1, 2, output.numel()).view(output.shape)).sum().backward()
            statistics = [buffer for name, buffer in own.named_buffers() if "running" in name]
            results.append([output, leaves[0].grad, *(p.grad for p in own.parameters()), *statistics])
        torch.testing.assert_close(*results, rtol=1e-5, atol=1e-6)
