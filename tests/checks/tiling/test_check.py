"""Each planted fault has a sound twin, so that a check that always fails would not pass."""

import json
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from onnx.helper import make_node

import npu_emu as npu
from npu_emu import ops
from npu_emu.checks.tiling import check_tiling
from npu_emu.layout import Tensor, pack, unpack
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.tiling import Flat, Plan, make_plan
from tests.support.oracle import assert_close, make_model, normal, run_onnxruntime
from tests.tiling.networks import INPUTS, small_network

CONV = ops.Conv2D(pads=(1, 1, 1, 1))
OPERANDS = [normal(*s, dtype=np.float16) for s in [(1, 40, 11, 6), (20, 40, 3, 3), (20,)]]


def only_mismatch(report):
    assert not report.ok
    [mismatch] = report.mismatches
    return mismatch


def test_a_halo_one_short():
    def ranges(short):
        return lambda tile: {0: {2: (max(tile.spans["H"][0] - 1 + short, 0), 10)}}

    assert check_tiling(CONV, OPERANDS, sizes={"H": 4}, input_ranges=ranges(0)).ok
    report = check_tiling(CONV, OPERANDS, sizes={"H": 4}, input_ranges=ranges(1))
    mismatch = only_mismatch(report)
    assert (mismatch.place, mismatch.tiles, mismatch.count) == ("seam", (1, 2), 2 * 20 * 6)
    assert (mismatch.origin_index, mismatch.device_index) == ((0, 0, 4, 0), (0, 0, 4, 0, 0))
    assert all(word in str(report) for word in ("'Conv2D'", "tile 1 (H 4..7)", "at a seam"))
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["ok"] is False


def test_a_dropped_tail():
    x, flat = normal(350, dtype=np.float16), Flat(cores=2, tile_length=64)

    def relu(tile, x):
        return np.maximum(x.data, 0)

    def whole_tiles_only(tile, x):
        return relu(tile, x) if x.data.size == 64 else None

    assert check_tiling(ops.Relu(), [x], flat=flat, kernel=relu).ok
    mismatch = only_mismatch(check_tiling(ops.Relu(), [x], flat=flat, kernel=whole_tiles_only))
    assert (mismatch.place, mismatch.tiles, mismatch.cores) == ("tail", (2, 5), (0, 1))
    assert (mismatch.origin_index, mismatch.count) == ((128,), 48 + 46)


def test_a_dropped_tail_of_a_sum():
    def without_tail(tile, x):
        return x.data.sum(1) if x.data.shape[1] == 16 else None

    report = check_tiling(ops.ReduceSum([1]), [normal(3, 40)], sizes={"K": 16}, kernel=without_tail)
    assert (only_mismatch(report).place, only_mismatch(report).tiles) == ("tail", (2,))


def test_a_mean_of_means():
    op, x = ops.ReduceMean([1]), normal(4, 40, dtype=np.float16)

    def mean_of_means(partials):
        return np.mean(partials, axis=0)

    assert check_tiling(op, [x], sizes={"K": 20}, combine=mean_of_means).ok
    assert check_tiling(op, [x], sizes={"K": 16}, kernel=lambda _, x: x.data.mean(1, "f4")).ok
    assert only_mismatch(check_tiling(op, [x], sizes={"K": 16}, combine=mean_of_means)).count == 4


def test_a_bias_added_in_every_partial_sum():
    a, b, bias = normal(20, 48), normal(48, 16), normal(16)

    def kernel(always):
        def product(tile, x1, x2, own_bias):
            y = np.asarray(unpack(x1)) @ np.asarray(unpack(x2))
            return pack(y + bias * (always or own_bias is not None), "FRACTAL_NZ")

        return product

    arguments = ops.MatMulV2(), [a, b, bias], {"K": 3}
    assert check_tiling(*arguments, kernel=kernel(False)).ok
    assert only_mismatch(check_tiling(*arguments, kernel=kernel(True))).tiles == (1, 2)


def test_padding_read_as_data():
    op, x = ops.ReduceSum([1]), pack(normal(2, 20, 4, 3), "NC1HWC0")

    def all_lanes(tile, x):
        return x.data.sum((1, 4))

    assert check_tiling(op, [x], {0: 2}, kernel=all_lanes).ok
    assert check_tiling(op, [x], {0: 2}, kernel=lambda _, x: unpack(x).sum(1), junk=True).ok
    for junk in (True, 1.0):
        report = check_tiling(op, [x], {0: 2}, kernel=all_lanes, junk=junk)
        assert only_mismatch(report).place == "padding"


def test_padding_that_is_left_dirty():
    x = pack(normal(1, 20, 4, 3), "NC1HWC0")
    report = check_tiling(ops.Exp(), [x], {"H": 2}, kernel=lambda _, x: np.exp(x.data))
    mismatch = only_mismatch(report)
    assert (mismatch.place, mismatch.origin_index) == ("padding", None)
    assert mismatch.device_index == (0, 1, 0, 0, 4)


def rounded_up_to_32_bytes(tile, x):
    return np.pad(
        np.maximum(x.data, 0), [*[(0, 0)] * (x.data.ndim - 1), (0, -x.data.shape[-1] % 16)]
    )


def test_a_tail_write_rounded_up_to_32_bytes():
    def check(shape, **how):
        x = normal(*shape, dtype=np.float16)
        return check_tiling(ops.Relu(), [x], kernel=rounded_up_to_32_bytes, **how)

    assert check((3, 48), sizes={1: 32}).ok
    into_next_row = only_mismatch(check((3, 50), sizes={1: 32}))
    assert (into_next_row.place, into_next_row.origin_index) == ("tail", (1, 0))
    assert "28 land on other elements and 14 past the end" in str(into_next_row)
    past_the_end = only_mismatch(check((350,), flat=Flat(2, 64)))
    assert (past_the_end.tiles, past_the_end.device_index, past_the_end.count) == ((5,), (350,), 2)


