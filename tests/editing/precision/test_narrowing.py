import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto

import npu_emu as npu
from tests.editing.adapting.support import assert_equal_in_onnxruntime, freed, node, rewritten
from tests.support.oracle import make_model, normal

SOC = "Ascend310"  # Later chips have more int64 kernels.
INT32 = np.iinfo(np.int32)


def narrowed(model, soc=SOC):
    new, changes, _ = rewritten(model, soc)
    return new, [change.node for change in changes if change.kind == "int64"]


def arithmetic_on_an_index():
    nodes = [
        node("ArgMax", "x", "best", axis=1),
        node("Sub", "best three", "offset"),
        node("Abs", "offset", "distance"),
        node("Less", "distance three", "is_near"),
        node("Where", "is_near offset three", "y"),
    ]
    inputs = {"x": normal(20, 9)}
    return make_model(nodes, inputs, weights={"three": 3}), inputs


def test_bounded_values_leave_the_ai_cpu():
    model, inputs = arithmetic_on_an_index()
    new, names = narrowed(model)
    assert names == ["offset", "distance", "is_near", "y"]
    assert_equal_in_onnxruntime(new, model, inputs)
    assert [each.op_type for each in new.graph.node].count("Cast") == 2
    before, after = (npu.check_conversion(each, SOC).findings for each in (model, new))
    assert [sum(f.cause == "ai_cpu" for f in found) for found in (before, after)] == [4, 0]


def test_a_chip_with_int64_kernels_needs_none():
    assert narrowed(arithmetic_on_an_index()[0], "Ascend910B1")[1] == []


def test_an_input_or_a_free_size_may_be_anything():
    model = make_model([node("Neg", "x", "y")], {"x": np.arange(3)})
    assert narrowed(model)[1] == []
    assert narrowed(freed(arithmetic_on_an_index()[0], 1))[1] == []


@pytest.mark.parametrize(("offset", "names"), [(INT32.max - 128, ["y"]), (INT32.max - 126, [])])
def test_the_edge_of_int32(offset, names):
    inputs = {"x": np.array([-128, 127], np.int8)}
    nodes = [node("Cast", "x", "wide", to=TensorProto.INT64), node("Sub", "wide offset", "y")]
    assert narrowed(make_model(nodes, inputs, weights={"offset": offset}))[1] == names


_STEPS = st.tuples(
    st.sampled_from(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Abs", "Clip"]),
    st.sampled_from([-(2**31), -70000, -3, 2, 40000, 2**31 - 1]),
)


@settings(max_examples=60)
@given(st.lists(_STEPS, min_size=1, max_size=4))
def test_the_extremes_of_the_input_give_the_same(steps):
    inputs = {"x": np.array([-32768, -1, 0, 1, 32767], np.int16)}
    nodes = [node("Cast", "x", "v0", to=TensorProto.INT64)]
    for at, (op_type, _) in enumerate(steps):
        reads = f"v{at}" if op_type in ("Neg", "Abs") else f"v{at} c{at}"
        nodes.append(node(op_type, reads, f"v{at + 1}"))
    nodes.append(node("Neg", f"v{len(steps)}", "y"))
    model = make_model(nodes, inputs, weights={f"c{at}": n for at, (_, n) in enumerate(steps)})
    assert_equal_in_onnxruntime(narrowed(model)[0], model, inputs)
