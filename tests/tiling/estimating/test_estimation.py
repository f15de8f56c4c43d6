import json

import jax
import numpy as np
import pytest
from onnx import parser

import npu_emu as npu
from npu_emu import ops
from npu_emu.layout import TensorDesc
from npu_emu.tiling.timing.constants import SEPARATE_CORES, SHARED_CORE
from tests.support.architectures import network
from tests.support.compilations import count_compilations

HALF = npu.Numerics("Ascend910B2", "must_keep_origin_dtype")


def model_of(text, **options):
    return npu.load(
        parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), **options
    )


def residual(**options):
    text = """residual (float[1, 32, 56, 56] x) => (float[1, 32, 56, 56] y)
        <int64[4] shape = {32, 32, 3, 3}> {
        w = ConstantOfShape(shape)
        [conv] a = Conv<pads = [1, 1, 1, 1]>(x, w)
        [add] b = Add(a, x)
        [relu] c = Relu(b)
        [softmax] y = Softmax<axis = 1>(c)
    }"""
    return model_of(text, **options)


def test_an_elementwise_operator_by_hand():
    x, c = TensorDesc((2048, 2048), "float32"), SEPARATE_CORES
    staggering = 47 * (c.core_start + c.code_fetch * c.flat_start)
    vector = c.vector_slowdown * 2048**2 / 64 / 48
    memory = 2 * x.nbytes * (1 - c.in_l2) / (1_400_000 / 1800)
    cycles = c.flat_start + memory + c.vector_exposed * (staggering + vector)
    found = npu.estimate(ops.Add(), [x, x], numerics=HALF)
    assert found.microseconds == pytest.approx(cycles / 1800)
    assert (found.rows[0].bound_by, found.error) == ("MTE2", 0.18)
    assert found.range == pytest.approx((cycles / 1800 / 1.84, cycles / 1800 * 1.84))
    assert npu.estimate(ops.Add(), [x, x], numerics=HALF, warm=True).microseconds < memory / 1800


@pytest.mark.parametrize(
    ("op", "shapes", "dtype", "soc", "measured"),
    [
        (ops.Cast("int64"), [(1, 6)], "int32", "910B1", 1.26),
        (ops.RmsNorm(), [(1, 4096), (4096,)], "bfloat16", "910B1", 3.14),
        (ops.SwiGlu(), [(458880, 4096)], "bfloat16", "910B4-1", 4958),
    ],
    ids=["launch", "one row", "memory"],
)
def test_published_times_at_both_ends(op, shapes, dtype, soc, measured):
    inputs = [TensorDesc(shape, dtype) for shape in shapes]
    found = npu.estimate(op, inputs, numerics=npu.Numerics(soc, "origin"))
    assert found.microseconds == pytest.approx(measured, rel=0.3)


def test_a_kernel_in_a_model_takes_as_long_as_alone():
    text = "g (float16[8, 4096] x) => (float16[8, 4096] y) { y = Softmax(x) }"
    alone = npu.estimate(ops.SoftmaxV2(), [TensorDesc((8, 4096), "float16")], numerics=HALF)
    inside = npu.estimate(model_of(text, soc="Ascend910B2", fusion=True))
    assert inside.microseconds == pytest.approx(alone.microseconds)


