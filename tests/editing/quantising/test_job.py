import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import npu_emu as npu
from tests.support import int8
from tests.support.data import cases
from tests.support.int8 import F32, deploy_model, float_network, node
from tests.support.oracle import run_onnxruntime

NETWORK, SAMPLES = float_network()
WEIGHTS = {tensor.name: numpy_helper.to_array(tensor) for tensor in NETWORK.graph.initializer}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return npu.quantise(NETWORK, iter(SAMPLES), tmp_path_factory.mktemp("int8") / "deploy.onnx")


def fake_quant_model(records):
    """The same network in standard float nodes, as AMCT writes it beside its deploy model."""
    factor = WEIGHTS["gain"] / np.sqrt(WEIGHTS["variance"] + F32(1e-5))
    folded_bias = (WEIGHTS["b1"] - WEIGHTS["mean"]) * factor + WEIGHTS["shift"]
    nodes, stored = [], {}

    def layer(name, op_type, x, w, b, per_weight, **attributes):
        s_d, o, s_w = (F32(getattr(records[name], f)) for f in ("scale_d", "offset_d", "scale_w"))
        own = {"s": s_d, "low": -128 - o, "high": 127 - o}
        own["w"] = np.rint(w / per_weight(s_w)).clip(-128, 127)
        own["b"], own["out"] = np.rint(b / (s_d * s_w)), s_d * s_w
        own["out"] = own["out"].reshape(-1, *[1] * (w.ndim - 2))
        stored.update({f"{name}.{key}": value for key, value in own.items()})
        steps = [
            ("Div", f"{x} @s", "@steps", {}),
            ("Round", "@steps", "@whole", {}),
            ("Clip", "@whole @low @high", "@q", {}),
            (op_type, "@q @w @b", "@sums", attributes),
            ("Mul", "@sums @out", name, {}),
        ]
        for kind, reads, write, given in steps:
            nodes.append(node(kind, *(n.replace("@", f"{name}.") for n in (reads, write)), **given))

    w1 = WEIGHTS["w1"] * factor.reshape(6, 1, 1, 1)
    layer("conv", "Conv", "x", w1, folded_bias, lambda s: s.reshape(6, 1, 1, 1), pads=[1] * 4)
    nodes.append(node("Relu", "conv", "relu"))
    by_group = lambda s: s.reshape(2, 2, 1, 1).repeat(3, 0)  # noqa: E731
    up = {"strides": (2, 2), "group": 2}
    layer("up", "ConvTranspose", "relu", WEIGHTS["w2"], WEIGHTS["b2"], by_group, **up)
    nodes.append(node("Flatten", "up", "flat"))
    layer("product", "Gemm", "flat", WEIGHTS["w3"], WEIGHTS["b3"], lambda s: s)
    layer("y", "Gemm", "product", WEIGHTS["w4"], WEIGHTS["b4"], lambda s: s, transB=1)
    return deploy_model(nodes, {"x": SAMPLES[0]}, stored)


def test_at_reference_the_deploy_model_is_its_fake_quant_model(report):
    fake, inputs = fake_quant_model(report.layers), {"x": SAMPLES[0]}
    expected, exact = (run_onnxruntime(model, inputs)["y"] for model in (fake, NETWORK))
    assert 0.002 < np.linalg.norm(expected - exact) / np.linalg.norm(exact) < 0.03
    for model in report.output, fake:
        np.testing.assert_array_equal(npu.load(model, precision="reference")(inputs)["y"], expected)


def test_the_file_has_amcts_form_and_check_takes_it(report):
    nodes = [(n.name, n.op_type) for n in onnx.load(report.output).graph.node]
    assert nodes[:3] == [
        ("conv.quant", "AscendQuant"),
        ("conv", "Conv"),
        ("conv.dequant", "AscendDequant"),
    ]
    assert [kind for _, kind in nodes[8:12]] == ["AscendQuant", "MatMul", "Add", "AscendDequant"]
    findings = npu.check_conversion(report.output, "Ascend310P3").findings
    assert [f for f in findings if f.severity != "note" or f.cause == "ai_cpu"] == []


def test_the_scales_are_those_of_all_samples_and_of_each_channel(report):
    layers, x = report.layers, np.stack(SAMPLES)
    assert report.samples == 2
    assert layers["conv"].offset_d == -np.rint(x.min() / layers["conv"].scale_d) - 128
    assert layers["up"].offset_d == -128
    assert [len(record.scale_w) for record in layers.values()] == [6, 4, 1, 1]
    third = WEIGHTS["w2"][3:, 0]
    assert layers["up"].scale_w[2] == max(third.max() / 127, -third.min() / 128)


def test_the_record_file_gives_the_same_model_again(report, tmp_path):
    again = npu.quantise(NETWORK, None, tmp_path / "again.onnx", record=report.record_file)
    assert again.output.read_bytes() == report.output.read_bytes()
    assert again.record_file.read_text() == report.record_file.read_text()


