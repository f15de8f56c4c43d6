import jax
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node as node

import npu_emu as npu
from tests.support.oracle import (
    assert_close,
    assert_matches_onnxruntime,
    make_model,
    normal,
    run_onnxruntime,
)

X = normal(2, 3)


def subgraph(nodes, inputs, outputs):
    """Names that start with "i" are int64 scalars, with "go" bool scalars, and the rest floats."""

    def declare(name):
        if name.startswith(("i", "go")):
            dtype = TensorProto.INT64 if name[0] == "i" else TensorProto.BOOL
            return helper.make_tensor_value_info(name, dtype, [])
        if name.startswith("list"):
            return helper.make_tensor_sequence_value_info(name, TensorProto.FLOAT, None)
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)

    return helper.make_graph(nodes, "body", [*map(declare, inputs)], [*map(declare, outputs)])


def branching(then, otherwise, weights=None):
    branches = {
        "then_branch": subgraph([then], [], then.output),
        "else_branch": subgraph([otherwise], [], otherwise.output),
    }
    inputs = {"x": X, "go": np.array(True)}
    return make_model([node("If", ["go"], ["y"], **branches)], inputs, weights=weights)


def looping(nodes, outputs, inputs, limit="n", condition="", weights=None):
    """A Loop whose one state, `s`, starts as x; `outputs` are the next state and any rows."""
    stops = any("go_on" in step.output for step in nodes)
    nodes = nodes if stops else [*nodes, node("Identity", ["go"], ["go_on"])]
    body = subgraph(nodes, ["i", "go", "s"], ["go_on", *outputs])
    results = [f"{name}_all" for name in outputs]
    loop = node("Loop", [limit, condition, "x"], results, name="loop", body=body)
    return make_model([loop], inputs, weights=weights)


def test_branches_may_differ_in_shape_and_an_untaken_one_may_be_invalid():
    model = branching(
        node("Concat", ["x", "x"], ["a"], axis=0),
        node("Reshape", ["x", "seven"], ["b"], name="bad"),
        {"seven": np.array([7])},
    )
    loaded = npu.load(model, precision="reference")
    assert_close(loaded(X, np.array(True))["y"], np.concatenate([X, X]))
    with pytest.raises(npu.NpuEmuError, match=r"bad.*cannot reshape"):
        loaded(X, np.array(False))


def test_a_traced_condition_selects_at_run_time_and_has_a_gradient():
    model = branching(node("Mul", ["x", "w"], ["a"]), node("Exp", ["x"], ["b"]), {"w": X + 1})
    loaded = npu.load(model, precision="reference")
    slope = jax.jit(jax.grad(lambda x, go: loaded.apply(loaded.params, [x, go])["y"].sum()))
    assert_close(slope(X, np.array(True)), X + 1)
    assert_close(slope(X, np.array(False)), np.exp(X))


def test_traced_branches_of_different_shapes_are_refused():
    model = branching(node("Concat", ["x", "x"], ["a"], axis=0), node("Exp", ["x"], ["b"]))
    with pytest.raises(npu.NpuEmuError, match="differ in shape"):
        jax.jit(npu.load(model).apply)({}, [X, np.array(True)])


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_counted_loop_with_rows(trips):
    steps = [
        node("Cast", ["i"], ["count"], to=TensorProto.FLOAT),
        node("Mul", ["s", "w"], ["scaled"]),
        node("Add", ["scaled", "count"], ["next"]),
    ]
    inputs = {"x": X, "n": np.array(trips)}
    loaded = npu.load(
        looping(steps, ["next", "scaled"], inputs, weights={"w": X}), precision="reference"
    )
    state, rows = X, np.zeros((trips, 2, 3), np.float32)
    for trip in range(trips):
        rows[trip] = state * X
        state = rows[trip] + trip
    outputs = loaded(inputs)
    assert_close(outputs["next_all"], state)
    assert_close(outputs["scaled_all"], rows)
    assert [n.op_type for n in loaded.lower(inputs).nodes][-1] == "Loop"


@pytest.mark.parametrize("outputs", [["next"], ["next", "total"]])
def test_loop_that_data_ends(outputs):
    steps = [
        node("Add", ["s", "s"], ["next"]),
        node("ReduceSum", ["next"], ["total"], keepdims=0),
        node("Less", ["total", "hundred"], ["go_on"]),
    ]
    weights = {"hundred": np.float32(100), "n": np.array(2**63 - 1), "yes": np.array(True)}
    model = looping(steps, outputs, {"x": X}, condition="yes", weights=weights)
    loaded = assert_matches_onnxruntime(model, {"x": np.abs(X)})
    small = {"x": np.abs(X) / 50}
    for name, expected in run_onnxruntime(model, small).items():
        assert_close(loaded(small)[name], expected)
    if len(outputs) == 1:
        assert_close(jax.jit(loaded.apply)({}, small)[name], expected)


def test_loop_whose_state_grows():
    inputs = {"x": X, "n": np.array(3)}
    model = looping([node("Concat", ["s", "x"], ["next"], axis=1)], ["next"], inputs)
    assert_matches_onnxruntime(model, inputs)


