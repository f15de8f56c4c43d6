import json
import shlex

import numpy as np
import onnx
import pytest
from onnx import helper

import npu_emu as npu
from tests.editing.adapting.support import SOC, assert_equal_in_onnxruntime, freed, node, op_types
from tests.support import faults
from tests.support.nodes import Stored, floats, one_node
from tests.support.oracle import assert_close, make_model, normal, run_onnxruntime

X = {"x": normal(4, 160)}


def layer():
    nodes = [node("MatMul", "x w", "product"), node("Gelu", "product", "y")]
    return make_model(nodes, X, weights={"w": normal(160, 160) / 12}, opset=20)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def original(tmp_path):
    """With its weight in w.onnx.data."""
    path = tmp_path / "m.onnx"
    onnx.save(layer(), path, save_as_external_data=True, location="w.onnx.data")
    return path


def test_external_data_and_the_report(original, tmp_path):
    before, output = contents(tmp_path), tmp_path / "out" / "new.onnx"
    report = npu.adapt(original, X, output, soc=SOC)
    assert (report.ok, report.keep_dtype, report.uncured) == (True, [], [])
    assert contents(tmp_path) == before
    assert sorted(contents(output.parent)) == ["new.onnx", "new.onnx.data"]
    (tmp_path / "w.onnx.data").unlink()
    assert_equal_in_onnxruntime(output, layer(), X)
    assert npu.check_conversion(output, SOC).findings == ()

    report.save(tmp_path / "r.json")
    saved = json.loads((tmp_path / "r.json").read_text())
    assert (saved["format"], saved["version"], saved["ok"]) == ("npu_emu.adaptation", 1, True)
    assert [(c["node"], c["op_type"]) for c in saved["changes"]] == [("y", "Gelu"), ("", "")]
    assert saved["comparison"]["verdict"] == "pass"
    assert str(report).endswith(saved["atc_command"])


@pytest.mark.parametrize("name", ["m.onnx", "w.onnx.data", "w.onnx", "soft", "hard", "x/../m.onnx"])
def test_the_original_is_never_replaced(name, original, tmp_path):
    (tmp_path / "soft").symlink_to(original)
    (tmp_path / "hard").hardlink_to(original)
    before = contents(tmp_path)
    with pytest.raises(npu.NpuEmuError, match="would replace the original"):
        npu.adapt(original, X, tmp_path / name)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": normal(3)}, "no sample can be used"),
        ({"inputs": []}, "holds no sample"),
        ({"output": "."}, "is a folder"),
        ({"output": None}, "takes a path"),
        ({"precision": "reference"}, "no mode"),
        ({"input_shapes": {"z": [1]}}, "unknown input"),
        ({"input_shapes": {"x": [1]}}, "1 axes"),
        ({"seconds": -1}, "seconds"),
    ],
)
def test_bad_input_writes_nothing(arguments, message, tmp_path):
    with pytest.raises(npu.NpuEmuError, match=message):
        npu.adapt(layer(), **{"inputs": X, "output": tmp_path / "new.onnx", **arguments})
    assert contents(tmp_path) == {}


@pytest.mark.parametrize(
    ("sizes", "given", "flag", "is_free"),
    [
        ([4], None, "x:4,160", True),
        ([4, 2], None, "x:2~4,160", True),
        ([4], {"x": [-1, 160]}, "x:-1,160", True),
        ([4], {"x": [4, 160]}, "x:4,160", False),
    ],
)
def test_free_dimensions(sizes, given, flag, is_free, tmp_path):
    (tmp_path / "a b; $(c)").mkdir()
    output, samples = tmp_path / "a b; $(c)/new.onnx", [normal(size, 160) for size in sizes]
    report = npu.adapt(freed(layer(), 0), samples, output, SOC, input_shapes=given)
    assert report.ok
    assert {f"--input_shape={flag}", f"--model={output}", "--output=new"} < set(
        shlex.split(report.atc_command)
    )
    batch = onnx.load(output).graph.input[0].type.tensor_type.shape.dim[0]
    assert batch.HasField("dim_param") == is_free


