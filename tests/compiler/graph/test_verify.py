from dataclasses import replace

import numpy as np
import pytest
from onnx.helper import make_node

import npu_emu as npu
from npu_emu import ops
from npu_emu.compiler.graph import OnnxOutput
from npu_emu.compiler.graph.verify import BrokenGraph, verify
from npu_emu.compiler.passes import pipeline
from tests.support.oracle import make_model, normal

INPUTS = {"x": normal(1, 3, 4, 4)}
MODEL = make_model(
    [make_node("Conv", ["x", "w"], ["c"], name="conv"), make_node("Relu", ["c"], ["y"], "relu")],
    INPUTS,
    weights={"w": normal(5, 3, 1, 1)},
)


def changed(graph, node_name, change):
    steps = (replace(n, **change(n)) if n.name == node_name else n for n in graph.steps)
    return replace(graph, steps=tuple(steps))


def in_float32(values):
    return tuple(value.with_desc(value.desc.with_dtype(np.dtype("float32"))) for value in values)


FAULTS = {
    "not defined yet": lambda g: replace(g, steps=g.steps[::-1]),
    "two nodes are called": lambda g: changed(g, "relu", lambda n: {"name": "conv"}),
    "has no origins": lambda g: changed(g, "relu", lambda n: {"origins": ()}),
    "not those of its origins": lambda g: changed(
        g, "relu", lambda n: {"onnx_outputs": (OnnxOutput("conv", 0),)}
    ),
    "but it is float16": lambda g: changed(g, "relu", lambda n: {"sources": in_float32(n.sources)}),
    "gives the shapes": lambda g: changed(g, "relu", lambda n: {"op": ops.Transpose((0, 2, 1, 3))}),
    "where its kernel has": lambda g: changed(
        g, "relu", lambda n: {"op": ops.Reshape((1, 5, 4, 4))}
    ),
    "has no array": lambda g: replace(g, arrays={}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_planted_fault_is_found(message):
    graph = npu.load(MODEL, fusion=False).lower(INPUTS)
    verify(graph, converted=True)
    with pytest.raises(BrokenGraph, match=message):
        verify(FAULTS[message](graph), converted=True)


def test_the_tests_verify_after_each_pass(monkeypatch):
    monkeypatch.setattr(pipeline, "assign_formats", FAULTS["has no origins"])
    with pytest.raises(BrokenGraph, match="has no origins"):
        npu.load(MODEL, fusion=False).lower(INPUTS)
