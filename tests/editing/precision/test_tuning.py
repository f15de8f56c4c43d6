"""What `adapt` cures once it has seen the outputs fail."""

import numpy as np
import onnx
import pytest
from onnx import helper

import npu_emu as npu
from tests.support.faults import step
from tests.support.oracle import assert_close, make_model, normal, run_onnxruntime

SIGNS = np.sign(normal(64, seed=3))


def attention(turn=(0, 2, 3, 1), tail=(), outputs=None, free=False):
    """Two heads of 32, whose scores a key bias lifts into the thousands."""
    nodes = [
        step("Add", "x bq", "q"),
        step("MatMul", "x wk", "k"),
        step("Add", "@k bk", "key_bias"),
        step("Reshape", "@q heads", "q_heads"),
        step("Reshape", "@key_bias heads", "k_heads"),
        step("Transpose", "@q_heads", "q_turn", perm=[0, 2, 1, 3]),
        step("Transpose", "@k_heads", "k_turn", perm=list(turn)),
        step("MatMul", "@q_turn @k_turn", "scores"),
        step("Mul", "@scores scale", "scaled"),
        *tail,
        step("Softmax", f"@{tail[-1].name if tail else 'scaled'}", "softmax"),
    ]
    weights = {"wk": 0.02 * normal(64, 64), "bq": 4 * SIGNS, "bk": 40 * SIGNS}
    weights |= {"heads": np.array([1, -1, 2, 32]), "scale": np.float32(0.5)}
    model = make_model(nodes, {"x": normal(1, 32, 64)}, outputs, weights)
    if free:
        model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "length"
    return model


def edited(report):
    return [change.node for change in report.changes if change.kind in ("replace", "rescale")]


@pytest.mark.parametrize("free", [False, True])
def test_a_key_bias_is_removed(free, tmp_path):
    model = attention(free=free)
    report = npu.adapt(model, normal(1, 32, 64), tmp_path / "new.onnx", "Ascend310P3")
    assert (report.ok, edited(report), report.keep_dtype) == (True, ["key_bias"], [])
    other = {"x": normal(1, 9 if free else 32, 64, seed=5)}
    assert_close(*(run_onnxruntime(m, other)["softmax_out"] for m in (report.output, model)), 2e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"turn": (0, 2, 1, 3)},
        {"tail": [step("Abs", "@scaled", "size")]},
        {"outputs": ["softmax_out", "key_bias_out"]},
    ],
    ids=["it varies along the keys", "the scores are read", "the keys are an output"],
)
def test_a_bias_that_matters_stays(options, tmp_path):
    report = npu.adapt(
        attention(**options), normal(1, 32, 64), tmp_path / "new.onnx", "Ascend310P3"
    )
    assert report.proof.ok
    assert "key_bias" not in edited(report)


def test_an_outer_product_becomes_a_mul_that_can_be_kept(tmp_path):
    """The angles of a rotary embedding."""
    nodes = [step("MatMul", "rates x", "angles"), step("Cos", "@angles", "cos")]
    x = np.arange(1000, 1064, dtype="f")[None, None]
    model = make_model(
        nodes, {"x": x}, weights={"rates": np.geomspace(1, 0.01, 8, dtype="f")[:, None]}
    )
    report = npu.adapt(model, x, tmp_path / "new.onnx", "Ascend310P3")
    assert (report.ok, edited(report), report.keep_dtype) == (True, ["angles"], ["angles", "cos"])
    assert [node.op_type for node in onnx.load(report.output).graph.node] == ["Mul", "Cos"]
    assert report.reasons.keys() == {"angles", "cos"}
    assert report.reasons["cos"] in str(report)


def boxes():
    corners = np.float32([[0.1, 0.1, 0.2, 0.2], [0.125, 0.1, 0.225, 0.2], [0.6, 0.6, 0.65, 0.7]])
    inputs = {"boxes": corners[None], "scores": np.float32([[[0.9, 0.8, 0.7]]])}
    nms = helper.make_node("NonMaxSuppression", [*inputs, "most", "iou", "least"], ["y"], "nms")
    weights = {"most": np.array([5]), "iou": np.float32([0.5]), "least": np.float32([0.1])}
    return make_model([nms], inputs, weights=weights), inputs


def lone(op_type, x, opset=17, **attributes):
    return make_model([step(op_type, "x", "node", **attributes)], {"x": x}, opset=opset), {"x": x}


@pytest.mark.parametrize(
    ("case", "soc", "cure"),
    [
        (boxes(), "Ascend910B1", "rescale"),
        (boxes(), "Ascend310P3", "rescale"),
        (lone("Mish", 100 * np.minimum(normal(4, 64), 0.01), 18), "Ascend310P3", "mode"),
        (lone("GlobalAveragePool", np.full((1, 16, 320, 320), 0.002, "f")), "Ascend310B1", "mode"),
        (
            lone(
                "AveragePool", 3000 + 500 * normal(1, 16, 9, 9), kernel_shape=[7, 7], pads=[1] * 4
            ),
            "Ascend310P3",
            "rescale",
        ),
    ],
    ids=["small boxes on a 910B", "small boxes on a 310P", "Mish", "a small mean", "a large sum"],
)
def test_a_kernel_that_breaks_the_model_is_cured(case, soc, cure, tmp_path):
    model, inputs = case
    assert not npu.compare(npu.load(model, soc), inputs).ok
    report = npu.adapt(model, inputs, tmp_path / "new.onnx", soc)
    assert report.ok, report
    assert cure in [change.kind for change in report.changes]
    if cure == "mode":
        assert f"--op_precision_mode={tmp_path / 'new_modes.ini'}" in report.atc_command
        assert "=high_precision" in (tmp_path / "new_modes.ini").read_text()
