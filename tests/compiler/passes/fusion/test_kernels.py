import numpy as np
import pytest

import npu_emu as npu
from npu_emu.checks.data.reference import write_reference
from tests.support.faults import step
from tests.support.oracle import make_model, normal

X = {"x": normal(1, 16, 2, 16)}
WEIGHTS = {"w": normal(16, 16, 1, 1), "m": normal(16, 16), "six": np.float32(6)}
CONV, PRODUCT = step("Conv", "x w", "a"), step("MatMul", "x m", "a")
RESIDUAL = [
    step("Conv", "x w", "skip"),
    CONV,
    step("Add", "@skip @a", "b"),
    step("Relu", "@b", "c"),
]
SWISH = [CONV, step("Sigmoid", "@a", "b"), step("Mul", "@a @b", "c")]


def groups(nodes, soc, outputs=None, fusion=True):
    model = npu.load(make_model(nodes, X, outputs, WEIGHTS), soc, fusion=fusion)
    return [(note.name, "".join(note.nodes[-3:])) for note in model.lower(X).fusions]


@pytest.mark.parametrize(
    ("nodes", "soc", "expected"),
    [
        ([CONV, step("Relu", "@a", "b")], "Ascend910B1", [("TbeConvFixPipeFusionPass", "ab")]),
        ([CONV, step("Tanh", "@a", "b")], "Ascend910B1", []),
        ([CONV, step("Tanh", "@a", "b")], "Ascend310P3", [("TbeConvCommonRules0FusionPass", "ab")]),
        ([CONV, step("Clip", "@a six", "b")], "Ascend310P3", [("ConvClipByValueFusionPass", "ab")]),
        (SWISH, "Ascend310P3", [("TbeConvSigmoidMulQuantFusionPass", "abc")]),
        (RESIDUAL, "Ascend310P3", [("TbeConvDoubleInFusionPass", "skipbc")]),
        ([PRODUCT, step("Relu", "@a", "b")], "Ascend310B1", [("TbeMatmulFixPipeFusionPass", "ab")]),
        (
            [PRODUCT, step("Tanh", "@a", "b"), step("Neg", "@b", "c")],
            "Ascend310P3",
            [("TbeBatchMatmulElementWiseFusionPass", "abc")],
        ),
    ],
)
def test_the_groups_of_each_chip(nodes, soc, expected):
    assert groups(nodes, soc) == expected


def test_a_shared_tensor_or_a_switch_keeps_nodes_apart():
    assert groups(SWISH, "Ascend310P3", ["a_out", "c_out"]) == []
    assert groups(SWISH, "Ascend310P3", fusion={"TbeConvSigmoidMulQuantFusionPass": False}) == []


def test_a_group_changes_no_bit_and_hides_its_inner_tensors_from_a_dump(tmp_path):
    nodes = [CONV, step("Tanh", "@a", "c")]
    source = make_model(nodes, X, weights=WEIGHTS)
    model = npu.load(source, "Ascend310P3", fusion=True)
    *_, (_, [last]) = model.trace(X)
    np.testing.assert_array_equal(last.data, npu.load(source, "Ascend310P3")(X)["c_out"])
    assert [name.split(".")[0] for name in write_reference(model, X, tmp_path)] == ["c"]


@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910B1"])
@pytest.mark.parametrize("fusion", [True, False])
@pytest.mark.parametrize(
    "nodes", [SWISH, RESIDUAL, [PRODUCT, step("Sigmoid", "@a", "b"), step("Exp", "@b", "c")]]
)
def test_lower_dumps_and_estimate_mean_the_same_kernels(nodes, soc, fusion, tmp_path):
    model = npu.load(make_model(nodes, X, weights=WEIGHTS), soc, fusion=fusion)
    kernels = model.lower(X).nodes
    timed = sorted((row.name, row.origins) for row in npu.estimate(model, X).rows)
    assert timed == sorted((node.name, node.origins) for node in kernels)
    dumped = {name.split(".")[0] for name in write_reference(model, X, tmp_path)}
    assert dumped == {node.origins[-1] for node in kernels if not node.inserted}
