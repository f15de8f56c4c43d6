"""Schedules in levels: their loops, their cores, their buffers and their time."""

import numpy as np
import pytest

import npu_emu as npu
from npu_emu import ops, tiling
from npu_emu.layout import TensorDesc, unpack
from npu_emu.tiling.timing.constants import SEPARATE_CORES
from tests.support.oracle import assert_close, normal

USUAL = {"L1": {"M": 128, "N": 256, "K": 256}, "L0": {"K": 64}}
SMALL = {"L1": {"M": 32, "N": 48, "K": 64}, "L0": {"M": 16, "K": 32}}
A, B, BIAS = normal(70, 150), normal(150, 100), normal(100)


def matmul(m, n, k, dtype="float16", format="ND", **how):
    factors = [TensorDesc(shape, dtype, format=format) for shape in ((m, k), (n, k))]
    how = {"levels": USUAL, "budget": "Ascend910B3"} | how
    return tiling.make_plan(ops.MatMulV2(transpose_x2=True), factors, **how).node()


@pytest.mark.parametrize(
    "how",
    [
        {"levels": SMALL, "split_k": 2},
        {"levels": {"core": {"M": 48}, "L1": {"N": 64, "Ka": 32, "Kb": 64}, "L0": {"K": 16}}},
    ],
    ids=["split", "regions"],
)
def test_a_matmul_in_levels_gives_the_product(how):
    y = tiling.make_plan(ops.MatMulV2(), [A, B, BIAS], **how).run([A, B, BIAS])
    assert_close(unpack(y), (A.astype(float) @ B + BIAS).astype("f"))


def test_a_convolution_in_levels_equals_the_whole():
    x, w = normal(2, 40, 9, 6).astype("e"), normal(24, 40, 3, 3).astype("e")
    levels = {"L1": {"H": 5, "K": 32}, "L0": {"K": 16}}
    report = npu.check_tiling(ops.Conv2D(pads=(1, 1, 1, 1)), [x, w], levels=levels, split_k=2)
    assert report.ok
    assert report.plan.node().counts == {"N": 2, "H": 2, "K": 3}
    assert report.plan.node().figures.cores_used == 8


