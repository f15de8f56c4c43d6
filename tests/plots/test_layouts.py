import numpy as np
import pytest

import npu_emu as npu
from npu_emu.layout import TensorDesc
from npu_emu.plots import plot_layout


def test_lanes_show_their_channel_and_padding_is_masked():
    figure = plot_layout(TensorDesc((1, 20, 1, 2), "float16", "NCHW", "NC1HWC0"))
    shown = figure.axes[1].images[0].get_array().filled(-1)
    first, second = [*range(16)], [16, 17, 18, 19] + [-1] * 12
    assert shown.tolist() == [first, first, second, second]
    assert figure.legends[0].texts[0].get_text() == "padding: 38%"


def test_a_large_tensor_is_thinned_but_keeps_its_scale():
    axes = plot_layout(TensorDesc((2, 64, 100, 100), "float16", "NCHW", "NC1HWC0")).axes[1]
    assert len(axes.images[0].get_array()) <= 1200
    np.testing.assert_allclose(axes.get_ylim(), (79_999.5, -0.5))
    assert not axes.texts


@pytest.mark.parametrize("given", [np.ones(3), TensorDesc((0, 3), "float16")])
def test_refusals(given):
    with pytest.raises(npu.NpuEmuError):
        plot_layout(given)
