import copy
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from mv3d.models.backbones import Backbone
from mv3d.runs.devices import choose_hardware

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


def inferred(work):
    """As on a processor with AVX-512. Also returns the number of layers that oneDNN took."""
    with (
        mock.patch("torch.backends.cpu.get_cpu_capability", return_value="AVX512"),
        mock.patch("torch.mkldnn_convolution", wraps=torch.mkldnn_convolution) as taken,
        choose_hardware("cpu", exact=True).inference(),
    ):
        return work(), taken.call_count


@given(st.integers(0, 4), st.integers(1, 150), st.integers(1, 40), st.integers(1, 40), st.booleans(), st.booleans())
def test_a_linear_layer_is_its_product_for_any_shape_and_layout(shapes, rows, inputs, outputs, has_bias, is_strided):
    torch.manual_seed(0)
    x = torch.randn(inputs, rows, shapes).permute(2, 1, 0) if is_strided else torch.randn(shapes, rows, inputs)
    weight, bias = torch.randn(outputs, 2 * inputs)[:, inputs:], torch.randn(outputs) * has_bias
    ours, taken = inferred(lambda: functional.linear(x, weight, bias=bias if has_bias else None))
    torch.testing.assert_close(ours, (x.double() @ weight.double().T + bias).float(), rtol=0, atol=2e-5)
    assert taken == (shapes * rows >= 128) and ours.is_contiguous()


def test_a_transformer_gives_the_features_that_it_gives_in_float64():
    torch.manual_seed(0)
    backbone, views = Backbone("test_vit", 64, pretrained=False).eval(), torch.rand(2, 6, 1, 64, 64)
    ours, taken = inferred(lambda: backbone(views))
    torch.testing.assert_close(ours, copy.deepcopy(backbone).double()(views.double()).float(), rtol=0, atol=2e-5)
    assert taken == 4 * len(backbone.net.blocks)
