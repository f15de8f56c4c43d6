import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.nodes import one_node
from tests.support.oracle import normal


def test_the_printed_command_passes_check_and_compare(cli, faulty):
    shape = ",".join(map(str, faulty[1]["x"].shape))
    status, out, _ = cli(
        f"adapt atc --model=m.onnx --framework=5 --output=m --input_shape=x:{shape}",
        *["--soc_version=Ascend310P3", "--output_type=FP32", "--input=x.npy", "--json=r.json"],
    )
    command = shlex.split(out.splitlines()[-1])
    assert (status, json.loads(Path("r.json").read_text())["ok"]) == (0, True)
    assert {"--model=m_adapted.onnx", "--output=m", "--output_type=FP32"} < set(command)
    assert cli("check", *command)[0] == 0
    assert cli("compare", *command, "--input=x.npy")[0] == 0
    assert cli("compare", *(w for w in command if "keep_dtype" not in w), "--input=x.npy")[0] == 1


def test_gears_stay_free(cli, faulty):
    batch, *rest = faulty[1]["x"].shape
    flags = [f"--input_shape=x:-1,{','.join(map(str, rest))}", f"--dynamic_batch_size={batch},99"]
    flags.append("--optimization_switch=GeluFusionPass:off")
    status, out, _ = cli("adapt m.onnx --input mild.npy --output new.onnx", *flags)
    assert status == 0
    assert set(flags) < set(shlex.split(out.splitlines()[-1]))
    assert onnx.load("new.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"


def test_an_uncured_node_gives_status_1(cli):
    model, inputs = one_node("DFT", 20, normal(1, 4, 1))
    onnx.save(model, "m.onnx")
    np.savez("x.npz", **inputs)
    status, out, _ = cli("adapt m.onnx --input x.npz --output new.onnx")
    assert (status, out.startswith("FAIL"), "DFT 'node'" in out) == (1, True, True)


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--output m.onnx",
        "--output .",
        "--output n.onnx --json m.onnx",
        "--output n.onnx --json n.onnx",
    ],
)
def test_bad_input(flags, cli, faulty):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, err = cli(f"adapt m.onnx --input x.npy {flags}")
    assert (status, err.startswith("error")) == (2, True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_random_inputs_make_nothing_ready_and_replace_no_tuned_model(cli, faulty):
    status, out, _ = cli("adapt m.onnx --output new.onnx --json r.json")
    report = json.loads(Path("r.json").read_text())
    assert (status, report["ok"], report["comparison"]["random_inputs"]) == (1, False, True)
    assert out.startswith("INCONCLUSIVE: new.onnx is written, but was tried only on random")
    assert cli("adapt m.onnx --input x.npy --output new.onnx")[0] == 0
    assert cli("adapt m.onnx --output new.onnx")[0] == 2
    assert Path("new_keep_dtype.cfg").read_text() == "exp\ntotal\nshare\n"


@pytest.mark.parametrize(("flags", "is_stopped"), [("", False), ("--seconds 0", True)])
def test_a_search_that_time_ends_says_so(cli, faulty, flags, is_stopped):
    _, out, _ = cli(f"adapt m.onnx --input x.npy --output new.onnx --json r.json {flags}")
    assert ("was stopped before its end" in out) == is_stopped
    assert json.loads(Path("r.json").read_text())["comparison"]["search_stopped"] == is_stopped
