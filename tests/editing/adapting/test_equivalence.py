"""Every edit, against the original in onnxruntime, on sizes and values that it was not shown."""

import itertools
from copy import deepcopy
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import npu_emu as npu
from npu_emu.editing.drafting import rules
from npu_emu.editing.opsets.steps import STEPS
from npu_emu.editing.rewrites import RULES, ai_core
from npu_emu.target.chips import find_chip
from tests.editing.adapting.cases import (
    FINDINGS,
    IMAGE,
    LOWERED,
    RAISED,
    ROWS,
    weights,
)
from tests.editing.adapting.support import SOC, freed, node, op_types, rewritten, subgraph
from tests.support import expanded_nodes
from tests.support.nodes import case, floats, integers, ints, scalar
from tests.support.oracle import make_model, normal

FLOAT, BOOL, INT64 = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT64
MATRIX, ROW = (FLOAT, [3, 8]), (FLOAT, [8])
BYTES = integers(0, 255, 3, 8, dtype=np.uint8)


def graph(name, nodes, inputs=None, opset=17, traced=None, free=(), **stored):
    """`traced` has the shapes that the file records for float tensors."""
    inputs = inputs or {"x": ROWS}
    model = freed(make_model(nodes, inputs, weights=stored, opset=opset), *free)
    for tensor, shape in (traced or {}).items():
        model.graph.value_info.append(helper.make_tensor_value_info(tensor, FLOAT, shape))
    return pytest.param(model, inputs, id=name)


def branches(then, otherwise):
    return {
        f"{name}_branch": subgraph([each], {}, {each.output[0]: (FLOAT, None)})
        for name, each in (("then", then), ("else", otherwise))
    }


