import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.support.faults import step
from tests.support.oracle import assert_close, make_model, run_onnxruntime


def test_from_the_fault_to_the_fix(cli, faulty):
    line = "compare m.onnx --input mild.npy --input x.npy --soc_version Ascend310P3"
    status, out, err = cli(
        f"{line} --suggest-keep-dtype keep.cfg --csv r.csv --html r.html --json r.json"
    )
    assert (status, err) == (1, "")
    assert out.startswith("FAIL: node 'exp'")
    assert Path("keep.cfg").read_bytes() == b"exp\ntotal\nshare\n"
    assert json.loads(Path("r.json").read_text())["keep_dtype"] == ["exp", "total", "share"]
    assert "CosineSimilarity" in Path("r.csv").read_text()
    assert "<svg" in Path("r.html").read_text(encoding="utf-8")
    status, out, _ = cli(f"{line} --keep_dtype keep.cfg --output=m")
    assert (status, out[:4]) == (0, "PASS")


def test_expected(cli, faulty):
    np.savez("y.npz", **run_onnxruntime(faulty[0], {"x": np.load("mild.npy")}))
    np.save("wrong.npy", np.ones((4, 10)))
    assert cli("compare m.onnx --input mild.npy --expected y.npz")[0] == 0
    assert cli("compare m.onnx --input mild.npy --expected after_out=wrong.npy")[0] == 1


def test_saved_nodes_reproduce_the_fault(cli, faulty):
    assert cli("compare m.onnx --input x.npy --save_nodes bug")[0] == 1
    small = onnx.load("bug/model.onnx")
    onnx.checker.check_model(small)
    assert [node.name for node in small.graph.node] == ["exp", "total", "share"]
    outputs = run_onnxruntime(small, dict(np.load("bug/inputs.npz")))
    assert_close(outputs["share_out"], np.load("bug/expected.npz")["share_out"])
    assert cli("compare bug/model.onnx --input bug/inputs.npz")[1].startswith("FAIL: node 'exp'")
    cli("compare m.onnx --input x.npy --save_nodes one --first_node before")
    assert [node.name for node in onnx.load("one/model.onnx").graph.node] == ["before"]


def test_a_name_that_keep_dtype_cannot_hold_costs_only_that_file(cli, faulty):
    network = faulty[0]
    for node in network.graph.node:
        node.name += " "
    Path("m.onnx").write_bytes(network.SerializeToString())
    status, out, _ = cli("compare m.onnx --input x.npy --suggest_keep_dtype k.cfg --html r.html")
    assert status == 1
    assert "k.cfg is not written, since a keep_dtype file cannot hold" in out
    assert (Path("k.cfg").exists(), Path("r.html").exists()) == (False, True)


def test_a_folder_of_images(cli):
    """Pixels up to 255 overflow in Exp, and scaled ones do not."""
    nodes = [step("Exp", "x", "exp"), step("Log", "@exp", "log")]
    onnx.save(make_model(nodes, {"x": np.ones((1, 3, 4, 4), "f")}), "m.onnx")
    Path("photos").mkdir()
    for name, grey in {"dark.png": 5, "bright.jpg": 60}.items():
        Image.new("RGB", (9, 7), (grey,) * 3).save(f"photos/{name}")
    for command in "compare", "adapt --output n.onnx":
        status, out, err = cli(f"{command} m.onnx --input photos --resize crop")
        assert (status, out, "state the model's scale" in err) == (2, "", True)
    status, out, _ = cli("compare m.onnx --input photos --scale 1 --suggest_keep_dtype k.cfg")
    assert (status, Path("k.cfg").read_text()) == (1, "exp\nlog\n")
    assert "the worst, bright.jpg" in out
    status, out, _ = cli(
        "compare m.onnx --input x=photos --mean 1,2,3 --scale 1/25.5 --metric top1"
    )
    assert status == 0
    assert "on 2 samples" in out
    assert "top1 of log_out" in out
    assert cli("compare m.onnx --input photos --scale half")[0] == 2
    assert (
        "is not proven"
        in cli("compare m.onnx --input photos --scale 1 --suggest_keep_dtype k --seconds 0")[1]
    )


@pytest.mark.parametrize(("gain", "verdict"), [(0.2, "inconclusive"), (20, "fail")])
def test_random_inputs_can_only_fail_and_every_form_says_so(cli, gain, verdict):
    nodes = [step("Mul", "x gain", "scale"), step("Exp", "@scale", "exp")]
    weights = {"gain": np.float32(gain)}
    onnx.save(make_model(nodes, {"x": np.ones(64, "f")}, weights=weights), "m.onnx")
    status, out, _ = cli("compare m.onnx --json r.json --csv r.csv --html r.html")
    report = json.loads(Path("r.json").read_text())
    assert (status, report["verdict"], report["random_inputs"]) == (1, verdict, True)
    assert "the inputs are random" in out
    assert "the inputs are random" in Path("r.html").read_text(encoding="utf-8")
    assert Path("r.csv").read_text().splitlines()[1].endswith(",random")


@pytest.mark.parametrize(("inputs", "status"), [("", 2), ("--input zeros.npy", 1)])
def test_inputs_that_show_nothing_do_not_cost_a_list(cli, inputs, status):
    onnx.save(make_model([step("Relu", "x", "relu")], {"x": np.ones(4, "f")}), "m.onnx")
    np.save("zeros.npy", np.zeros(4, "f"))
    Path("k.cfg").write_text("relu\n")
    assert cli(f"compare m.onnx --suggest_keep_dtype k.cfg {inputs}")[0] == status
    assert Path("k.cfg").read_text() == "relu\n"
