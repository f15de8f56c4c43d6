import numpy as np
import pytest
from onnx import helper

import npu_emu as npu
from npu_emu.compiler.passes.kernel_forms import open_readings
from npu_emu.errors import NpuEmuError
from tests.support.oracle import make_model
from tests.support.steps import FAST, PRECISE, SOCS, halves, under

X = halves(16, 16).astype(np.float32)


def network(*steps, x=X):
    nodes = [helper.make_node(op, reads.split(), [name], name) for op, reads, name in steps]
    return make_model(nodes, {"x": x}, weights={"w": np.eye(16, dtype="f")}, opset=18)


MISHES = network(("Mish", "x", "first"), ("Mish", "first", "second"))
IN_PARTS = network(("Softplus", "x", "soft"), ("Tanh", "soft", "tanh"), ("Mul", "x tanh", "y"))


def forms(model):
    nodes = [node for node in model.compiler.lower(X).nodes if hasattr(node.op, "forms")]
    return [node.op.form(node.inputs, model.numerics) for node in nodes]


@pytest.mark.parametrize(
    ("modes", "expected"),
    [
        ({}, ["estimate", "estimate"]),
        ({"OpType::Mish": PRECISE}, ["division", "division"]),
        ({"second": PRECISE, "OpType::Mul": FAST}, ["estimate", "division"]),
        ({"second": FAST, "OpType::Mish": PRECISE}, ["division", "estimate"]),
    ],
)
def test_a_name_beats_a_type_which_beats_the_default(modes, expected):
    assert forms(npu.load(MISHES, implementation_modes=modes)) == expected


def test_any_node_of_a_fusion_sets_its_mode_but_two_may_not_disagree():
    model = npu.load(IN_PARTS, implementation_modes={"tanh": PRECISE})
    assert forms(model) == ["division"]
    modes = {"tanh": PRECISE, "soft": FAST}
    with pytest.raises(NpuEmuError, match="become one Mish"):
        npu.load(IN_PARTS, implementation_modes=modes)(X)


def test_a_mode_reaches_into_a_branch():
    def branch(op_type):
        result = helper.make_empty_tensor_value_info(op_type)
        return helper.make_graph([helper.make_node(op_type, "x", [op_type])], op_type, [], [result])

    node = helper.make_node(
        "If", "c", "y", then_branch=branch("Sigmoid"), else_branch=branch("Abs")
    )
    inputs = {"c": np.array(True), "x": np.float32([-5])}
    model = npu.load(
        make_model([node], inputs), "310P3", implementation_modes={"OpType::Sigmoid": FAST}
    )
    assert model(inputs)["y"] == 0


ATTENTION = network(("MatMul", "x w", "p"), ("Softmax", "p", "y"))
GATE = network(("MatMul", "x w", "p"), ("Sigmoid", "p", "y"))


@pytest.mark.parametrize(
    ("source", "chip", "options", "expected"),
    [
        (ATTENTION, "910B", {}, {"softmax_outside_nz": ["y"]}),
        (ATTENTION, "910B", {"keep_dtype": ["y"]}, {}),
        (ATTENTION, "910B", {"precision": "reference"}, {}),
        (ATTENTION, "310", {}, {}),
        (GATE, "310P", {}, {"sigmoid_stays_apart": ["y"]}),
        (GATE, "910B", {}, {}),
        (IN_PARTS, "910B", {}, {"no_SoftplusTanhMulPass": ["y"]}),
        (MISHES, "910B", {}, {}),
    ],
)
def test_only_readings_that_change_a_node_are_open(source, chip, options, expected):
    model = npu.load(source, SOCS[chip], **options)
    found = open_readings(model.compiler.lower(X), model.compiler.options.target)
    assert {r.name: [n.onnx_name for n in nodes] for r, nodes in found.items()} == expected
    for reading in found:
        assert not np.array_equal(under(reading, model)(X)["y"], model(X)["y"])


def test_a_cast_of_indices_opens_the_pass_that_keeps_its_neighbours():
    x = np.float32([1024.5])
    nodes = [helper.make_node("Add", "xx", "s"), helper.make_node("Cast", "s", "y", to=6)]
    model = npu.load(make_model(nodes, {"x": x}))
    [reading] = open_readings(model.compiler.lower(x), model.compiler.options.target)
    assert (model(x)["y"], under(reading, model)(x)["y"]) == (2049, 2048)
