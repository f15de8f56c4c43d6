import pytest
from onnx import parser

import npu_emu as npu
from npu_emu import ops
from npu_emu.compiler.graph import OnnxOutput
from npu_emu.compiler.graph.analysis import UseIndex
from npu_emu.compiler.graph.rewrite import Pattern, rewrite
from npu_emu.compiler.graph.verify import verify
from tests.support.oracle import normal

SQUARE_PLUS = Pattern(ops.Add, Pattern(ops.Mul, "x", "x"), "addend", commutes=True)


def lowered(nodes, outputs="float[2] y"):
    header = '<ir_version: 9, opset_import: ["": 17]> g (float[2] a, float[2] b)'
    model = parser.parse_model(f"{header} => ({outputs}) {{ {nodes} }}")
    return npu.load(model, precision="reference").lower([normal(2)] * 2)


def as_difference(match, _):
    return [match.fuse(ops.Sub(), match["x"], match["addend"])]


def test_the_index_knows_producers_users_and_results():
    graph = lowered("[square] s = Mul(a, a) [sum] t = Add(s, b) [last] y = Mul(s, t)")
    index, (square, total, last) = UseIndex(graph), graph.nodes
    assert index.producer(square.results[0]) is square
    assert index.producer(graph.inputs[0]) is None
    assert index.users(graph.inputs[0]) == [square]
    assert index.users(square.results[0]) == [total, last]
    assert [index.is_result(node.results[0]) for node in graph.nodes] == [False, False, True]


@pytest.mark.parametrize("operands", ["s, b", "b, s"])
def test_a_match_becomes_one_node_that_stems_from_all_its_members(operands):
    graph = lowered(f"[square] s = Mul(a, a) [sum] y = Add({operands})")
    rewritten = rewrite(graph, SQUARE_PLUS, as_difference)
    verify(rewritten, converted=True)
    [node] = rewritten.nodes
    assert (node.op, [value.name for value in node.reads]) == (ops.Sub(), ["a", "b"])
    assert (node.origins, node.origin_types) == (("square", "sum"), ("Mul", "Add"))
    assert node.onnx_outputs == (OnnxOutput("sum", 0),)


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        ("s = Mul(a, b) y = Add(s, b)", "float[2] y"),
        ("s = Mul(a, a) y = Sub(s, b)", "float[2] y"),
        ("s = Mul(a, a) y = Add(s, b)", "float[2] y, float[2] s"),
        ("s = Mul(a, a) t = Add(s, b) y = Mul(s, t)", "float[2] y"),
    ],
    ids=["two values for one name", "another op", "an inner output", "an inner value read later"],
)
def test_a_near_miss_is_left_alone(nodes, outputs):
    graph = lowered(nodes, outputs)
    assert rewrite(graph, SQUARE_PLUS, as_difference) == graph


def test_of_overlapping_matches_the_earlier_is_taken_and_a_replacement_may_decline():
    graph = lowered("[one] p = Exp(a) [two] q = Exp(p) [three] y = Exp(q)")
    twice = Pattern(ops.Exp, Pattern(ops.Exp, "x"))
    rewritten = rewrite(graph, twice, lambda match, _: [match.fuse(ops.Relu(), match["x"])])
    assert [node.origins for node in rewritten.nodes] == [("one", "two"), ("three",)]
    assert rewrite(graph, twice, lambda match, _: None) == graph
