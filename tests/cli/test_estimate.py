import json
from pathlib import Path

import onnx

from tests.support.architectures import network


def test_a_model_needs_only_the_shape_of_its_input(cli):
    onnx.save(network("alexnet", 224), "m.onnx")
    line = "estimate m.onnx --soc_version Ascend310P3 --input_shape x:4,3,224,224 --json e.json"
    status, out, _ = cli(line)
    report = json.loads(Path("e.json").read_text())
    assert (status, report["format"], report["version"]) == (0, "npu_emu.estimate", 1)
    assert report["rows"][0]["op_type"] == "MatMulV2"
    assert "Estimated time on Ascend310P3" in out


def test_an_operator_needs_no_memory_for_its_operands(cli):
    operands = "--operand 200000,200000 --operand 200000,200000 --dtype float16"
    status, out, _ = cli(f"estimate MatMulV2 {operands}")
    assert (status, "cube" in out) == (0, True)


def test_no_input_is_drawn_and_only_a_batch_is_taken_to_be_1(cli, monkeypatch):
    text = "g (float[N, L] x) => (float[N, L] y) { y = Relu(x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), "m.onnx")
    monkeypatch.setattr("npu_emu.checks.data.inputs.random_sample", None)
    assert cli("estimate m.onnx --input_shape x:4096,4096")[::2] == (0, "")
    status, _, err = cli("estimate m.onnx")
    assert (status, "give --input_shape" in err) == (2, True)


def test_a_profile_is_set_beside_the_estimate_and_never_overwritten(cli):
    text = "Op Name,OP Type,Task Duration(us)\nRelu,Relu,250\n"
    Path("p.csv").write_text(text)
    line = "estimate Relu --operand 64,64 --profile p.csv"
    status, out, _ = cli(line)
    assert (status, "Much slower than estimated" in out) == (0, True)
    assert (cli(f"{line} --json p.csv")[0], Path("p.csv").read_text()) == (2, text)
