import numpy as np
import pytest

from examples.kernels.elementwise import add
from npu_emu import NpuEmuError, aicore, plots


def drawn(tiles):
    x = np.ones(128 * tiles, "float16")
    return plots.plot_kernel(aicore.run(add, x, x, x, x.size, 128)).axes[0]


def test_each_instruction_has_a_bar_on_its_pipe():
    axes = drawn(3)
    labels = [label.get_text() for label in axes.get_yticklabels()]
    counts = [len(bars.get_paths()) for bars in axes.collections]
    assert dict(zip(labels, counts)) == {"MTE2": 6, "V": 3, "MTE3": 3}
    assert "cut off" not in axes.get_title()


def test_a_long_kernel_says_where_it_is_cut_off():
    assert "cut off after 600 of this block's 800" in drawn(200).get_title()


def test_a_kernel_that_does_nothing_has_no_picture():
    with pytest.raises(NpuEmuError, match="no instruction"):
        plots.plot_kernel(aicore.run(lambda: None))
