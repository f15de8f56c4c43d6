import numpy as np
import pytest

import npu_emu as npu
from npu_emu import ops, plots, tiling
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.registry import op_classes

SUBJECT = ops.MatMulV2(), [TensorDesc((512, 1024), "float16"), TensorDesc((1024, 512), "float16")]
LEVELS = {"L1": {"M": 128, "N": 256, "K": 256}, "L0": {"K": 64}}


def test_blocks_are_numbered_by_their_cores_and_coloured_by_their_waves():
    plan = tiling.make_plan(*SUBJECT, levels=LEVELS, cores=3, swizzle=(2, 0))
    [axes] = plots.plot_cores(plan).axes
    places = np.array([[0, 2], [1, 3], [6, 4], [7, 5]])
    assert [int(text.get_text()) for text in axes.texts] == (places % 3).ravel().tolist()
    assert axes.images[0].get_array().tolist() == (places // 3).tolist()


def test_a_timeline_ends_at_the_estimated_time():
    plan = tiling.make_plan(*SUBJECT, levels=LEVELS, cores=3)
    ends = [bar.get_x() + bar.get_width() for bar in plots.plot_timeline(plan).axes[0].patches]
    assert max(ends) == pytest.approx(plan.node().figures.microseconds)
    with pytest.raises(npu.NpuEmuError, match="no tiles"):
        plots.plot_timeline(tiling.make_plan(*SUBJECT, tiles=1))


@pytest.mark.parametrize("double_buffer", [True, False])
@pytest.mark.parametrize(
    ("subject", "levels"),
    [
        (SUBJECT, LEVELS),
        (SUBJECT, {"L1": {"M": 64, "N": 64, "K": 256}, "L0": {"K": 64}}),
        ((ops.Add(), SUBJECT[1][:1] * 2), {"UB": {0: 12}}),
        ((op_classes()["Mish"](), SUBJECT[1][:1]), {"UB": {0: 6}}),
    ],
    ids=["large blocks", "small blocks", "bound by loads", "bound by the vector unit"],
)
def test_a_unit_waits_for_its_data_and_does_one_thing_at_a_time(subject, levels, double_buffer):
    budget = tiling.Budget(double_buffer=double_buffer)
    time = tiling.make_plan(*subject, levels=levels, cores=8, budget=budget).node().time
    free, before = {}, None
    for unit, _, start, duration in time.timeline:
        assert start >= free.get(unit, 0) - 1e-9
        free[unit] = start + duration
        if unit == "cube":  # It works on one slot of L0 while MTE1 fills the other.
            assert start > before[0]
            assert free[unit] > before[1]
        elif unit != "MTE2":
            assert start >= before[1] - 1e-9
        before = start, free[unit]
    assert unit != "MTE2"
    assert max(free.values()) <= time.microseconds + 1e-9


def test_a_timeline_says_where_it_is_cut_off():
    def title(*subject, **how):
        return plots.plot_timeline(tiling.make_plan(*subject, **how)).axes[0].get_title()

    rows = {"levels": {"UB": {0: 4}}, "cores": 2}
    assert "tile 16 of the busiest core's 64" in title(ops.Relu(), SUBJECT[1][:1], **rows)
    assert "partial sums" in title(*SUBJECT, levels=LEVELS, split_k=2)
    assert "cut off" not in title(*SUBJECT, levels=LEVELS)


def test_a_roofline_puts_a_product_at_its_intensity_under_the_roof():
    [axes] = plots.plot_roofline(npu.estimate(*SUBJECT)).axes
    [(intensity, speed)] = axes.collections[0].get_offsets()
    assert intensity == pytest.approx(2 * 512 * 512 * 1024 / (2 * 5 * 512 * 512))
    assert speed < max(axes.lines[0].get_ydata()) == pytest.approx(24 * 8192 * 1850e-6)


def test_a_sweep_has_a_line_for_each_choice_of_the_other_sizes():
    levels = LEVELS | {"L1": {"M": [64, 128, 256], "N": [128, 256], "K": 256}}
    lines = plots.plot_sweep(tiling.sweep(*SUBJECT, levels=levels)).axes[0].lines
    assert [line.get_label() for line in lines[::2]] == ["L1.N=128", "L1.N=256"]
    assert [list(line.get_xdata()) for line in lines[1::2]] == [[], [256]]
