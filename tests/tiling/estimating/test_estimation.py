import json

import jax
import numpy as np
import pytest
from onnx import parser

import npu_emu as npu
from npu_emu import ops
from npu_emu.layout import TensorDesc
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
    x = TensorDesc((2048, 2048), "float32")
    vector, memory = 2048**2 / 64 / 48 / 1800, 2 * x.nbytes / 1_400_000
    found = npu.estimate(ops.Add(), [x, x], numerics=HALF)
    assert found.microseconds == pytest.approx(3 + memory + 0.7 * vector)
    assert (found.rows[0].bound_by, found.error) == ("MTE2", 0.10)
    assert npu.estimate(ops.Add(), [x, x], numerics=HALF, warm=True).microseconds < 3 + memory


def test_a_fused_convolution_by_hand():
    found = npu.estimate(residual(soc="Ascend310P3", fusion=True))
    [conv] = [row for row in found.rows if row.name == "conv"]
    cube = (56 * 56 // 16) * 2 * (9 * 2) / 8 / 0.8
    moved = 2 * 2 * 32 * 56 * 56 / (8 * 114)
    assert conv.microseconds == pytest.approx(6 + (cube + 0.2 * moved) / 1060)
    assert conv.origins == ("conv", "add", "relu")
    assert conv.operations == 2 * 56 * 56 * 32 * 32 * 9 + 2 * 32 * 56 * 56


def test_rows_come_slowest_first_and_conversions_are_marked():
    found = npu.estimate(residual(soc="Ascend310P3", fusion=True))
    times = [row.microseconds for row in found.rows]
    assert times == sorted(times, reverse=True)
    assert found.microseconds == sum(times)
    assert sorted(row.mark for row in found.rows) == ["", "", *["conversion"] * 4]
    assert "median error is 11%" in str(found)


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