LOOP = subgraph(
    [node("Identity", "on", "again"), node("Mul", "state x", "next"), node("Neg", "next", "row")],
    {"trip": (INT64, []), "on": (BOOL, []), "state": (FLOAT, [None, None])},
    {"again": (BOOL, []), "next": (FLOAT, None), "row": (FLOAT, None)},
)
SCAN = subgraph([node("Exp", "item", "row")], {"item": (FLOAT, [None])}, {"row": (FLOAT, None)})
SQUEEZING = branches(node("Identity", "x", "kept"), node("Unsqueeze", "x zero", "raised"))
GRAPHS = [
    graph(
        "sizes of another input",
        [node("Shape", "like", "sizes"), node("Resize", "x - - sizes", "y", mode="linear")],
        {"x": IMAGE, "like": IMAGE},
    ),
    graph(
        "sizes of another axis",
        [
            node("Shape", "x", "shape"),
            node("Gather", "shape order", "sizes"),
            node("Resize", "x - - sizes", "y", mode="linear"),
        ],
        {"x": normal(1, 2, 4, 4)},
        order=[0, 1, 3, 2],
    ),
    graph(
        "sizes with a free batch",
        [
            node("Relu", "x", "image"),
            node("Shape", "x", "leading", end=2),
            node("Concat", "leading size", "sizes", axis=0),
            node("Resize", "image - - sizes", "y", mode="linear"),
        ],
        {"x": IMAGE},
        free=[0],
        size=[10, 18],
    ),
    graph(
        "traced sizes",
        [node("Relu", "x", "r"), node("Size", "r", "count"), node("Neg", "count", "y")],
        traced={"r": [3, 8]},
    ),
    graph(
        "traced rank of a Squeeze",
        [node("Squeeze", "x", "s"), node("Flatten", "s", "y", axis=-1)],
        {"x": IMAGE},
        traced={"s": [None] * 4},
    ),
    graph(
        "traced rank of an If",
        [node("If", "flag", "s", **SQUEEZING), node("Flatten", "s", "y", axis=-1)],
        {"x": ROWS, "flag": np.array(True)},
        traced={"s": [3, 8]},
        zero=[0],
    ),
    graph("decided If", [node("If", "flag", "y", **SQUEEZING)], flag=False, zero=[0]),
    graph("Loop", [node("Loop", "trips true x", "last rows", body=LOOP)], trips=3, true=True),
    graph("Scan", [node("Scan", "x", "rows", body=SCAN, num_scan_inputs=1)]),
    graph("Constant", [node("Constant", "", "c", value_floats=[2.0]), node("Mul", "x c", "y")]),
    graph(
        "empty part",
        [node("Split", "x parts", "a b", axis=1), node("Concat", "b a b", "y", axis=1)],
        parts=[0, 8],
    ),
    graph("CastLike of one dtype", [node("CastLike", "x x", "c"), node("Neg", "c", "y")]),
    graph(
        "CastLike of an unknown dtype",
        [node("Trilu", "x", "t", domain="com.microsoft"), node("CastLike", "x t", "y", saturate=1)],
        opset=24,
    ),
    graph(
        "int32 widened",
        [
            node("Cast", "x", "wide", to=INT64),
            node("Sub", "wide one", "less"),
            node("Clip", "less low one", "near"),
            node("Neg", "near", "y"),
        ],
        {"x": integers(-9, 9, 3, 8, dtype=np.int32)},
        one=1,
        low=-5,
    ),
    graph(
        "Range across int32",
        [
            node("Where", "flag low zero", "start"),
            node("Range", "start high step", "y"),
        ],
        {"flag": np.array(False)},
        low=-(2 * 10**9),
        zero=0,
        high=2 * 10**9,
        step=10**9,
    ),
    graph(
        "DeformConv after a norm",
        [node("LayerNormalization", "x scale", "n"), node("DeformConv", "n w offset", "y")],
        {"x": normal(1, 2, 4, 5), "offset": normal(1, 8, 3, 4)},
        opset=22,
        scale=normal(5),
        w=normal(3, 2, 2, 2),
    ),
    graph(
        "QDQ layer",
        [
            node("QuantizeLinear", "x step zero", "q"),
            node("DequantizeLinear", "q step zero", "data"),
            node("DequantizeLinear", "codes step", "w"),
            node("MatMul", "data w", "y"),
        ],
        step=np.float32(0.0213),
        zero=np.uint8(120),
        codes=integers(-128, 128, 8, 2, dtype=np.int8),
    ),
]
NODES = [
    case("IsNaN", 17, ROWS),
    case("Range", 11, *(np.float32([n]) for n in (1, 9)), floats(1e5)),
    case("LpPool", 22, IMAGE, kernel_shape=[2, 2], ceil_mode=0, dilations=[1, 1]),
    case("LRN", 13, normal(4, 4, 2, 3), size=4, alpha=0.5, beta=0.6, bias=2.0),
    case("GRU", 14, normal(2, 5, 4), weights(1, 9, 4), weights(1, 9, 3), hidden_size=3, layout=1),
    case("DequantizeLinear", 23, BYTES, scalar(0.5), block_size=0, output_dtype=0),
    case("QuantizeLinear", 23, ROWS, scalar(0.5), block_size=0, precision=0, saturate=1),
    case("ScatterElements", 29, ROWS, integers(0, 3, 1, 8), normal(1, 8), reduction="add"),
    case("ScatterND", 29, ROWS, integers(0, 3, 1, 1), normal(1, 8), reduction="mul"),
    case("Gemm", 29, ROWS, weights(8, 2)),
    case("Mod", 28, integers(-9, 9, 3, 8), ints(-4)),
    case("Range", 27, np.array(2), scalar(9, np.int64), scalar(2**60, np.int64)),
    case("SpaceToDepth", 28, normal(1, 2, 4, 6), blocksize=2),
    *(
        case(f"Reduce{name}", 20, IMAGE, ints(-1, 1))
        for name in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare"]
    ),
]
EXPANDED = [
    pytest.param(c.model(), c.inputs, id=str(c), marks=pytest.mark.slow)
    for c in expanded_nodes.CASES
]
CASES = [*FINDINGS, *LOWERED, *RAISED, *GRAPHS, *NODES, *EXPANDED]

# On an inf or a NaN, onnxruntime's kernels for these give made-up finite numbers.
CLAMPING = ("Attention", "GRU", "LSTM", "Quantize", "DeformConv")
# ONNX does not say what the maximum or the clip of a NaN is, and these kernels may drop it.
LOSING_NAN = ("NonMaxSuppression", "MaxPool", "GRU", "LSTM")
REFUSALS = (Fail, InvalidArgument, RuntimeException, IndexError, ValueError, npu.NpuEmuError)
NEWEST_IN_ONNXRUNTIME = 28


def has_device_nodes(model):
    return not all(each.domain or onnx.defs.has(each.op_type) for each in model.graph.node)


def new_runner(model):
    if not has_device_nodes(model):
        return runner(model)
    loaded = npu.load(model, precision="reference")
    return lambda feeds: list(loaded(feeds).values())


def runner(model):
    """onnxruntime, or ONNX's own evaluator for what that lacks."""
    first = model.graph.node[0]
    is_lacking = first.op_type == "LRN" or any(held.name == "layout" for held in first.attribute)
    if is_lacking or model.opset_import[0].version > NEWEST_IN_ONNXRUNTIME:
        return partial(np.errstate(all="ignore")(ReferenceEvaluator(model).run), None)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_mem_reuse = False  # It would trust the names of the axes.
    return partial(onnxruntime.InferenceSession(model.SerializeToString(), options).run, None)


