"""Each rewrite of one node removes what the pre-check finds, and keeps the node's meaning."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.editing.adapting.cases import (
    ASYMMETRIC,
    FINDINGS,
    IMAGE,
    INFINITIES,
    QUERY,
    ROWS,
    recurrent,
    resize,
    weights,
)
from tests.editing.adapting.support import (
    assert_cured,
    assert_equal_in_onnxruntime,
    freed,
    fused_types,
    node,
    obstacles_to_atc,
    op_types,
    rewritten,
)
from tests.support.nodes import case, floats, ints, one_node
from tests.support.oracle import make_model, normal, run_onnxruntime


@pytest.mark.parametrize(("model", "inputs"), FINDINGS)
def test_a_finding_is_cured(model, inputs):
    assert obstacles_to_atc(model, inputs)
    assert_cured(model, inputs)


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        case("Conv", 17, IMAGE, weights(3, 4, 2, 2), kernel_shape=[2, 2], auto_pad="SAME_LOWER"),
        case("LayerNormalization", 17, ROWS, weights(8)),
        case("ReduceMean", 18, ROWS, ints(1)),
        case("Identity", 11, ROWS),
        resize(13, floats(1, 1, 2, 2), mode="linear"),
        resize(13, floats(1, 1, 2, 2)),
        recurrent("LSTM", 4),
    ],
)
def test_a_node_that_converts_is_left_alone(model, inputs):
    new, changes, _ = rewritten(model)
    assert (changes, op_types(new)) == ([], op_types(model))


def test_attention_and_its_norm_keep_free_dimensions():
    nodes = [
        node("RMSNormalization", "x scale", "q"),
        node("Attention", "q x x", "y", is_causal=1),
    ]
    model = make_model(nodes, {"x": QUERY}, weights={"scale": normal(8)}, opset=23)
    new = assert_cured(freed(model, 0, 2), {"x": QUERY})
    assert_equal_in_onnxruntime(new, model, {"x": normal(1, 4, 7, 8)})


def test_a_whole_scale_stays_a_resize_for_any_size():
    model, _ = one_node(
        "Resize", 13, IMAGE, None, floats(1, 1, 2, 3), nearest_mode="floor", **ASYMMETRIC
    )
    new, changes, _ = rewritten(freed(model, 2, 3))
    assert (op_types(new), changes) == (["Resize"], [])


@pytest.mark.parametrize("form", ["none", "tanh"])
def test_gelu_is_written_as_atc_fuses_it(form):
    model, inputs = one_node("Gelu", 20, ROWS, approximate=form)
    types = fused_types(rewritten(model)[0], inputs)
    assert [name for name in types if name != "Cast"] == ["Gelu"]


def test_is_nan_leaves_the_ai_cpu_only_where_it_would_run_there():
    model, inputs = one_node("IsNaN", 17, INFINITIES)
    assert op_types(assert_cured(model, inputs)) == ["Equal", "Not"]
    assert op_types(rewritten(model, "Ascend910B1")[0]) == ["IsNaN"]


def test_an_affine_grid_of_any_size():
    model, inputs = one_node("AffineGrid", 20, normal(2, 2, 3), np.array([2, 1, 4, 5]))
    assert_equal_in_onnxruntime(rewritten(model)[0], model, inputs)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("size", [[10, 18], [3, 7]])
def test_a_resize_whose_sizes_hold_a_free_batch(mode, size):
    nodes = [
        node("Shape", "x", "leading", end=2),
        node("Concat", "leading size", "sizes", axis=0),
        node("Shape", "x", "whole"),
        node("Expand", "row whole", "rows"),
        node("Add", "rows x", "image"),
        node("Resize", "image - - sizes", "y", mode=mode, nearest_mode="floor", **ASYMMETRIC),
    ]
    model = make_model(nodes, {"x": IMAGE}, weights={"size": size, "row": normal(6)}, opset=20)
    new = assert_cured(freed(model, 0), {"x": normal(3, 4, 5, 6)})
    assert ("Resize" in op_types(new)) == (size == [10, 18])


def test_a_resize_whose_batch_is_that_of_two_inputs_together():
    nodes = [
        node("Add", "x other", "both"),
        node("Relu", "both", "image"),
        node("Shape", "both", "leading", end=2),
        node("Concat", "leading size", "sizes", axis=0),
        node("Resize", "image - - sizes", "y", mode="linear"),
    ]
    model = freed(make_model(nodes, {"x": IMAGE, "other": IMAGE}, weights={"size": [10, 18]}), 0)
    model.graph.input[1].type.CopyFrom(model.graph.input[0].type)
    new = assert_cured(model, {"x": normal(1, 4, 5, 6), "other": normal(3, 4, 5, 6)})
    assert op_types(new) == ["Add", "Relu", "Resize"]


def test_an_even_lrn():
    squares = np.pad(IMAGE**2, [(0, 0), (1, 2), (0, 0), (0, 0)])
    sums = np.stack([squares[:, c : c + 4].sum(1) for c in range(4)], 1)
    model, inputs = one_node("LRN", 13, IMAGE, size=4, alpha=0.5, beta=0.6, bias=2.0)
    assert_cured(model, inputs, [IMAGE / (2 + 0.5 / 4 * sums) ** 0.6])


def test_an_even_lrn_in_fp16_squares_in_float32():
    model, inputs = one_node("LRN", 13, np.full((1, 1, 1, 1), 1000, np.float16), size=2)
    assert_cured(model, inputs, [np.full((1, 1, 1, 1), 1000 / 51**0.75, np.float16)])


def test_a_dilated_average_whose_pads_depend_on_a_free_size_stays():
    window = {"kernel_shape": [2], "dilations": [2], "strides": [3], "auto_pad": "SAME_UPPER"}
    model, _ = one_node("AveragePool", 19, normal(1, 2, 6), **window)
    assert op_types(rewritten(freed(model, 2))[0]) == ["AveragePool"]


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_fmod_at_the_ends_of_its_dtype(dtype):
    ends = [np.iinfo(dtype).min, np.iinfo(dtype).max, -1, 7, -7]
    a, b = (np.array(x, dtype) for x in np.meshgrid(ends, ends))
    assert_cured(*one_node("Mod", 13, a, b, fmod=1), [np.fmod(a, b)])


def test_group_norm_of_opset_18_scales_whole_groups():
    scale, bias = normal(2), normal(2, seed=1)
    groups = IMAGE.reshape(2, 2, -1)
    unit = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    expected = (unit * scale[:, None] + bias[:, None]).reshape(IMAGE.shape)
    model, inputs = one_node("GroupNormalization", 18, IMAGE, scale, bias, num_groups=2)
    assert_cured(model, inputs, [expected])


def test_a_batch_first_lstm():
    x, stored = normal(5, 2, 4), (weights(1, 12, 4), weights(1, 12, 3))
    y, h = run_onnxruntime(*one_node("LSTM", 14, x, *stored, outputs=2, hidden_size=3)).values()
    model, inputs = one_node(
        "LSTM", 14, x.swapaxes(0, 1), *stored, outputs=2, hidden_size=3, layout=1
    )
    assert_cured(model, inputs, [y.transpose(2, 0, 1, 3), h.swapaxes(0, 1)])


def test_a_constant_in_another_attribute():
    nodes = [node("Constant", "", "c", value_floats=[2.0]), node("Mul", "x c", "y")]
    assert op_types(assert_cured(make_model(nodes, {"x": ROWS}), {"x": ROWS})) == ["Mul"]


def test_a_replaced_node_keeps_its_name_and_that_of_its_tensor():
    nodes = [node("Gelu", "x", "g"), node("Cast", "g", "y", to=TensorProto.FLOAT16)]
    new, changes, _ = rewritten(make_model(nodes, {"x": ROWS}, opset=20))
    assert [(n.name, *n.output) for n in new.graph.node[-2:]] == [("g", "g"), ("y", "y")]
    assert [(c.kind, c.node) for c in changes] == [("replace", "g"), ("opset", "")]