def test_loop_is_differentiable_in_the_weights_that_it_captures():
    weights = {"w": X, "n": np.array(3)}
    model = looping([node("Mul", ["s", "w"], ["next"])], ["next"], {"x": X}, weights=weights)
    loaded = npu.load(model, precision="reference")
    slopes = jax.jit(jax.grad(lambda p: loaded.apply(p, X)["next_all"].sum()))(loaded.params)
    assert_close(slopes["w"], 3 * X**3)


def test_precision_reaches_inside_a_loop():
    x, inputs = np.float32([2048]), {"x": np.float32([2048]), "n": np.array(10)}
    weights = {"one": np.float32([1])}
    model = looping(
        [node("Add", ["s", "one"], ["next"], name="add")], ["next"], inputs, weights=weights
    )
    assert npu.load(model)(inputs)["next_all"] == x
    assert npu.load(model, keep_dtype=["add"])(inputs)["next_all"] == x + 10


@pytest.mark.parametrize(
    ("step", "limit", "message"),
    [
        (node("Exp", ["s"], ["next"]), "n", "limit is 10,000,000"),
        (node("Exp", ["s"], ["next"]), "", "for ever"),
        (node("Concat", ["s", "x"], ["next"], axis=0), "n", "10,000 trips"),
    ],
)
def test_too_many_trips_are_refused(step, limit, message):
    model = looping([step], ["next"], {"x": X}, limit, weights={"n": np.array(10**9)})
    with pytest.raises(npu.NpuEmuError, match=message):
        npu.load(model)(X)


def test_index_out_of_range_inside_a_loop_is_reported():
    steps = [node("Gather", ["x", "i"], ["row"]), node("Add", ["s", "row"], ["next"])]
    loaded = npu.load(looping(steps, ["next"], {"x": X, "n": np.array(2)}), precision="reference")
    assert_close(loaded(X, np.array(2))["next_all"], X + X.sum(0))
    with pytest.raises(npu.NpuEmuError, match=r"'loop'.*out of range"):
        loaded(X, np.array(3))


def test_scan_with_axes_and_directions():
    steps = [node("Add", ["s", "a"], ["sum"]), node("Mul", ["sum", "b"], ["row"])]
    scan = node(
        "Scan",
        ["start", "x", "z"],
        ["last", "rows"],
        body=subgraph(steps, ["s", "a", "b"], ["sum", "row"]),
        num_scan_inputs=2,
        scan_input_axes=[-1, 0],
        scan_input_directions=[1, 0],
        scan_output_axes=[1],
        scan_output_directions=[1],
    )
    inputs = {"start": normal(2), "x": X, "z": normal(3, 2)}
    assert_matches_onnxruntime(make_model([scan], inputs), inputs)


def test_scan_of_opset_8_pads_short_sequences():
    steps = [node("Add", ["s", "a"], ["sum"]), node("Exp", ["sum"], ["row"])]
    body = subgraph(steps, ["s", "a"], ["sum", "row"])
    scan = node("Scan", ["n", "start", "x"], ["last", "rows"], body=body, num_scan_inputs=1)
    start, x = normal(2, 4), normal(2, 3, 4)
    inputs = {"n": np.array([3, 2]), "start": start, "x": x}
    outputs = npu.load(make_model([scan], inputs, opset=8), precision="reference")(inputs)
    sums = start[:, None] + x.cumsum(1)
    assert_close(outputs["last"], sums[[0, 1], [2, 1]])
    assert_close(outputs["rows"], np.exp(sums) * np.float32([[1, 1, 1], [1, 1, 0]])[..., None])


def test_a_list_that_a_loop_appends_to():
    steps = [
        node("SequenceAt", ["list_of_rows", "i"], ["row"]),
        node("Exp", ["row"], ["item"]),
        node("SequenceInsert", ["list_in", "item"], ["list_out"]),
        node("Identity", ["go"], ["go_on"]),
    ]
    body = subgraph(steps, ["i", "go", "list_in"], ["go_on", "list_out"])
    nodes = [
        node("SplitToSequence", ["x"], ["list_of_rows"], axis=1, keepdims=0),
        node("SequenceLength", ["list_of_rows"], ["n"]),
        node("SequenceEmpty", [], ["none"]),
        node("Loop", ["n", "", "none"], ["items"], body=body),
        node("SequenceErase", ["items", "first"], ["rest"]),
        node("ConcatFromSequence", ["rest"], ["y"], axis=-1, new_axis=1),
    ]
    model = make_model(nodes, {"x": X}, weights={"first": np.array(0)})
    assert_matches_onnxruntime(model, {"x": X})


def test_sequence_map_and_optionals():
    body = subgraph([node("Mul", ["part", "factor"], ["scaled"])], ["part", "factor"], ["scaled"])
    nodes = [
        node("SplitToSequence", ["x", "two"], ["parts"], axis=1),
        node("SequenceMap", ["parts", "half"], ["halves"], body=body),
        node("Optional", ["halves"], ["maybe"]),
        node("OptionalHasElement", ["maybe"], ["present"]),
        node("OptionalGetElement", ["maybe"], ["surely"]),
        node("ConcatFromSequence", ["surely"], ["y"], axis=1),
    ]
    weights = {"two": np.array(2), "half": np.float32(0.5)}
    assert_matches_onnxruntime(make_model(nodes, {"x": X}, ["y", "present"], weights), {"x": X})
