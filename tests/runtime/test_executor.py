"""Every way to run a model goes through one walker and one copy of control flow."""

import dataclasses
import sys

import chex
import numpy as np
import pytest
from onnx import parser

import npu_emu as npu
from npu_emu import ops, tiling
from npu_emu.runtime.executor import Executor
from npu_emu.runtime.stepping import Stepper
from tests.support.oracle import assert_close, normal, run_onnxruntime


def looping(width, trips=3):
    """Each test takes its own `width`, so that none is served another's compiled code."""
    model = parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 17]>
        g (float[4, {width}] x, int64[1] at) => (float[] y, float[] rows)
        <int64 trips = {{{trips}}}, bool on = {{1}}>
        {{
            [first] t = Tanh(x)
            [loop] y, rows = Loop(trips, on, t) <body = trip (int64 i, bool go, float[4, {width}] s)
                => (bool more, float[4, {width}] next, float[1, {width}] row)
                {{ more = Identity(go)  next = Add(s, t)  [pick] row = Gather(next, at) }}>
        }}
    """)
    return model, {"x": normal(4, width), "at": np.int64([2])}


WAYS = {
    "whole": lambda model, inputs: model(inputs),
    "apply": lambda model, inputs: model.apply({}, inputs),
    "trace": lambda model, inputs: list(model.trace(inputs)),
    "compare": npu.compare,
    "tiled": lambda model, inputs: tiling.make_plan(model, inputs, tiles=2).run(inputs),
    "sharded": lambda model, inputs: tiling.make_plan(model, inputs, devices=2).run(inputs),
    "gradients": npu.check_gradients,
}


@pytest.mark.parametrize("way", WAYS)
def test_control_flow_is_reached_through_the_walker_and_the_executor(way, monkeypatch):
    class Reached(BaseException):
        pass

    def stop(*_):
        frame, callers = sys._getframe(), []
        while frame := frame.f_back:
            callers.append(frame.f_code.co_qualname)
        raise Reached(callers)

    monkeypatch.setattr(Executor, "_control", stop)
    network, inputs = looping(5)
    with pytest.raises(Reached, match=r"'Executor.evaluate', .*'walk'"):
        WAYS[way](npu.load(network), inputs)


@pytest.mark.parametrize("trips", [0, 3])
def test_a_stepwise_run_sees_each_trip_and_matches_onnxruntime(trips):
    network, inputs = looping(2, trips)
    stepper, seen = Stepper(npu.load(network, precision="reference").compiler, inputs), []
    list(stepper.steps(lambda step: seen.append(step.node.name)))
    assert seen.count("pick") == trips
    for name, expected in run_onnxruntime(network, inputs).items():
        assert_close(stepper.outputs()[name], expected)


@pytest.mark.parametrize("way", ["whole", "trace", "compare", "tiled", "sharded"])
def test_an_index_out_of_range_inside_a_loop_is_reported(way):
    network, inputs = looping(2)
    with pytest.raises(npu.NpuEmuError, match=r"node '(loop|pick)' .* index out of range"):
        WAYS[way](npu.load(network), inputs | {"at": np.int64([4])})


def test_a_model_compiles_each_shape_once():
    chex.clear_trace_counter()

    class Counted(ops.Elementwise):
        # For each shape, once to find the result's shape and once to compile.
        compute = staticmethod(chex.assert_max_traces(lambda x: -x, n=4))

    npu.parser("CountedNeg", domain="com.example")(Counted)
    model = npu.load(
        parser.parse_model("""<ir_version: 9, opset_import: ["com.example": 1]>
            g (float[n] x) => (float[n] y) { y = com.example.CountedNeg(x) }"""),
        precision="reference",
    )
    for size in (2, 3, 2, 3):
        assert_close(model(normal(size))["y"], -normal(size))
    with pytest.raises(npu.NpuEmuError, match="traced > 4 times"):
        model(normal(4))


def test_a_model_has_no_private_member_and_its_options_are_frozen():
    model = npu.load(looping(2)[0], outputs=["t"], output_dtype={"t": "float16"})
    assert [name for name in dir(model) if name.startswith("_") and name[1] != "_"] == []
    assert hash(model.compiler.options) == hash(dataclasses.replace(model.compiler.options))
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.compiler.options.strict = True