def with_free_axes(model, sizes):
    """Each axis that has one of these sizes is free, and they all have the same name."""
    model = deepcopy(model)
    for value in model.graph.input:
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_value in sizes:
                axis.dim_param = "?"
    return model


def other_sizes(inputs, free, sizes):
    """All axes of one size change together, and then each by itself."""
    axes = [(name, at) for name, x in inputs.items() for at, n in enumerate(x.shape) if n in free]
    groups = [[(name, at) for name, at in axes if inputs[name].shape[at] == n] for n in free]
    for group, size in itertools.product([*groups, *([axis] for axis in axes)], sizes):
        if not size and any(at for _, at in group):  # Only a batch is ever empty.
            continue
        yield {
            name: np.resize(x, [size if (name, at) in group else n for at, n in enumerate(x.shape)])
            for name, x in inputs.items()
        }


def other_values(inputs, non_finite):
    for name, x in inputs.items():
        if x.dtype.kind == "f":
            variants, rare = [x * 30, np.rint(x)], (3e4, *non_finite)
        elif x.dtype.kind == "b":
            variants, rare = [~x], (False, True)
        else:
            variants, rare = [-x, x * 0 + 1], (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        for value, at in itertools.product(rare, {0, x.size // 3, x.size - 1} if x.size else ()):
            variants.append(x.copy())
            variants[-1].flat[at] = value
        yield from ({**inputs, name: np.asarray(variant)} for variant in variants)


def assert_same(actual, expected, clean=None):
    """Where the original gives NaN, the new file may do better.

    With `clean`, the result on the sample, only the elements that are still as there count.
    """
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    counts = expected == (expected if clean is None else clean)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual[counts], expected[counts])
        return
    tolerance = 2e-3 if expected.dtype == np.float16 else 2e-5
    largest = float(
        np.abs(expected[np.abs(expected) < np.finfo(expected.dtype).max]).max(initial=1)
    )
    np.testing.assert_allclose(actual[counts], expected[counts], tolerance, tolerance * largest)


@pytest.mark.parametrize(("model", "inputs"), CASES)
def test_the_new_file_equals_the_old(model, inputs):
    types = " ".join(op_types(model))
    clamps = any(word in types for word in CLAMPING)
    non_finite = [np.inf, -np.inf] + [np.nan] * (not any(word in types for word in LOSING_NAN))
    # The original then also runs on operands that do not fit each other.
    is_lax = model.graph.node[0].domain or model.opset_import[0].version > NEWEST_IN_ONNXRUNTIME
    lengths = (7,) if is_lax else (1, 7) if clamps else (0, 1, 7)
    sizes = tuple({n for x in inputs.values() for n in x.shape if n})
    for free in dict.fromkeys([(), *((n,) for n in sizes), sizes]):
        original = with_free_axes(model, free)
        adapted = rewritten(original)[0]
        old, new = runner(original), new_runner(adapted)
        clean = old(inputs)
        others = other_sizes(inputs, free, lengths) if free else other_values(inputs, non_finite)
        for feeds in (inputs, *others):
            expected = None
            try:
                expected = old(feeds)
                actual = new(feeds)
            except REFUSALS:
                assert feeds is not inputs
                assert is_lax or expected is None
                continue
            is_made_up = clamps and not all(np.isfinite(x).all() for x in feeds.values())
            for result, wanted, before in zip(actual, expected, clean, strict=True):
                assert_same(result, wanted, before if is_made_up else None)
        if has_device_nodes(adapted):  # The emulator would compile for each size.
            break


def test_every_rule_and_step_has_a_case(monkeypatch):
    used, apply = set(), rules._apply
    monkeypatch.setattr(
        rules, "_apply", lambda rule, site: apply(rule, site) and not used.add(rule)
    )
    for key, step in STEPS.items():
        monkeypatch.setitem(
            STEPS, key, lambda form, key=key, step=step: step(form) or used.add(key)
        )
    # onnxruntime cannot run this one; the tests of deploy models check its cure.
    whole_offset = graph("", [node("AscendQuant", "x", "y", scale=2.0, offset=3)])
    for each in (*FINDINGS, *LOWERED, *GRAPHS, *NODES, EXPANDED[0], whole_offset):
        rewritten(each.values[0])
    assert {*RULES, *ai_core.rules_for(find_chip(SOC)), *STEPS} - used == set()
    assert "int64" in {rule.kind for rule in used if isinstance(rule, rules.Rule)}
