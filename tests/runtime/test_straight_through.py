"""Gradients through quantised layers, against the same layers written in floats."""

import jax
import numpy as np
import onnx
import pytest
from onnx import helper

import npu_emu as npu
from npu_emu import tiling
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


def dense_deploy_model(tmp_path, **options):
    x, w = normal(2, 32, 32)
    floats = make_model([node("MatMul", ["x", "w"], ["y"], "layer")], {"x": x}, weights={"w": w})
    report = npu.quantise(floats, 2 * x, tmp_path / "deploy.onnx")
    return npu.load(report.output, **options), report.layers["layer"], x


@pytest.mark.parametrize("precision", ["force_fp16", "reference"])
def test_the_scales_have_the_gradients_of_the_unrounded_formula(precision, tmp_path):
    model, record, x = dense_deploy_model(tmp_path, precision=precision)
    dy, steps = np.cos(x), model.params["layer.weights"]
    slopes = jax.grad(lambda scales: (model.apply(scales, x)["y"] * dy).sum())(model.scales)
    deq_scale = record.scale_d * record.scale_w[0]
    assert slopes.keys() == {"layer.quant.scale", "layer.deq_scale"}
    np.testing.assert_allclose(model.scales["layer.deq_scale"], deq_scale, 1e-6)
    np.testing.assert_allclose(
        slopes["layer.quant.scale"], (x @ steps * dy).sum() * deq_scale, 0.01
    )
    held = np.float16 if precision == "force_fp16" else np.float32
    data = np.rint(held(x) * held(1 / record.scale_d) + held(record.offset_d)).astype("f4")
    sums = (data - record.offset_d) @ steps
    np.testing.assert_allclose(slopes["layer.deq_scale"], (sums * dy).sum(), 0.01)


@pytest.mark.parametrize("soc", ["Ascend310", "Ascend310P3", "Ascend910B1"])
def test_new_scales_give_the_bits_of_the_model_that_is_saved_with_them(soc, tmp_path):
    nodes = [
        node("Conv", ["x", "w0"], ["a"], "left"),
        node("Conv", ["x", "w1"], ["b"], "right"),
        node("Concat", ["a", "b"], ["c"], axis=1),
        node("Conv", ["c", "w2"], ["y"], "last"),
    ]
    x, (w0, w1) = normal(2, 3, 8, 8), normal(2, 16, 3, 1, 1)
    weights = {"w0": w0, "w1": w1, "w2": normal(4, 32, 3, 3)}
    floats = make_model(nodes, {"x": x}, weights=weights)
    model = npu.load(npu.quantise(floats, x, tmp_path / "deploy.onnx").output, soc)
    assert "right.quant.scale" not in model.scales  # It is one with the left layer's.
    np.testing.assert_array_equal(model.apply(model.scales, x)["y"], model(x)["y"])
    scales = {n: s * np.float32(0.7 + at / 7) for at, (n, s) in enumerate(model.scales.items())}
    model.with_params(scales).save(tmp_path / "tuned.onnx")
    again = npu.load(tmp_path / "tuned.onnx", soc)
    jax.tree.map(np.testing.assert_array_equal, dict(again.scales), scales)
    np.testing.assert_array_equal(jax.jit(model.apply)(scales, x)["y"], again(x)["y"])
    np.testing.assert_array_equal(model.with_params(scales)(x)["y"], again(x)["y"])
    assert not np.allclose(again(x)["y"], model(x)["y"], atol=0.1)


@pytest.mark.parametrize("factor", [-1, 0, np.nan, np.inf])
def test_a_scale_that_training_has_ruined_is_refused(factor, tmp_path):
    model = dense_deploy_model(tmp_path)[0]
    for name, scale in model.scales.items():
        with pytest.raises(npu.NpuEmuError, match=f"scale '{name}'"):
            model.with_params({name: scale * np.float32(factor)})


def test_a_tiled_run_passes_gradients_straight_through(tmp_path):
    model, record, x = dense_deploy_model(tmp_path)
    plan, dy = tiling.make_plan(model, x, tiles=4), np.cos(x)
    assert any(each.splits for each in plan.nodes)
    y, pull_back = jax.vjp(lambda x: plan.run(x)["y"], x)
    np.testing.assert_array_equal(y, plan.run(x)["y"])
    expected = dy @ (model.params["layer.weights"] * record.scale_w[0]).T
    np.testing.assert_allclose(pull_back(dy)[0], expected, atol=0.03)
    with pytest.raises(npu.NpuEmuError, match="stored scales"):
        plan.run(x, model.scales)
