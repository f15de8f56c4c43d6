"""Deploy models that other tools have written."""

import numpy as np
import onnx
import pytest
from onnx import helper

import npu_emu as npu
from tests.support.oracle import make_model, normal

node = helper.make_node
X = normal(16, 32) + 2
NODES = [
    *(node("MatMul", ["x", name], [f"{name}x"], name) for name in "qk"),
    node("Add", ["qx", "kx"], ["both"], "join"),
    node("MatMul", ["both", "o"], ["ox"], "o"),
    node("Add", ["ox", "bias"], ["y"], "biased"),
]
WEIGHTS = {name: normal(32, 32, seed=at) for at, name in enumerate("qko")} | {"bias": normal(32)}
NETWORK = make_model(NODES, {"x": X}, weights=WEIGHTS)


@pytest.fixture
def deploy(tmp_path):
    return onnx.load(npu.quantise(NETWORK, X, tmp_path / "deploy.onnx").output)


def test_renamed_layers_are_matched_by_their_place(deploy):
    expected = npu.compare(npu.load(deploy), X, float_model=NETWORK).int8.layers
    for at, each in enumerate(deploy.graph.node):
        each.name = f"n{at}"
    assert len(expected) == 3
    assert npu.compare(npu.load(deploy), X, float_model=NETWORK).int8.layers == expected


def test_adapt_cures_an_integer_offset(deploy, tmp_path):
    expected = npu.load(deploy)(X)["y"]
    for offset in (x for each in deploy.graph.node for x in each.attribute if x.name == "offset"):
        offset.CopyFrom(helper.make_attribute("offset", int(offset.f)))
    assert npu.adapt(deploy, X, tmp_path / "cured.onnx").ok
    np.testing.assert_array_equal(npu.load(tmp_path / "cured.onnx")(X)["y"], expected)


def test_a_coarse_pair_between_layers_is_named(deploy):
    deploy.graph.node[-1].output[0] = "fine"
    deploy.graph.node.extend(
        [
            node("AscendQuant", ["fine"], ["steps"], "coarse", scale=0.01, offset=0.0),
            node("AscendAntiQuant", ["steps"], ["y"], "back", scale=100.0, offset=0.0),
        ]
    )
    report = npu.compare(npu.load(deploy), X, float_model=NETWORK)
    assert (report.ok, report.int8.leave_in_float) == (False, ["coarse"])
