import numpy as np
import pytest

import npu_emu as npu
from npu_emu import ops
from npu_emu.checks.tiling import check_tiling
from npu_emu.layout import TensorDesc
from npu_emu.plots.tile_maps import TensorMap
from npu_emu.plots.tiling import plot_buffers, plot_mismatches, plot_tiling
from npu_emu.tiling import Flat, make_plan
from tests.tiling.networks import INPUTS, small_network

OPERANDS = [TensorDesc((1, 24, 10, 9), "float16"), TensorDesc((16, 24, 3, 3), "float16")]


def test_the_map_of_an_input_has_its_halos_tails_cores_and_padding():
    node = make_plan(ops.Conv2D(pads=(1, 1, 1, 1)), OPERANDS, sizes={"H": 4}).node()
    tensor = TensorMap(node, False, 0)
    rows = {key: marks[18::36, 0].tolist() for key, marks in tensor.origin_pixels().items()}
    assert rows["readers"] == [1, 1, 1, 2, 2, 1, 1, 2, 2, 1]
    assert rows["core"] == [0, 0, 0, 0, 0, 1, 1, 1, 1, 2]
    assert rows["tail"] == [False] * 9 + [True]
    assert tensor.device_pixels(tensor.device_view)["padding"].mean() == pytest.approx(
        8 / 32, abs=0.02
    )


def test_every_node_of_a_model_can_be_drawn():
    plan = make_plan(npu.load(small_network()), INPUTS, tiles=4)
    for name in ("conv1", "flatten", "dense"):
        assert len(plot_tiling(plan, name).axes) == 4
    assert plot_tiling(plan, "conv1", input=1)._repr_png_().startswith(b"\x89PNG")
    assert "L0C" in [line.get_label() for line in plot_buffers(plan).axes[0].lines]
    with pytest.raises(npu.NpuEmuError, match="name one"):
        plot_tiling(plan)


def test_buffer_bars_are_shares_of_the_buffer():
    plan = make_plan(ops.Relu(), [TensorDesc((1 << 20,), "float16")], flat=Flat(8, 12288))
    assert [bar.get_width() for bar in plot_buffers(plan).axes[0].patches] == [25, 25]


def test_one_wrong_element_of_a_large_tensor_stays_visible():
    x = np.ones((600, 900), np.float16)
    actual = x.copy()
    actual[301, 7] = 2
    figure = plot_mismatches(check_tiling(ops.Relu(), [x], tiles=4, actual=actual))
    assert np.argwhere(figure.axes[0].images[0].get_array()[..., 3]).tolist() == [[50, 1]]
