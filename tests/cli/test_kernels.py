"""gradcheck, golden and verify, and the way they name an operator."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.support.oracle import make_model, normal

PLUGIN = """
from dataclasses import dataclass
from npu_emu import ops

@dataclass(frozen=True)
class Amplify(ops.Op):
    gain: float

    def compute(self, x):
        return self.gain * x

def backward(x, dy):
    return dy / 4

def broken(x, dy):
    return dy[9, 9, 9, 9]
"""


def test_gradcheck_on_an_own_operator_and_kernel(cli):
    Path("mine.py").write_text(PLUGIN)
    line = "gradcheck Amplify --plugin mine.py --operand 2x3:fp16 --json r.json --attr"
    assert cli(line, "gain=1/4", "--backward", "mine.py")[0] == 0
    status, out, _ = cli(line, "gain=0.5", "--backward", "mine.py:backward")
    assert status == 1
    assert "0.5 times the true one" in out
    assert json.loads(Path("r.json").read_text())["ok"] is False
    status, _, error = cli(line, "gain=2", "--backward", "mine.py:broken")
    assert status == 2
    assert "IndexError" in error


def test_golden_then_verify(cli):
    x = normal(1, 3, 4, 6)
    np.save("x.npy", x)
    assert (
        cli("golden SpaceToDepth --attr block_size=2 --operand x.npy:NC1HWC0:fp16 --output g")[0]
        == 0
    )
    packed = np.fromfile("g/input_x.bin", np.float16).reshape(4, 6, 16)
    np.testing.assert_array_equal(packed[..., :3], x[0].transpose(1, 2, 0).astype(np.float16))

    raw = "g/input_x.bin:1,3,4,6:float16:NC1HWC0"
    assert cli(f"golden SpaceToDepth --operand {raw} --forward-only --output r")[0] == 0
    assert cli("verify g r --only output --zero-padding")[0] == 0
    status, out, _ = cli("verify g r")
    assert status == 1
    assert "gradient_x.bin is missing" in out


def test_an_operand_that_says_nd_stays_nd_and_another_format_is_not_changed_in_silence(cli):
    line = "golden MatMulV2 --forward_only --output g --operand 5,20:fp16:ND --operand 20,3:fp16"
    assert cli(line)[::2] == (0, "")
    formats = [
        entry["format"] for entry in json.loads(Path("g/manifest.json").read_text())["tensors"]
    ]
    assert formats == ["ND", "FRACTAL_NZ", "ND"]
    assert "meet standard B" in cli("verify g g --standard B")[1]
    line = "golden Conv2D --forward_only --output c --operand 1,2,3,3:NCHW --operand 2,2,1,1"
    assert "operand 1 is NCHW, but Conv2D reads NC1HWC0" in cli(line)[2]


def test_a_model_as_the_subject(cli):
    onnx.save(make_model([helper.make_node("Tanh", ["x"], ["y"])], {"x": normal(2, 3)}), "m.onnx")
    assert cli("gradcheck m.onnx")[0] == cli("golden m.onnx --output g")[0] == 0
    x, y = (np.fromfile(f"g/{name}.bin", np.float32) for name in ("input_x", "output_y"))
    np.testing.assert_allclose(y, np.tanh(x), atol=1e-3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gradcheck PSROIPooling", "did you mean PSROIPoolingV2"),
        ("gradcheck absent.onnx", "absent.onnx"),
        ("gradcheck absent.onnx --attr a=1", "describe an operator"),
        ("gradcheck Relu --input x.npy", "--input is for a model"),
        ("gradcheck ROIAlign --attr scale=1", "spatial_scale"),
        ("gradcheck ROIAlign --attr spatial_scale=half", "takes numbers"),
        ("gradcheck ROIAlign --attr spatial_scale=0,5", "one value"),
        ("gradcheck ROIAlign --attr pooled_height=2.5", "positive integers"),
        ("gradcheck Transpose", "needs --attr perm="),
        ("gradcheck Relu --operand 2,-3", "expected a shape"),
        ("gradcheck Relu --operand 2,3:NC1HW", "no dtype, format"),
        ("gradcheck Relu --operand 99999,99999,99999", "memory"),
        ("gradcheck ROIAlign --operand 1,2,3,4", "cannot run"),
        ("gradcheck Relu --backward absent.py", "absent.py"),
        ("golden Relu --seed -1 --output g", "seed"),
        ("gradcheck Relu --standard A", "backward"),
        ("golden Relu --intermediates P --output g", "unknown kind of intermediate"),
        ("verify . .", "no manifest.json"),
    ],
)
def test_bad_input(cli, line, message):
    status, _, error = cli(line)
    assert status == 2
    assert message in error
    assert not Path("g").exists()


@pytest.mark.parametrize(("op_type", "is_refused"), [("Exp", False), ("EXP", True)])
def test_an_operators_mix_list_is_checked_too(cli, op_type, is_refused):
    Path("mix.json").write_text(f'{{"white-list": {{"to-add": ["{op_type}"]}}}}')
    line = "golden Exp --forward_only --output g --precision_mode_v2 mixed_float16"
    status, _, err = cli(line, "--modify_mixlist", "mix.json")
    assert (status, "unknown op type in the mix list" in err) == (2 * is_refused, is_refused)