def test_nodes_to_keep_are_written_and_do_not_outlive_their_model(tmp_path):
    model, inputs, _ = faults.exp_before_division()
    for each in model.graph.node:
        each.name = f" {each.name}\n"
    report = npu.adapt(model, inputs, tmp_path / "new.onnx", SOC)
    kept = report.keep_dtype_file.read_text().splitlines()
    assert (report.ok, "exp" in kept) == (True, True)
    assert npu.compare(npu.load(report.output, SOC, keep_dtype=kept), inputs).ok
    npu.adapt(layer(), X, tmp_path / "new.onnx", SOC)
    assert report.keep_dtype_file.read_text() == ""


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        (*one_node("DequantizeLinear", 21, np.ones(4, np.uint8), floats(0.5)), "no parser"),
        (*one_node("DFT", 20, normal(1, 4, 1)), "cannot be written at opset 18"),
        (*one_node("Mod", 17, normal(9) + 9, floats(64), fmod=1), "ignores fmod"),
        (*one_node("Unheard", 17, normal(4), domain="mine"), "no parser for mine::1::Unheard"),
    ],
)
def test_what_cannot_be_cured_is_named(model, inputs, message, tmp_path):
    report = npu.adapt(model, inputs, tmp_path / "new.onnx", SOC)
    assert (report.ok, report.output.exists()) == (False, True)
    assert any(each.node == "node" and message in each.message for each in report.uncured)
    assert message in str(report)


def test_an_operator_that_the_chip_lacks(tmp_path):
    model, inputs = one_node("NPURmsNorm", 17, normal(2, 8), normal(8), outputs=2)
    with pytest.warns(npu.NpuEmuWarning, match="ATC would refuse"):
        report = npu.adapt(model, inputs, tmp_path / "new.onnx", "Ascend310B1")
    assert (report.ok, report.conversion.ok, report.comparison.ok) == (False, False, False)
    assert report.uncured[0].message.startswith("Ascend310B1 has no RmsNorm")


def test_a_name_that_atc_refuses_is_not_ready(tmp_path):
    report = npu.adapt(layer(), X, tmp_path / "model (1).onnx")
    assert [each.node for each in report.uncured] == ["--model", "--output"]


def test_a_loss_of_digits_that_nothing_mends(tmp_path):
    x = np.stack([normal(16) / 100 + 1000, np.full(16, 1000, np.float32)], 1)
    model, inputs = one_node("MatMul", 17, x, Stored(np.array([[1], [-1]], np.float32)))
    report = npu.adapt(model, inputs, tmp_path / "new.onnx", SOC)
    assert (report.ok, report.proof.ok, report.comparison.verdict) == (False, True, "fail")
    assert "no keep_dtype set is enough" in report.uncured[0].message


def test_samples_that_show_nothing_are_no_pass(tmp_path):
    report = npu.adapt(layer(), X["x"] * 0, tmp_path / "new.onnx", SOC)
    assert (report.ok, report.comparison.verdict) == (False, "inconclusive")


def test_functions_names_and_dead_nodes(tmp_path):
    imports = [helper.make_opsetid("", 20)]
    function = helper.make_function("mine", "Act", ["a"], ["b"], [node("Gelu", "a", "b")], imports)
    nodes = [
        node("DFT", "x", "unread"),
        node("Act", "x", "h", domain="mine"),
        node("Neg", "h", "y"),
    ]
    nodes[2].name = "h"
    model = make_model(nodes, X, opset=20, functions=[function])
    del model.graph.node[0].input[0]
    model.graph.node[0].input.append("signal")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(1, 4, 1), "signal"))
    report = npu.adapt(model, X, tmp_path / "new.onnx", SOC)
    new = onnx.load(report.output)
    assert (report.ok, len(new.opset_import), "DFT" in op_types(new)) == (True, 1, False)
    model.graph.node[2].name = "y"
    assert_equal_in_onnxruntime(new, model, X)


@pytest.mark.parametrize("mask", [None, normal(1, 8, 3, 6)])
def test_deform_conv_becomes_the_devices_own(mask, tmp_path):
    operands = normal(1, 4, 5, 7), Stored(normal(3, 4, 2, 2)), normal(1, 16, 3, 6), floats(1, 2, 3)
    geometry = {"offset_group": 2, "pads": [1, 0, 1, 0], "strides": [2, 1]}
    model, inputs = one_node("DeformConv", 22, *operands, mask, **geometry)
    report = npu.adapt(model, inputs, tmp_path / "new.onnx", SOC)
    assert (report.ok, op_types(onnx.load(report.output))[-1]) == (True, "DeformableConv2D")
    actual = npu.load(report.output, precision="reference")(inputs)["out0"]
    assert_close(actual, run_onnxruntime(model, inputs)["out0"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "sample"),
    [("cct2_opset20/network.onnx", "inputs.npz"), ("yunet/yunet_n_320_320.onnx", "astronaut.npy")],
)
def test_a_real_export(file, sample, test_data, tmp_path):
    path = test_data / "models" / file
    stored = np.load(path.with_name(sample))
    x = stored if isinstance(stored, np.ndarray) else next(iter(stored.values()))
    inputs = {onnx.load(path).graph.input[0].name: x.astype(np.float32)}
    report = npu.adapt(path, inputs, tmp_path / "new.onnx", SOC)
    assert (report.ok, report.conversion.findings) == (True, ())
    assert_equal_in_onnxruntime(report.output, path, inputs)
