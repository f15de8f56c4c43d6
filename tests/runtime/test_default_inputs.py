"""Inputs that have an initializer as their default."""

import jax
import numpy as np
import onnx
import pytest
from onnx import helper

import npu_emu as npu
from npu_emu.checks.data.excerpts import save_nodes
from npu_emu.cli import main
from tests.support.oracle import assert_close, make_model, normal, run_onnxruntime

X = normal(3, 4)
DEFAULTS = {"gain": np.float32([2]), "floor": np.float32([0]), "shape": np.int64([12, 1])}


def network():
    nodes = [
        helper.make_node("Mul", ["x", "gain"], ["scaled"], "scale"),
        helper.make_node("Max", ["scaled", "floor"], ["clipped"], "clip"),
        helper.make_node("Reshape", ["clipped", "shape"], ["y"], "reshape"),
    ]
    return make_model(nodes, {**DEFAULTS, "x": X}, weights=DEFAULTS)


def test_given_or_left_out_from_call_to_call():
    model = npu.load(network(), precision="reference")
    assert (model.input_names, list(model.params)) == (["x"], ["gain", "floor"])
    three, shape = np.float32([3]), np.int64([2, 6])
    for given in ({}, {"gain": three}, {"floor": three}, {"shape": shape, "gain": -three}, {}):
        inputs = {**given, "x": X}
        assert_close(model(inputs)["y"], run_onnxruntime(network(), inputs)["y"])


def test_a_given_value_is_checked_and_needs_its_name():
    model = npu.load(network())
    with pytest.raises(npu.NpuEmuError, match=r"input 'gain'.*shape \[2\]"):
        model({"x": X, "gain": np.ones(2, np.float32)})
    with pytest.raises(npu.NpuEmuError, match=r"takes 1 inputs \(x\)"):
        model(X, np.float32([3]))


def test_a_given_value_wins_over_the_parameter():
    model = npu.load(network(), precision="reference")

    def total(gain):
        return model.apply(model.params, {"x": X, "gain": gain})["y"].sum()

    assert_close(jax.grad(total)(np.float32([-1])), X[X < 0].sum(keepdims=True))


def test_compare_sees_the_given_value():
    model, overflowing = npu.load(network()), {"x": X * 1000, "gain": np.float32([1000])}
    assert npu.compare(model, [X, X * 1000]).ok
    assert not npu.compare(model, [{"x": X}, overflowing]).ok


def test_an_excerpt_takes_the_given_value(tmp_path):
    save_nodes(npu.load(network()), {"x": X, "gain": np.float32([3])}, tmp_path / "cut", "scale")
    inputs = dict(np.load(tmp_path / "cut/inputs.npz"))
    assert_close(run_onnxruntime(tmp_path / "cut/model.onnx", inputs)["scaled"], 3 * X)
    assert_close(np.load(tmp_path / "cut/expected.npz")["scaled"], 3 * X)


def test_adapt_refuses_a_value_for_what_becomes_a_constant(tmp_path):
    with pytest.raises(npu.NpuEmuError, match="'gain', which has a default"):
        npu.adapt(network(), {"x": X, "gain": np.float32([3])}, tmp_path / "new.onnx")
    assert not list(tmp_path.iterdir())


def test_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "m.onnx")
    np.save("x.npy", X * 1000)
    np.save("gain.npy", np.float32([1000]))
    np.savez("both.npz", x=X * 1000, gain=np.float32([1000]))
    compare = ["compare", "m.onnx", "--input"]
    assert main([*compare, "x.npy"]) == 0
    assert main([*compare, "x.npy", "--input", "gain=gain.npy"]) == 1
    assert main([*compare, "both.npz"]) == 1
    run = "run m.onnx --input gain=gain.npy --input x.npy --precision_mode reference --output out"
    assert main(run.split()) == 0
    [saved] = (tmp_path / "out").rglob("*.npy")
    assert_close(np.load(saved), np.maximum(X * 1000 * 1000, 0).reshape(12, 1))
