import numpy as np
from onnx import TensorProto

from tests.editing.adapting.support import (
    assert_cured,
    assert_equal_in_onnxruntime,
    node,
    op_types,
    rewritten,
    subgraph,
)
from tests.support.oracle import make_model, normal

X = {"x": normal(3, 4)}
MATRIX, ROW = (TensorProto.FLOAT, [3, 4]), (TensorProto.FLOAT, [3])
FLAG, COUNT = (TensorProto.BOOL, []), (TensorProto.INT64, [])


def choice(condition, output, source="x"):
    branches = {
        "then_branch": subgraph([node("Gelu", source, "smooth")], {}, {"smooth": MATRIX}),
        "else_branch": subgraph([node("Neg", source, "negated")], {}, {"negated": MATRIX}),
    }
    return node("If", condition, output, **branches)


def loop(*goes_on):
    nodes = [
        node("Cast", "trip", "step", to=TensorProto.FLOAT),
        node("Less", "trip one", "is_first"),
        choice("is_first", "chosen", "state"),
        node("Add", "chosen step", "next"),
        node("Mul", "next x", "row"),
        node(*goes_on, "again"),
    ]
    reads, writes = {"trip": COUNT, "on": FLAG, "state": MATRIX}, {"next": MATRIX, "row": MATRIX}
    body = subgraph(nodes, reads, {"again": FLAG, **writes})
    nodes = [node("Loop", "trips true x", "last rows", body=body)]
    return make_model(nodes, X, weights={"trips": 3, "one": 1, "true": True}, opset=21)


def test_both_branches_are_rewritten_and_lowered():
    inputs = {**X, "flag": np.array(True)}
    model = make_model([choice("flag", "y")], inputs, opset=21)
    new = assert_cured(model, inputs)
    assert op_types(new) == ["If"]
    assert_equal_in_onnxruntime(new, model, {**X, "flag": np.array(False)})


def test_a_decided_branch_is_inlined():
    model = make_model([choice("flag", "y")], X, weights={"flag": False}, opset=21)
    assert op_types(assert_cured(model, X)) == ["Neg"]


def test_a_loop_of_known_length_is_unrolled():
    assert_cured(loop("Identity", "on"), X)


def test_a_loop_that_may_stop_early_stays():
    model = loop("Less", "trip one")
    new = rewritten(model)[0]
    assert op_types(new) == ["Loop"]
    assert_equal_in_onnxruntime(new, model, X)


def test_a_scan_is_unrolled_in_its_directions():
    nodes = [node("Sub", "item total", "next"), node("Exp", "next", "row")]
    body = subgraph(nodes, {"total": ROW, "item": ROW}, {"next": ROW, "row": ROW})
    ways = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [-1]}
    scan = node("Scan", "first x", "last rows", body=body, num_scan_inputs=1, **ways)
    assert_cured(make_model([scan], X, weights={"first": normal(3)}), X)
