"""What is too large is refused at once, and what is merely large runs."""

import subprocess
import sys

import numpy as np
import pytest
from onnx import helper
from onnx.helper import make_node as node

import npu_emu as npu
from tests.support.networks import with_side_file
from tests.support.oracle import make_model

X = {"x": np.float32([1, 2])}


def nested_ifs(depth):
    def branch(step):
        return helper.make_graph(
            [step], "branch", [], [helper.make_empty_tensor_value_info(*step.output)]
        )

    inner = node("Neg", ["x"], ["y0"])
    for level in range(1, depth + 1):
        other = branch(node("Abs", ["x"], [f"other{level}"]))
        inner = node("If", ["go"], [f"y{level}"], then_branch=branch(inner), else_branch=other)
    return make_model([inner], X, weights={"go": np.array(True)})


def test_subgraph_depth():
    assert npu.load(nested_ifs(24))(X)["y24"].tolist() == [-1, -2]
    with pytest.raises(npu.NpuEmuError, match="deeper than the limit of 24"):
        npu.load(nested_ifs(25))


def test_a_tensor_larger_than_memory():
    model = make_model(
        [node("Expand", ["x", "s"], ["y"], "big")], X, weights={"s": np.array([10**13, 2])}
    )
    with pytest.raises(npu.NpuEmuError, match=r"'big'.*GiB"):
        npu.load(model)(X)


def test_functions_that_double_at_each_level():
    def function(level):
        op_type, domain = (f"F{level - 1}", "local") if level else ("Neg", "")
        calls = [node(op_type, [a], [b], domain=domain) for a, b in ("ab", "bc")]
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
        return helper.make_function("local", f"F{level}", ["a"], ["c"], calls, opsets)

    model = make_model(
        [node("F39", ["x"], ["y"], domain="local")], X, functions=map(function, range(40))
    )
    with pytest.raises(npu.NpuEmuError, match="the limit is 1,000,000"):
        npu.load(model)


@pytest.mark.parametrize("location", ["../outside.bin", "ABSOLUTE", "link.bin"])
def test_side_files_are_read_only_from_below_the_model(tmp_path, location):
    folder, outside = tmp_path / "model", tmp_path / "outside.bin"
    folder.mkdir()
    for path in (outside, folder / "inside.bin"):
        np.ones(4, np.float32).tofile(path)
    (folder / "link.bin").symlink_to(outside)
    for name, side in {
        "good": "inside.bin",
        "bad": location.replace("ABSOLUTE", str(outside)),
    }.items():
        (folder / f"{name}.onnx").write_bytes(with_side_file(side, (2, 2)).SerializeToString())
    assert npu.load(folder / "good.onnx")(X)["y1"].tolist() == [7, 8]
    with pytest.raises(npu.NpuEmuError, match="side file"):
        npu.load(folder / "bad.onnx")


@pytest.mark.slow
def test_a_model_above_2_gb(tmp_path):
    """Its memory is measured in benchmarks/."""
    shape, count = (4096, 4096), 34
    (tmp_path / "m.onnx").write_bytes(with_side_file("w.bin", shape, count).SerializeToString())
    with (tmp_path / "w.bin").open("wb") as file:
        file.truncate(4 * np.prod(shape) * count)
        for at, value in ((count - 2, 1), (count - 1, 2)):
            file.seek(4 * np.prod(shape) * at)
            file.write(np.float32(value).tobytes())
    code = "import sys, npu_emu; print(*npu_emu.load(sys.argv[1])([1.0, 2.0]).values())"
    result = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "m.onnx"], capture_output=True, text=True
    )
    assert result.stdout == "[19. 20.]\n", result.stderr


@pytest.mark.slow
def test_a_chain_of_20000_nodes():
    kinds = ["Add", "Relu", "Sub", "Neg", "Add"]
    nodes = [
        node(kind, [f"t{at}", *["one"] * (kind in ("Add", "Sub"))], [f"t{at + 1}"])
        for at, kind in enumerate(kinds * 4000)
    ]
    x = expected = np.float32([-3, 0.25, 9])
    for _ in range(4000):
        expected = 1 - (np.maximum(expected + 1, 0) - 1)
    model = npu.load(make_model(nodes, {"t0": x}, weights={"one": np.float32(1)}))
    np.testing.assert_array_equal(model(x)["t20000"], expected)
