"""Gradients through quantised layers, against the same layers written in floats."""

import jax
import numpy as np
import onnx
import pytest
from onnx import helper

import npu_emu as npu
from tests.support.oracle import make_model, normal

node = helper.make_node


@pytest.mark.parametrize("precision", ["force_fp16", "reference"])
def test_a_product_passes_gradients_to_its_data_and_weights(precision, tmp_path):
    x, w, dy = normal(3, 32, 32)
    floats = make_model([node("MatMul", ["x", "w"], ["y"], "layer")], {"x": x}, weights={"w": w})
    report = npu.quantise(floats, np.clip(x, -1, 1), tmp_path / "deploy.onnx")
    model, record = npu.load(report.output, precision=precision), report.layers["layer"]
    y, pull_back = jax.vjp(lambda p, x: model.apply(p, {"x": x})["y"], model.params, x)
    np.testing.assert_array_equal(y, model(x)["y"])
    [by_steps], by_x = (slopes := pull_back(dy))[0].values(), slopes[1]
    steps = x / record.scale_d + record.offset_d
    is_inside, is_clear = abs(steps + 0.5) < 128, abs(abs(steps + 0.5) - 128) > 0.2
    assert 0.1 < is_inside.mean() < 0.9
    expected = dy @ (np.rint(w / record.scale_w) * record.scale_w).T * is_inside
    np.testing.assert_allclose(by_x[is_clear], expected[is_clear], atol=0.02)
    data = (np.rint(steps).clip(-128, 127) - record.offset_d) * record.scale_d
    np.testing.assert_allclose(by_steps / record.scale_w[0], data.T @ dy, atol=0.06)
    assert "set aside: layer.quant" in " ".join(str(npu.check_gradients(model, x)).split())


def cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910B1"])
def test_a_network_has_nearly_the_gradients_of_its_float_model(soc, tmp_path):
    nodes = [
        node("Conv", ["x", "w0"], ["a"], "first", pads=[1] * 4),
        node("Conv", ["a", "w1", "b1"], ["b"], "second", strides=[2, 2]),
        node("Relu", ["b"], ["c"]),
        node("ConvTranspose", ["c", "w2"], ["d"], "third"),
        node("Flatten", ["d"], ["e"]),
        node("Gemm", ["e", "w3"], ["y"], "last", transB=1),
    ]
    shapes = {
        "w0": (8, 3, 3, 3),
        "w1": (16, 8, 3, 3),
        "b1": (16,),
        "w2": (16, 4, 2, 2),
        "w3": (5, 64),
    }
    x = normal(6, 3, 8, 8)
    floats = make_model(nodes, {"x": x}, weights={n: normal(*s) / 4 for n, s in shapes.items()})
    deploy = npu.load(npu.quantise(floats, x, tmp_path / "deploy.onnx", skip=["first"]).output, soc)
    assert "AscendRequant" in [each.op_type for each in deploy.lower(x).nodes]

    def slopes(model):
        return jax.grad(lambda p: (model.apply(p, x)["y"] ** 2).mean())(model.params)

    found, expected = slopes(deploy), slopes(npu.load(floats, precision="reference"))
    twins = {"w0": "w0", "third.weights": "w2", "last.weights": "w3", "second.weights": "w1"}
    assert found.keys() == twins.keys()
    for name, twin in twins.items():
        assert cosine(np.sign(found[name]) * abs(expected[twin]), expected[twin]) > 0.99, name
    np.testing.assert_allclose(np.linalg.norm(found["w0"]), np.linalg.norm(expected["w0"]), 0.05)

    nudged = deploy.params | {"last.weights": deploy.params["last.weights"] * 1.3}
    deploy.with_params(nudged).save(tmp_path / "tuned.onnx")
    again = npu.load(onnx.load(tmp_path / "tuned.onnx"), soc)
    np.testing.assert_array_equal(again(x)["y"], deploy.apply(nudged, x)["y"])
    assert abs(again.params["last.weights"]).max() in (127, 128)


def test_a_qdq_pair_passes_the_gradient_of_what_it_does_not_clip():
    nodes = [
        node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        node("Transpose", ["q"], ["t"]),
        node("DequantizeLinear", ["t", "scale", "zero"], ["y"]),
    ]
    x = np.float32([[-70, -3.1, 0], [0.2, 50, 70]])
    pair = make_model(nodes, {"x": x}, weights={"scale": np.float32(0.5), "zero": np.int8(3)})
    model = npu.load(pair, precision="reference")
    slopes = jax.grad(lambda x: model.apply(model.params, x)["y"].sum())(x)
    np.testing.assert_allclose(slopes, [[0, 1, 1], [1, 1, 0]])