def test_the_file_of_a_real_kernel_names_the_wrong_tiles_and_cores(tmp_path):
    plan = make_plan(CONV, OPERANDS, sizes={"H": 3, "C": 16}, cores=4)
    plan.save(tmp_path / "plan.json")
    y = np.array(pack(CONV(*OPERANDS).data, "NC1HWC0").data)

    def check(name):
        return check_tiling(CONV, OPERANDS, plan=tmp_path / "plan.json", actual=tmp_path / name)

    y.tofile(tmp_path / "good.bin")
    np.save(tmp_path / "origin.npy", CONV(*OPERANDS).data)
    assert check("good.bin").ok
    assert check("origin.npy").ok
    y[0, 1, 7, 2, 3] += 0.25
    y.tofile(tmp_path / "bad.bin")
    mismatch = only_mismatch(check("bad.bin"))
    assert (mismatch.tiles, mismatch.cores, mismatch.origin_index) == ((5,), (2,), (0, 19, 7, 2))
    y[:, :1].tofile(tmp_path / "short.bin")
    with pytest.raises(npu.NpuEmuError, match="takes 4224"):
        check("short.bin")


@pytest.mark.parametrize("op", [ops.Transpose((0, 1, 3, 2)), ops.MaxPoolV3((1, 1, 2, 2), (1,) * 4)])
def test_movement_and_max_must_be_exact(op):
    x = normal(1, 16, 4, 4)
    one_step_off = np.nextafter(op(x).data, np.float32(9))
    assert check_tiling(op, [x], 2).nodes[0].rule == "exact"
    assert not check_tiling(op, [x], 2, actual=one_step_off).ok
    assert check_tiling(op, [x], 2, actual=one_step_off, rtol=1e-6).ok


def test_the_bound_of_a_sum_is_the_stated_one():
    x = np.tile(np.float32([1, -1]), 5000)[None]
    [node] = check_tiling(ops.ReduceSum([1]), [x], {"K": 3}, actual=np.float32([0.5])).nodes
    assert (node.rule, node.ok) == ("sum", True)
    assert node.allowed == pytest.approx(16 * 100 * 2**-24 * 10_000, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("how", [{"tiles": 3}, {"devices": 4}], ids=str)
def test_a_model_is_checked_node_by_node_and_end_to_end(how):
    report = check_tiling(npu.load(small_network()), INPUTS, **how)
    assert report.ok
    assert [output.name for output in report.end_to_end] == ["y"]
    assert_close(report.outputs["y"], run_onnxruntime(small_network(), INPUTS)["y"], 3e-3)


@dataclass(frozen=True)
class _Centred(ops.Op):
    """Wrongly claims that the axis of its mean can be cut."""

    def compute(self, x):
        return x - jnp.mean(x, 0, keepdims=True)

    def cuts(self, x):
        return free_cuts([0])


@pytest.mark.parametrize("how", [{"tiles": 2}, {"devices": 2}], ids=str)
def test_a_wrong_cut_of_a_users_operator_fails(how):
    assert only_mismatch(check_tiling(_Centred(), [normal(8, 3)], **how)).count == 24


def test_rounding_that_a_model_amplifies_is_no_fault():
    """In float32, 2^24 + 1 + 1 depends on the order; the test for equality then flips."""
    x = {"x": np.float32([[2**24, 1, 1, 0]])}
    nodes = [
        make_node("ReduceSum", ["x"], ["total"], "sum"),
        make_node("Equal", ["total", "limit"], ["y"], "test"),
    ]
    network = make_model(nodes, x, weights={"limit": np.float32(2**24)})
    model = npu.load(network, precision="reference")
    plans = [[(0, 0), (1, 3)], [(0, 1), (2, 3)]]
    reports = [check_tiling(model, x, nodes=["sum"], ranges={"K1": ranges}) for ranges in plans]
    assert all(report.ok for report in reports)
    assert reports[0].outputs["y"] != reports[1].outputs["y"]
    assert any("amplifies" in report.end_to_end[0].note for report in reports)


def test_rounding_that_only_the_fused_program_amplifies_is_no_fault_but_a_wrong_run_is(monkeypatch):
    """Each column of a softmax adds up to 1 or to just below it, which Floor tells apart."""
    x = {"x": normal(24, 16)}
    nodes = [
        make_node("Softmax", ["x"], ["p"], axis=0),
        make_node("ReduceSum", ["p", "rows"], ["total"]),
        make_node("Floor", ["total"], ["y"]),
    ]
    network = make_model(nodes, x, ["y", "total"], {"rows": np.int64([0])})
    model = npu.load(network, precision="reference")
    whole = model(x)
    monkeypatch.setattr(Plan, "run", lambda *_: whole | {"y": 1 - whole["y"]})
    assert check_tiling(model, x, tiles=3).ok
    for wrong in ({"y": whole["y"] + 3}, {"total": whole["total"] * np.float32(1.001)}):
        monkeypatch.setattr(Plan, "run", lambda *_, wrong=wrong: whole | wrong)
        assert not check_tiling(model, x, tiles=3).ok


def test_an_operator_with_no_cut_runs_whole_and_the_report_says_so():
    class _Doubled(ops.Op):
        def compute(self, x):
            return 2 * x

    report = check_tiling(_Doubled(), [normal(4)], tiles=3)
    assert isinstance(report.outputs[0], Tensor)
    assert "states no cut" in str(report)
    assert "Nothing was cut" in str(report)