@pytest.mark.parametrize(
    ("swizzle", "order"),
    [
        ((2, 0), [[0, 2, 4], [1, 3, 5], [10, 8, 6], [11, 9, 7], [12, 13, 14]]),
        ((2, 1), [[0, 1, 14], [2, 3, 13], [4, 5, 12], [6, 7, 11], [8, 9, 10]]),
    ],
)
def test_blocks_go_to_the_cores_in_swizzle_order(swizzle, order):
    node = matmul(600, 700, 512, swizzle=swizzle, cores=4)
    cores = {(t.spans["M"][0] // 128, t.spans["N"][0] // 256): t.core for t in node.tiles()}
    assert cores == {at: place % 4 for at, place in np.ndenumerate(order)}


def test_the_buffers_by_hand():
    assert matmul(1024, 1024, 1024).figures.buffers == {
        "L1": {"x0": 2 * 128 * 256 * 2, "x1": 2 * 256 * 256 * 2},
        "L0A": {"x0": 2 * 128 * 64 * 2},
        "L0B": {"x1": 2 * 256 * 64 * 2},
        "L0C": {"y0": 128 * 256 * 4},
    }


@pytest.mark.parametrize(
    ("change", "buffer"),
    [
        ({"L1": {"M": 128, "N": 256, "K": 384}}, "L1"),
        ({"L1": {"M": 128, "N": 256, "Ka": 768, "Kb": 256}}, "L1"),
        ({"L0": {"K": 80}}, "L0B"),
        ({"L1": {"M": 256, "N": 256, "K": 64}, "L0": {"M": 128}}, "L0C"),
    ],
)
def test_a_tiling_that_does_not_fit_names_its_buffer(change, buffer):
    node = matmul(1024, 1024, 1024, levels=USUAL | change)
    assert not node.figures.fits
    assert f"bytes of {buffer}" in node.why_no_fit()


def test_a_tiling_that_must_fit_and_does_not_is_not_ok():
    a = normal(256, 256).astype("e")
    for how, ok in (({"budget": "Ascend910B1"}, False), ({}, False), ({"must_fit": False}, True)):
        report = npu.check_tiling(ops.MatMulV2(), [a, a], sizes={"M": 128}, **how)
        assert (report.ok, report.mismatches) == (ok, ())
        assert ok or "do not fit Ascend910B1" in str(report)
    assert not npu.check_tiling(ops.MatMulV2(), [a, a], levels={"L1": {"M": 128}}).ok


def test_the_time_of_one_block_by_hand():
    figures = matmul(128, 256, 512, format="FRACTAL_NZ").figures
    mte2 = 2 * 200 + (128 + 256) * 512 * 2 / SEPARATE_CORES.core_memory_rate
    mte1, cube = 8 * (56 + 128 * 64 * 2 / 256 + 256 * 64 * 2 / 128), 8 * (21 + 128 * 256 * 4 / 256)
    last_step = mte1 / 8 + cube / 2
    microseconds = (SEPARATE_CORES.cube_start + mte2 + last_step + 20 + 128 * 256 * 2 / 117) / 1800
    assert figures.microseconds == pytest.approx(microseconds)
    assert figures.units["MTE1"] == pytest.approx(mte1 / 1800 / microseconds)
    assert (figures.bound_by, figures.error, figures.core_balance) == ("MTE2", 0.12, 1 / 20)


def test_what_makes_a_tiling_faster():
    def time(*sizes, **how):
        return matmul(*sizes, **how).figures.microseconds

    single = tiling.Budget("Ascend910B3", double_buffer=False)
    assert time(2048, 2048, 2048) < time(2048, 2048, 2048, budget=single)
    assert time(128, 256, 16384, split_k=8) < time(128, 256, 16384) / 3
    assert time(2048, 2048, 2000, format="FRACTAL_NZ") < time(2048, 2048, 2000) / 1.1


def test_a_schedule_too_fine_to_run_still_has_its_figures():
    factors = [TensorDesc((16384, 16384), "float16")] * 2
    plan = tiling.make_plan(ops.MatMulV2(), factors, levels=USUAL)
    assert "2,097,152" in str(plan)
    with pytest.raises(npu.NpuEmuError, match="tiles are more than"):
        _ = plan.runner


def test_ascend_c_names_are_accepted_and_printed():
    names = {"baseM": 128, "baseN": 256, "baseK": 64, "stepKa": 8, "stepKb": 4, "depthA1": 16}
    names |= {"singleCoreM": 512, "singleCoreN": 512, "usedCoreNum": 16}
    node = matmul(2048, 2048, 2048, levels=names)
    assert node.levels["L1"] == {"M": 128, "N": 256, "Ka": 512, "Kb": 256}
    assert node.ascend_c.items() >= (names | {"depthB1": 8, "singleCoreK": 2048}).items()
    assert matmul(2048, 2048, 2048, levels=node.ascend_c).figures == node.figures
    assert not matmul(2048, 2048, 2048, levels=names | {"depthA1": 8}).budget.double_buffer


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"levels": {"L1": {"M": 16}, "L0A": {"K": 16}}}, "unknown level 'L0A'.*nearest is L0"),
        ({"levels": {"UB": {"M": 16}}}, "no level UB; it loads them into the level L1"),
        ({"levels": {"L1": {"MM": 16}}}, "axis MM, only on M, N, K; the nearest is M"),
        ({"levels": {"L1": {"M": 100}}}, "axis M in the level L1.*nearest legal size is 96"),
        ({"levels": USUAL | {"L0": {"K": 512}}}, "larger than the one in L1.*is 256"),
        ({"levels": {"L1": {"Ka": 96, "Kb": 64}}}, "multiple of the other"),
        ({"levels": {"baseM": 16, "baseN": 16, "bseK": 16}}, "nearest is baseK"),
        ({"levels": {"baseM": 16, "baseN": 16, "baseK": 16, "stepKa": 2, "depthA1": 5}}, "is 4"),
        ({"levels": USUAL | {"core": {"M": 128, "N": 256}}}, "32 regions, but there are 20"),
        ({"cores": 24}, "cores=24 is more than Ascend910B3 has.*nearest valid choice is 20"),
        ({"split_k": 48}, "nearest valid choice is 32"),
        ({"swizzle": (3, 2)}, "0 or 1, not 2"),
        ({"levels": None, "sizes": {"M": 16}, "swizzle": (3, 0)}, "need levels"),
    ],
)
def test_a_bad_schedule_names_its_fault_and_the_nearest_choice(how, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        matmul(1024, 1024, 1024, **how)


@pytest.mark.parametrize(
    ("op", "operands", "level", "sizes"),
    [
        (ops.RmsNorm(), [((64, 4096), "f2"), ((4096,), "f2")], "UB", {0: [1, 2, 8]}),
        (ops.SoftmaxV2(), [((64, 1000), "f2")], "UB", {0: [1, 3]}),
        (ops.Relu(), [((64, 1000), "f2")], "UB", {0: [8], 1: [496, 500]}),
        (
            ops.QuantBatchMatmulV3(dtype=1),
            [((64, 64), "i1"), ((64, 64), "i1"), ((64,), "f4")],
            "L1",
            {"M": [8, 16]},
        ),
    ],
    ids=lambda value: getattr(value, "op_type", ""),
)
def test_what_a_sweep_offers_is_what_levels_takes(op, operands, level, sizes):
    inputs = [TensorDesc(*operand) for operand in operands]
    records = tiling.sweep(op, inputs, sizes)
    assert any(record["fits"] for record in records)
    for record in records:
        try:
            levels = {level: {axis: record[str(axis)] for axis in sizes}}
            is_ok = tiling.make_plan(op, inputs, levels=levels).ok
        except npu.NpuEmuError:
            is_ok = False
        assert is_ok == record["fits"], record


def test_a_vector_tile_that_splits_a_block_is_noted():
    x = TensorDesc((64, 1000), "float16")
    [note] = tiling.make_plan(ops.Relu(), [x], levels={"UB": {1: 500}}).node().misalignments
    assert "one of 496 is" in note


def test_a_batch_axis_of_the_second_factor_alone_is_taken_one_matrix_at_a_time():
    a, b = normal(2, 1, 16, 32), normal(3, 32, 16)
    plan = tiling.make_plan(ops.BatchMatMulV2(), [a, b], levels={"L1": {"K": 16}})
    assert plan.node().counts == {"0": 2, "1": 3, "K": 2}
    assert_close(unpack(plan.run([a, b])), a @ b, 1e-5)


def test_a_quantised_matmul_has_the_axes_of_any_other():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, shape, np.int8) for shape in [(40, 64), (64, 48)])
    op, inputs = ops.QuantBatchMatmulV3(dtype=3), [a, b, np.float32([1])]
    plan = tiling.make_plan(op, inputs, levels={"L1": {"M": 32, "N": 32}})
    assert plan.node().counts == {"M": 2, "N": 2}
    np.testing.assert_array_equal(unpack(plan.run(inputs)), a.astype(int) @ b)


def test_heads_that_fill_no_whole_block_alone_are_taken_together():
    """A head of 24 halves has 48 bytes, so two make three blocks."""
    op = ops.PromptFlashAttention(num_heads=4, input_layout="BSH")
    plan = tiling.make_plan(op, [TensorDesc((1, 32, 96), "float16")] * 3, levels={"L1": {"S": 16}})
    assert plan.node().levels == {"L1": {"N": 48, "S": 16}}