def test_skipped_layers_stay_in_float(tmp_path):
    options = {"skip": ["conv", "y"], "symmetric": True, "batch_num": 1}
    report = npu.quantise(NETWORK, SAMPLES, tmp_path / "d.onnx", **options)
    assert ([*report.float_layers], report.samples) == (["conv", "y"], 1)
    assert {name: r.offset_d for name, r in report.layers.items()} == {"up": 0, "product": 0}
    kinds = [n.op_type for n in onnx.load(report.output).graph.node]
    assert (kinds[:2], kinds[-1]) == (["Conv", "BatchNormalization"], "Gemm")


def test_a_record_may_name_an_average_pooling(tmp_path):
    x = np.arange(8, dtype=F32).reshape(1, 2, 2, 2)
    model = deploy_model([node("AveragePool", "x", "y", kernel_shape=(2, 2))], {"x": x}, {})
    (tmp_path / "r.txt").write_text('record { key: "y" value { scale_d: 0.5 offset_d: -9 } }')
    deploy = npu.quantise(model, None, tmp_path / "d.onnx", record=tmp_path / "r.txt").output
    assert npu.load(deploy)(x)["y"].ravel().tolist() == [1.5, 5.5]


def test_an_fp16_model_keeps_its_dtypes(tmp_path):
    x, w = (np.random.default_rng(0).normal(size=(8, 8)).astype(int8.F16),) * 2
    model = deploy_model([node("MatMul", "x w", "y")], {"x": x}, {"w": w})
    y = npu.load(npu.quantise(model, x, tmp_path / "d.onnx").output)(x)["y"]
    assert y.dtype == int8.F16
    np.testing.assert_allclose(y, x @ w, atol=0.1)


def record(name, more="scale_w: 1"):
    return f'\nrecord {{ key: "{name}" value {{ scale_d: 1e-9 offset_d: 0 {more} }} }}'


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (None, {}, "needs real samples"),
        ([], {}, "no sample"),
        ([SAMPLES[0], SAMPLES[1] * np.inf], {}, "sample 1: the data of layer 'conv' holds inf"),
        ([SAMPLES[0], SAMPLES[1][0]], {}, "sample 1"),
        (SAMPLES, {"skip": "con"}, "unknown layer to skip 'con'"),
        (SAMPLES, {"skip": ["conv", "up", "product", "y"]}, "no layer to quantise"),
        (SAMPLES, {"batch_num": 0}, "batch_num"),
        (None, {"record": record("relu")}, "line 2: layer 'relu' is no convolution"),
        (None, {"record": record("up", "scale_w: [1, 1]")}, "line 2: .* needs 1, or 4"),
        (None, {"record": record("y", "scale_w: 1e-9")}, "line 2: .*bias does not fit int32"),
    ],
)
def test_a_failure_is_explained_and_leaves_no_file(tmp_path, inputs, options, message):
    if "record" in options:
        (tmp_path / "r.txt").write_text(options["record"])
        options = {"record": tmp_path / "r.txt"}
    with pytest.raises(npu.NpuEmuError, match=message):
        npu.quantise(NETWORK, inputs, tmp_path / "new" / "d.onnx", **options)
    assert not (tmp_path / "new").exists()


def test_the_model_does_not_appear_without_its_record(report, tmp_path):
    (tmp_path / "d_record.txt").mkdir()
    with pytest.raises(npu.NpuEmuError, match="it is a folder"):
        npu.quantise(NETWORK, None, tmp_path / "d.onnx", record=report.record_file)
    assert [path.name for path in tmp_path.iterdir()] == ["d_record.txt"]


def test_neither_the_original_is_replaced_nor_a_deploy_model_quantised(report, tmp_path):
    onnx.save(NETWORK, tmp_path / "m.onnx")
    with pytest.raises(npu.NpuEmuError, match="would replace the original"):
        npu.quantise(tmp_path / "m.onnx", SAMPLES, tmp_path / "m.onnx")
    with pytest.raises(npu.NpuEmuError, match="already a deploy model"):
        npu.quantise(report.output, SAMPLES, tmp_path / "d.onnx")


@pytest.mark.slow
@pytest.mark.parametrize(
    "folder", cases(lambda root: [root / "models/ultraface"], lambda f: f.name)
)
def test_ultraface_finds_the_same_face(folder, tmp_path):
    path, image = folder / "version-RFB-320.onnx", {"input": np.load(folder / "astronaut.npy")}
    report = npu.quantise(path, image, tmp_path / "deploy.onnx")
    assert (len(report.layers), report.float_layers) == (52, {})
    actual, expected = npu.load(report.output)(image), run_onnxruntime(path, image)
    scores, wanted = (outputs["scores"][0, :, 1] for outputs in (actual, expected))
    face = wanted.argmax()  # Several anchors of the one face have the score 1 in fp16.
    assert scores[face] > 0.99
    assert wanted[scores > 0.7].min() > 0.5
    np.testing.assert_allclose(actual["boxes"][0, face], expected["boxes"][0, face], atol=0.005)