def test_a_fused_convolution_by_hand():
    found, c = npu.estimate(residual(soc="Ascend310P3", fusion=True)), SHARED_CORE
    [conv] = [row for row in found.rows if row.name == "conv"]
    cube = c.cube_slowdown * (56 * 56 // 16) * 2 * (9 * 2) / 8
    moved = 2 * (2 * 32 * 56 * 56 + 32 * 32 * 9) / (8 * 114)
    assert conv.microseconds == pytest.approx((c.cube_start + cube + c.cube_exposed * moved) / 1060)
    assert conv.origins == ("conv", "add", "relu")
    assert conv.operations == 2 * 56 * 56 * 32 * 32 * 9 + 2 * 32 * 56 * 56


def test_rows_come_slowest_first_and_conversions_are_marked():
    found = npu.estimate(residual(soc="Ascend310P3", fusion=True))
    times = [row.microseconds for row in found.rows]
    assert times == sorted(times, reverse=True)
    assert found.microseconds == sum(times)
    assert sorted(row.mark for row in found.rows) == ["", "", *["conversion"] * 4]
    assert "Cross-validated on 111 published times of whole models" in str(found)


def test_the_report_is_short_and_folds_repeated_layers():
    model = npu.load(network("vit_b32", 64), soc="Ascend310P3", fusion=True)
    found = npu.estimate(model, TensorDesc((1, 3, 64, 64), "f"))
    lines = str(found).splitlines()
    assert len(lines) < 26 < 200 < len(found.rows)
    assert lines[0].startswith("Estimated time")
    assert lines.index("By kind") < lines.index("Slowest kernels")
    _, op_type, alike, time, *_ = lines[lines.index("Slowest kernels") + 3].split()
    own = [row for row in found.rows if row.op_type == op_type]
    assert int(alike) >= 12
    assert float(time) in [pytest.approx(int(alike) * row.microseconds, abs=0.1) for row in own]


def test_int8_and_operators_of_other_builds_are_unchecked():
    text = """g (int8[64, 64] a, int8[64, 64] b) => (int32[64, 64] y) { y = MatMulInteger(a, b) }"""
    image = TensorDesc((1, 16, 64, 64), "float16")
    for found in (
        npu.estimate(model_of(text, soc="Ascend310P3", fusion=True)),
        npu.estimate(ops.SpaceToDepth(2), [image], numerics=HALF),
    ):
        assert found.error is None
        assert "unchecked" in str(found)
        assert found.range[0] < found.microseconds / 2


@pytest.mark.parametrize("soc", ["Ascend310", "Ascend910A", "Ascend910B1", "Ascend310P1"])
def test_a_chip_with_no_measurements_says_so(soc, tmp_path):
    found = npu.estimate(residual(soc=soc))
    found.save(tmp_path / "estimate.json")
    assert found.error is json.loads((tmp_path / "estimate.json").read_text())["error"] is None
    assert f"no measurements of whole models on {soc}" in str(found)


def test_a_node_on_the_ai_cpu_is_marked():
    text = "g (float[9, 4, 4] x) => (float[9] y) { [det] d = Det(x) [relu] y = Relu(d) }"
    found = npu.estimate(model_of(text, soc="Ascend310P3"))
    assert [row.name for row in found.rows if row.mark == "AI CPU"] == ["det"]
    assert "far longer" in str(found)


def test_a_loop_counts_for_each_of_its_trips():
    def scan(trips):
        text = f"""g (float[64] h, float[{trips}, 64] x) => (float[64] y) {{
            [scan] y = Scan<num_scan_inputs = 1, body = b (float[64] s, float[64] r) => (t) {{
                t = Add(s, r) }}>(h, x) }}"""
        return npu.estimate(model_of(text)).rows[0]

    assert scan(100).mark == "control flow"
    assert scan(100).microseconds == pytest.approx(2 * scan(50).microseconds)


def test_a_cube_operator_of_ones_own_is_counted_from_its_formula():
    class Twice(ops.Op):
        unit = "cube"

        def compute(self, a, b):
            return a @ b @ b.T

    a, b = TensorDesc((256, 64), "float16"), TensorDesc((64, 128), "float16")
    assert npu.estimate(Twice(), [a, b]).rows[0].operations == 2 * 2 * 256 * 64 * 128


def test_it_takes_any_form_of_shape_and_compiles_nothing():
    model, shape = npu.load(network("vit_b32", 64)), (2, 3, 64, 64)
    forms = TensorDesc(shape, "f"), [jax.ShapeDtypeStruct(shape, "f")], {"x": np.zeros(shape, "f")}
    with count_compilations() as compiled:
        assert len({npu.estimate(model, inputs).microseconds for inputs in forms}) == 1
    assert not compiled
    with pytest.raises(npu.NpuEmuError, match="leaves the shape of 'x' open"):
        npu.estimate(model)


def test_a_loop_of_unknown_length_is_noted_inside_a_branch_too():
    model = model_of("""nest (bool c, int64 n, float[8] x) => (float[8] y) {
        y = If(c) <
            then_branch = a () => (float[8] p) {
                p = Loop(n, c, x) <body = step (int64 i, bool go, float[8] s)
                    => (bool on, float[8] t) { on = Identity(go) t = Exp(s) }>
            },
            else_branch = b () => (float[8] q) { q = Neg(x) }>
    }""")
    assert npu.estimate(model).notes == ("A loop whose trips depend on data is counted once.",)
