import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import npu_emu as npu
from npu_emu.editing.int8 import qdq
from tests.editing.adapting.support import op_types, rewritten
from tests.support.int8 import F32, deploy_model, float_network, node
from tests.support.oracle import run_onnxruntime

NETWORK, SAMPLES = float_network()


def by_onnxruntime(folder, **options):
    class Reader(quantization.CalibrationDataReader):
        samples = iter(SAMPLES)

        def get_next(self):
            return next(({"x": x} for x in self.samples), None)

    onnx.save(NETWORK, folder / "float.onnx")
    layers = ["Conv", "ConvTranspose", "Gemm", "MatMul", "Add"]
    quantization.quantize_static(
        folder / "float.onnx", folder / "qdq.onnx", Reader(), op_types_to_quantize=layers, **options
    )
    return folder / "qdq.onnx"


def assert_agrees(deploy, original, x):
    """A tie may move a few values by one step."""
    [actual] = npu.load(deploy, precision="reference")(x).values()
    [expected] = run_onnxruntime(original, {"x": x}).values()
    assert np.linalg.norm(actual - expected) < 2e-3 * np.linalg.norm(expected)


@pytest.mark.slow
def test_quantise_converts_what_onnxruntime_writes(tmp_path):
    original = by_onnxruntime(tmp_path, activation_type=quantization.QuantType.QUInt8)
    report = npu.quantise(original, SAMPLES, tmp_path / "deploy.onnx")
    assert ([*report.layers], report.samples) == (["conv", "up", "product", "y"], 2)
    assert npu.check_conversion(report.output).ok
    assert_agrees(report.output, original, SAMPLES[0])


@pytest.mark.slow
def test_adapt_converts_it_too(tmp_path):
    original = by_onnxruntime(tmp_path)
    assert not npu.check_conversion(original).ok
    report = npu.adapt(original, SAMPLES, tmp_path / "deploy.onnx")
    assert report.proof.ok
    assert report.conversion.ok
    assert [n.op_type for n in onnx.load(report.output).graph.node].count("AscendDequant") == 4
    assert_agrees(report.output, original, SAMPLES[0])


def as_pytorch_exports(weight_zero=0, scale=0.03, tail=()):
    """Float weights with a pair and a Transpose of their own, and a float bias."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(16, 40)).astype(F32)
    stored = {
        "w": rng.normal(size=(24, 40)).astype(F32) * 9,
        "b": rng.normal(size=24).astype(F32),
        "s": F32(scale),
        "z": np.uint8(120),
        "sw": rng.uniform(0.02, 0.04, 24).astype(F32),
        "zw": np.full(24, weight_zero, np.int8),
        "sy": F32(0.6),
    }
    nodes = [
        node("QuantizeLinear", "x s z", "q"),
        node("DequantizeLinear", "q s z", "data"),
        node("QuantizeLinear", "w sw zw", "wq", axis=0),
        node("DequantizeLinear", "wq sw zw", "weights", axis=0),
        node("Transpose", "weights", "columns"),
        node("MatMul", "data columns", "layer"),
        node("Add", "layer b", "y"),
        *tail,
    ]
    return deploy_model(nodes, {"x": x}, stored, [nodes[-1].name]), x


@pytest.mark.parametrize(("weight_zero", "layers"), [(0, ["layer"]), (9, [])])
def test_weights_that_are_no_int8_multiples_stay_in_float(tmp_path, weight_zero, layers):
    original, x = as_pytorch_exports(weight_zero)
    report = npu.quantise(original, x, tmp_path / "d.onnx")
    assert [*report.layers] == layers
    assert_agrees(report.output, original, x)


@pytest.mark.parametrize(("depth", "is_int8"), [(66_000, True), (67_000, False)])
def test_sums_that_could_pass_int32_stay_in_float(depth, is_int8):
    stored = {"s": F32(0.5), "w": np.full((depth, 1), 127, np.int8)}
    nodes = [
        node("QuantizeLinear", "x s", "q"),
        node("DequantizeLinear", "q s", "data"),
        node("DequantizeLinear", "w s", "weights"),
        node("MatMul", "data weights", "y"),
    ]
    model = deploy_model(nodes, {"x": np.zeros((1, depth), F32)}, stored, ["y"])
    assert ("AscendDequant" in op_types(rewritten(model)[0])) == is_int8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": 0}, "node 'q': its scale is 0"),
        ({"tail": [node("QuantizeLinear", "y sy z", "out")]}, "node 'out'.* no counterpart"),
    ],
)
def test_what_cannot_be_converted_is_named(tmp_path, options, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        npu.quantise(*as_pytorch_exports(**options), tmp_path / "d.onnx")


@pytest.mark.parametrize("paired", [False, True])
def test_a_wrong_conversion_is_not_written(tmp_path, monkeypatch, paired):
    pair = node("QuantizeLinear", "y sy z", "yq"), node("DequantizeLinear", "yq sy z", "out")
    write = qdq.write_layer
    monkeypatch.setattr(qdq, "write_layer", lambda *a: write(*a[:3], a[3] * 1.01, a[4]))
    with pytest.raises(npu.NpuEmuError, match="differs from the QDQ model"):
        npu.quantise(*as_pytorch_exports(tail=pair * paired), tmp_path / "d.onnx")
    assert not any(tmp_path.iterdir())
