import json

import numpy as np
import onnx
import pytest

import npu_emu as npu
from tests.support.int8 import F32, deploy_model, float_network, node


def network(outlier=1.0, seed=0):
    """Layer "b" reads a column that is `outlier` times larger than the rest, and ignores it."""
    rng = np.random.default_rng(seed)
    weights = {name: rng.normal(0, 0.2, (32, 32)).astype(F32) for name in ("wa", "wb", "wc")}
    weights["gain"] = F32([outlier, *[1] * 31])
    weights["wb"][0] = 0
    nodes = [
        node("MatMul", "x wa", "a"),
        node("Mul", "a gain", "spread"),
        node("MatMul", "spread wb", "b"),
        node("MatMul", "b wc", "y"),
    ]
    x = rng.normal(size=(64, 32)).astype(F32)
    return deploy_model(nodes, {"x": x}, weights), x, weights


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    floats, x, _ = network()
    report = npu.quantise(floats, x, tmp_path_factory.mktemp("int8") / "d.onnx")
    return npu.load(report.output), floats, x, report.layers


def test_alone_a_deploy_model_says_what_is_not_measured(sound):
    deploy, _, x, _ = sound
    assert "not measured" in str(npu.compare(deploy, x)).splitlines()[0]


def test_a_sound_model_passes(sound, tmp_path):
    deploy, floats, x, _ = sound
    report = npu.compare(deploy, x, float_model=floats)
    assert (report.ok, report.int8.leave_in_float) == (True, [])
    assert "agree with the float model" in str(report)
    report.save(tmp_path / "r.html")
    saved = json.loads(json.dumps(report.to_dict()))["int8"]
    assert [layer["node"] for layer in saved["layers"]] == ["a", "b", "y"]


def test_own_errors_and_clipped_shares_are_those_of_numpy(sound):
    deploy, floats, x, records = sound
    samples, weights = [x, 3 * x], network()[2]
    report = npu.compare(deploy, samples, float_model=floats)
    data = np.concatenate(samples)
    for layer, w in zip(report.int8.layers, ("wa", "wb", "wc"), strict=True):
        record, w = records[layer.node], weights[w]
        steps = np.rint(data / record.scale_d) + record.offset_d
        rounded = (steps.clip(-128, 127) - record.offset_d) * record.scale_d
        result, data = rounded @ (np.rint(w / record.scale_w) * record.scale_w), data @ w
        error = np.linalg.norm(result - data) / np.linalg.norm(data)
        assert layer.own_error == pytest.approx(error, rel=1e-3)
        assert layer.clipped == pytest.approx(np.mean(steps != steps.clip(-128, 127)), abs=1e-3)
        assert layer.clipped > 0.05
    assert report.verdict == "fail"


def test_the_layer_with_an_outlier_is_suggested_and_leaving_it_out_passes(tmp_path):
    floats, x, _ = network(outlier=200)
    deploy = npu.load(npu.quantise(floats, x, tmp_path / "d.onnx").output)
    report = npu.compare(deploy, x, float_model=floats)
    assert (report.verdict, report.int8.leave_in_float) == ("fail", ["b"])
    assert "--skip=b" in str(report)
    mended = npu.load(npu.quantise(floats, x, tmp_path / "d.onnx", skip="b").output)
    assert npu.compare(mended, x, float_model=floats).ok


@pytest.mark.slow
def test_a_difference_outside_the_layers_fails_with_no_suggestion(sound):
    deploy, _, x, _ = sound
    floats = network()[0]
    floats.graph.node[1].op_type = "Add"
    report = npu.compare(deploy, x, float_model=floats)
    assert (report.verdict, report.int8.leave_in_float) == ("fail", None)


@pytest.mark.slow
def test_layers_of_another_name_and_type_are_said_to_be_unmeasured(sound):
    deploy, _, x, _ = sound
    floats = network()[0]
    floats.graph.node[0].name, floats.graph.node[0].op_type = "renamed", "Gemm"
    report = npu.compare(deploy, x, float_model=floats)
    assert [layer.node for layer in report.int8.layers] == ["b", "y"]
    assert "'a.dequant'" in str(report)


def test_the_two_models_cannot_be_mistaken_for_each_other(sound):
    deploy, floats, x, _ = sound
    with pytest.raises(npu.NpuEmuError, match="has no AscendQuant"):
        npu.compare(npu.load(floats), x, float_model=floats)
    with pytest.raises(npu.NpuEmuError, match="a deploy model itself"):
        npu.compare(deploy, x, float_model=deploy)


@pytest.mark.slow
@pytest.mark.parametrize("fusion", [False, True])
def test_a_folded_batch_norm_and_bias_belong_to_their_layer(tmp_path, fusion):
    floats, samples = float_network()
    onnx.save(floats, tmp_path / "m.onnx")
    deploy = npu.load(npu.quantise(floats, samples, tmp_path / "d.onnx").output, fusion=fusion)
    report = npu.compare(deploy, samples, float_model=tmp_path / "m.onnx")
    assert [0 < layer.own_error < 0.02 for layer in report.int8.layers] == [True] * 4
    assert report.ok
