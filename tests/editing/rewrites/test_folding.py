import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from tests.editing.adapting.support import (
    assert_cured,
    assert_equal_in_onnxruntime,
    freed,
    node,
    op_types,
    rewritten,
)
from tests.support.nodes import Stored, floats, ints, one_node
from tests.support.oracle import make_model, normal, run_onnxruntime

X = {"x": normal(2, 3, 4)}


def flattening():
    """Reshapes to [batch, 3 * 4], with the batch free."""
    nodes = [
        node("Shape", "x", "batch", end=1),
        node("Shape", "x", "shape"),
        node("Slice", "shape one three", "rest"),
        node("ReduceProd", "rest", "area"),
        node("Concat", "batch area", "target", axis=0),
        node("Reshape", "x target", "y"),
    ]
    return freed(make_model(nodes, X, weights={"one": [1], "three": [3]}), 0)


def test_a_free_dimension_is_not_frozen():
    new = assert_cured(flattening(), X)
    assert op_types(new) == ["Shape", "Slice", "Concat", "Reshape"]
    assert new.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "free0"
    assert_equal_in_onnxruntime(new, flattening(), {"x": normal(5, 3, 4)})


def test_a_bound_dimension_is_folded():
    new, changes, _ = rewritten(flattening(), x=(5, 3, 4))
    assert op_types(new) == ["Reshape"]
    assert changes[0].message == "the input's shape is now [5, 3, 4]"
    assert_equal_in_onnxruntime(new, flattening(), {"x": normal(5, 3, 4)})


def test_the_sizes_of_a_traced_example_are_not_trusted():
    nodes = [node("Relu", "x", "r"), node("Shape", "r", "y")]
    model = freed(make_model(nodes, X), 0)
    model.graph.value_info.append(helper.make_tensor_value_info("r", TensorProto.FLOAT, [2, 3, 4]))
    assert op_types(rewritten(model)[0]) == ["Relu", "Shape"]


@pytest.mark.parametrize(
    ("declared", "written"), [([], [2, 3, 4]), ([2, 9, 4], [2, 3, 4]), (["n", 3, 4], [0, 3, 4])]
)
def test_an_output_keeps_its_declared_shape_unless_that_is_wrong(declared, written):
    model = make_model([node("Relu", "x", "y")], X)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, declared))
    dims = rewritten(model)[0].graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_value for dim in dims] == written


def test_a_size_of_minus_one_is_free():
    model = make_model(
        [node("Concat", "x w", "both", axis=0), node("Shape", "both", "y")],
        X,
        weights={"w": normal(5, 3, 4)},
    )
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    assert run_onnxruntime(rewritten(model)[0], X)["y"].tolist() == [7, 3, 4]


def test_a_size_that_depends_on_data_is_not_folded():
    model = make_model([node("NonZero", "x", "at"), node("Shape", "at", "y")], X)
    assert op_types(rewritten(model)[0]) == ["NonZero", "Shape"]


def test_the_size_after_a_pool_whose_last_window_is_left_out():
    window = {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    inputs = {"x": normal(1, 1, 5)}
    model = make_model([node("MaxPool", "x", "p", **window), node("Shape", "p", "y")], inputs)
    assert_equal_in_onnxruntime(rewritten(model)[0], model, inputs)


@pytest.mark.parametrize(
    "model",
    [
        one_node("RandomNormalLike", 17, floats(1, 2))[0],
        one_node("Expand", 17, floats(1), ints(1000, 1000))[0],
    ],
)
def test_what_is_never_folded(model):
    assert op_types(rewritten(model)[0]) == op_types(model)


def test_an_empty_part_leaves_a_concat():
    nodes = [node("Slice", "x zero zero", "nothing"), node("Concat", "nothing x x", "y", axis=0)]
    assert op_types(assert_cured(make_model(nodes, X, weights={"zero": [0]}), X)) == ["Concat"]


@settings(max_examples=60)
@given(st.integers(-8, 8), st.integers(-8, 8), st.sampled_from([-2, -1, 1, 3]))
def test_a_slice_of_constants(start, end, step):
    model, _ = one_node("Slice", 17, ints(*range(5)), ints(start), ints(end), ints(0), ints(step))
    new = rewritten(model)[0]
    assert op_types(new) == ["Identity"]
    assert_equal_in_onnxruntime(new, model, {})


def test_quantised_weights_that_no_int8_layer_takes_become_floats():
    model = one_node("DequantizeLinear", 17, Stored(np.int8([1, -3])), floats(0.5))[0]
    adapted = rewritten(model)[0]
    assert op_types(adapted) == ["Identity"]
    assert [numpy_helper.to_array(x).tolist() for x in adapted.graph.initializer] == [[0.5, -1.5]]
