import numpy as np
import pytest

import npu_emu as npu
from npu_emu.checks.accuracy.experiment import Experiment
from tests.support import faults
from tests.support.faults import step
from tests.support.oracle import make_model, normal


def blocks(count):
    """Each block normalises a stream whose squares overflow, and has a harmless overflow too."""
    nodes, stream = [], "x"
    for at in range(count):
        nodes += [
            step("Mul", f"{stream} {stream}", f"square{at}"),
            step("ReduceMean", f"@square{at}", f"mean{at}", axes=[1]),
            step("Sqrt", f"@mean{at}", f"root{at}"),
            step("Div", f"{stream} @root{at}", f"norm{at}"),
            step("Max", f"@norm{at} lowest", f"clamp{at}"),
            step("Mul", f"@clamp{at} gain", f"gain{at}"),
            step("Add", f"{stream} @gain{at}", f"sum{at}"),
        ]
        stream = f"@sum{at}"
    x, weights = {"x": 1000 * normal(2, 16)}, {"lowest": np.float32(-1e30), "gain": np.float32(300)}
    needed = [f"{role}{at}" for at in range(count) for role in ("square", "mean", "root")]
    return make_model(nodes, x, weights=weights), x, needed


@pytest.fixture
def trials(monkeypatch):
    """The number of kept nodes in each trial so far."""
    seen, shortfall = [], Experiment.shortfall

    def counted(self, variant, reference):
        seen.append(len(variant.options.target.keep_dtype))
        return shortfall(self, variant, reference)

    monkeypatch.setattr(Experiment, "shortfall", counted)
    return seen


@pytest.mark.slow
def test_repeated_blocks_are_tried_together(trials):
    network, inputs, needed = blocks(20)
    kept = npu.suggest_keep_dtype(npu.load(network), inputs)
    assert (kept.complete, kept.passes) == (True, True)
    assert set(kept) <= set(needed)
    assert trials[0] == 80
    assert min(trials[:8]) <= 60
    assert npu.compare(npu.load(network, keep_dtype=kept), inputs).ok


def test_the_list_serves_every_sample_of_a_generator_though_they_break_different_nodes():
    x = {"a": normal(8), "b": normal(8)}
    nodes = [
        step(op, source, f"{op}_{name}")
        for name in "ab"
        for op, source in (("Exp", name), ("Log", f"@Exp_{name}"))
    ]
    network = make_model(nodes, x, ["Log_a_out", "Log_b_out"])
    samples = [x, x | {"a": x["a"] + 20}, x | {"b": x["b"] - 20}]
    kept = npu.suggest_keep_dtype(npu.load(network), iter(samples))
    assert kept == ["Exp_a", "Log_a", "Exp_b", "Log_b"]


def test_an_interrupt_gives_the_best_list_so_far(monkeypatch):
    network, inputs, _ = blocks(3)
    calls, shortfall = [], Experiment.shortfall

    def interrupted(*arguments):
        if calls:
            raise KeyboardInterrupt
        calls.append(1)
        return shortfall(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Experiment, "shortfall", interrupted)
        with pytest.warns(npu.NpuEmuWarning, match="best list so far, of 12 nodes, passes"):
            kept = npu.suggest_keep_dtype(npu.load(network), inputs)
    assert (kept.complete, kept.passes) == (False, True)
    assert npu.compare(npu.load(network, keep_dtype=kept), inputs).ok


def test_a_list_that_time_cut_short_is_marked_as_unproven():
    network, inputs, _ = faults.exp_before_division()
    with pytest.warns(npu.NpuEmuWarning, match="is not proven"):
        kept = npu.suggest_keep_dtype(npu.load(network), inputs, seconds=0)
    assert (kept.complete, kept.passes) == (False, False)
    with pytest.raises(npu.NpuEmuError, match="seconds takes a number"):
        npu.suggest_keep_dtype(npu.load(network), inputs, seconds="60")


@pytest.mark.parametrize(
    ("dtype", "soc", "reason"),
    [
        (np.float32, "Ascend310P3", "no float32 kernel for"),
        (np.float16, "Ascend910B1", "the file's own dtype is too narrow for"),
    ],
)
def test_where_no_list_can_help_it_says_so_at_once(dtype, soc, reason, trials):
    x = {"x": np.full((2, 16), 100, dtype)}
    nodes = [
        step("Relu", "x", "relu"),
        step("MatMul", "@relu w", "product"),
        step("Sqrt", "@product", "root"),
    ]
    model = npu.load(
        make_model(nodes, x, weights={"w": np.full((16, 2), 100, dtype)}), soc, fusion=False
    )
    with pytest.raises(npu.NpuEmuError, match=rf"{reason} node 'product' \(MatMul\).* 1.6e\+05"):
        npu.suggest_keep_dtype(model, x)
    assert len(trials) <= 2
