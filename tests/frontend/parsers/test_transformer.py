import numpy as np
import pytest
from onnx import helper, numpy_helper

import npu_emu as npu
from npu_emu import ops
from tests.support.nodes import Stored, lowered, one_node, run
from tests.support.oracle import assert_close, make_model, normal
from tests.support.transformer import bytes_of, inverse_rms, scales_of, ten_bits, wide

X, GAMMA, HEADS = normal(3, 6), normal(6), normal(1, 2, 3, 6)
WEIGHT, SCALE, EMPTY = bytes_of(6, 5), scales_of(5), Stored(np.zeros(0, np.float32))
WEIGHT_QUANT = [X, WEIGHT, SCALE, EMPTY, EMPTY, EMPTY, EMPTY]


def errors_of(model):
    return [f.cure for f in npu.check_conversion(model).findings if f.severity == "error"]


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "op"),
    [
        ("NPURmsNorm", [X, GAMMA], {"epsilon": 1e-6, "domain": "npu"}, ops.RmsNorm()),
        ("NPUAddRmsNorm", [X, X, GAMMA], {}, ops.AddRmsNorm()),
        ("NPUFastGelu", [X], {"domain": "npu"}, ops.FastGelu()),
        ("NPUGeglu", [X], {"dim": 1}, ops.GeGluV2()),
        ("NPURotaryMul", [HEADS] * 3, {"rotary_mode": "half"}, ops.RotaryMul()),
        (
            "NPUScaledMaskedSoftmax",
            [HEADS, HEADS > 0],
            {"scale": 0.5},
            ops.ScaledMaskedSoftmax(0.5),
        ),
        ("NPUMoeGatingTopKSoftmax", [X, EMPTY], {"k": 2}, ops.MoeGatingTopKSoftmax(2)),
        ("NPUDynamicQuant", [X, EMPTY, EMPTY], {"domain": "npu"}, ops.DynamicQuant()),
        (
            "QuantBatchMatMul",
            [WEIGHT, WEIGHT, SCALE],
            {"transpose_x1": 1},
            ops.QuantBatchMatmulV3(1, True),
        ),
        ("NPUWeightQuantBatchMatmulV2", WEIGHT_QUANT, {}, ops.WeightQuantBatchMatmulV2()),
        (
            "WeightQuantBatchMatmulV2",
            WEIGHT_QUANT,
            {"domain": "npu"},
            ops.WeightQuantBatchMatmulV2(),
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_node_becomes_its_operator_and_converts(op_type, operands, attributes, op):
    model, inputs = one_node(op_type, 16, *operands, **attributes)
    assert lowered(model, inputs).op == op
    findings = npu.check_conversion(model).findings
    assert [f for f in findings if f.node == "node" and f.severity != "note"] == []


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "op"),
    [
        ("NPUAddRmsNorm", [X, X, GAMMA], {"epsilon": 1e-5}, ops.AddRmsNorm(1e-6)),
        ("NPUGeglu", [X], {"activate_left": 1}, ops.GeGluV2()),
        ("NPUGeglu", [X], {"approximate": 0}, ops.GeGluV2()),
        ("NPUGeglu", [X], {"dim": 0}, ops.GeGluV2()),
        ("NPUDynamicQuant", [X], {"dst_type": 29}, ops.DynamicQuant(2)),
    ],
)
def test_an_attribute_that_atc_ignores_is_ignored_with_a_warning(op_type, operands, attributes, op):
    model, inputs = one_node(op_type, 16, *operands, **attributes)
    with pytest.warns(npu.NpuEmuWarning, match=f"has {next(iter(attributes))}=.* but ATC takes"):
        assert lowered(model, inputs).op == op
    assert "dropped_attribute" in [f.cause for f in npu.check_conversion(model).findings]
    with pytest.raises(npu.NpuEmuError, match="strict"):
        lowered(model, inputs, strict=True)


@pytest.mark.parametrize(
    ("op_type", "operands", "device_op", "name"),
    [
        ("NPURmsNorm", [X, X, GAMMA], "AddRmsNorm", "NPUAddRmsNorm"),
        ("NPUGeGlu", [X], "GeGluV2", "NPUGeglu"),
        ("NPUWeightQuantBatchMatmulV2", WEIGHT_QUANT, *["WeightQuantBatchMatmulV2"] * 2),
    ],
)
def test_what_torch_npu_misnames_runs_but_does_not_convert(op_type, operands, device_op, name):
    model, inputs = one_node(op_type, 16, *operands, domain="npu")
    with pytest.warns(npu.NpuEmuWarning, match="ATC"):
        assert lowered(model, inputs).op_type == device_op
    [cure] = errors_of(model)
    assert cure.startswith(f"rename it to {name}")


def test_a_quantised_layer_runs_in_fp16_with_absent_inputs_and_a_packed_scale():
    nodes = [
        helper.make_node("Constant", [], ["none"], value=numpy_helper.from_array(EMPTY.array)),
        helper.make_node("NPURmsNorm", ["x", "gamma"], ["normal", "rstd"], domain="npu"),
        helper.make_node("NPUDynamicQuant", ["normal", "none"], ["q", "by_token"], domain="npu"),
        helper.make_node("QuantBatchMatMul", ["q", "w", "s", "none", "none", "by_token"], ["y"]),
        helper.make_node("QuantBatchMatMul", ["w", "w", "packed"], ["z"], transpose_x1=1),
    ]
    packed = npu.instructions.pack_scale(SCALE / 8)
    weights = {"gamma": GAMMA, "w": WEIGHT, "s": SCALE, "packed": packed}
    model = make_model(nodes, {"x": X}, ["rstd", "y", "z"], weights, opset=16)
    rstd, y, z = run(model, {"x": X}, precision="force_fp16")
    assert_close(rstd, inverse_rms(X.astype(np.float16).astype(np.float32)))
    expected = X * inverse_rms(X) * GAMMA @ WEIGHT * SCALE
    np.testing.assert_allclose(y, expected, atol=0.01 * np.abs(expected).max())
    np.testing.assert_array_equal(z, np.float16(wide(WEIGHT).T @ WEIGHT * ten_bits(SCALE / 8)))
    assert errors_of(model) == []
