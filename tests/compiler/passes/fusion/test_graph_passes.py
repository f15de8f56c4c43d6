"""Each fusion against a NumPy model of its roundings, and near misses that must not fuse."""

import math

import jax
import numpy as np
import pytest
from onnx import TensorProto

import npu_emu as npu
from npu_emu.compiler.passes.fusion.graph_passes import RULES
from npu_emu.target.atc.fusions import ALL_PASSES, PASSES, UNSWITCHABLE
from tests.support.faults import step
from tests.support.oracle import assert_close, make_model, normal, run_onnxruntime
from tests.support.steps import estimate

f32 = np.float32
IMAGE, ROWS = normal(1, 3, 4, 4), normal(4, 16)
W, B = normal(5, 3, 1, 1), normal(5)
STATISTICS = {"g": normal(5, seed=1), "beta": normal(5, seed=2), "mean": normal(5, seed=3)}
STATISTICS["var"] = np.abs(normal(5, seed=4))
SCALARS = {"one": 1, "half": 0.5, "two": 2, "three": 3, "root": math.sqrt(2), "eps": 1e-5}
SCALARS |= {"cubic": 0.044715, "slope": math.sqrt(2 / math.pi)}


def h(x):
    """Rounded to fp16, and held in float64."""
    return np.asarray(x).astype(np.float16).astype(np.float64)


def network(nodes, x, outputs=None, **weights):
    known = {name: f32(value) for name, value in SCALARS.items()} | STATISTICS | weights
    read = {name for node in nodes for name in node.input}
    return make_model(nodes, {"x": x}, outputs, {n: w for n, w in known.items() if n in read})


def fused(nodes, x, outputs=None, options=None, **weights):
    """The model, and its own lowered nodes as (op type, origins)."""
    model = npu.load(network(nodes, x, outputs, **weights), **{"fusion": True} | (options or {}))
    return model, [(n.op_type, *n.origins) for n in model.lower(x).nodes if not n.inserted]


def assert_rounds_as(model, x, expected):
    """All but a few elements have the same bits; float32's own sums may tip those."""
    [actual] = model(x).values()
    assert (actual == expected).mean() > 0.97
    np.testing.assert_allclose(actual, expected, rtol=2**-10, atol=2**-24)


def convolved(x, w, b):
    return np.einsum("nchw,oc->nohw", h(x), h(w)[:, :, 0, 0]) + h(b)[:, None, None]


CONV, TAIL = step("Conv", "x w b", "conv"), step("Neg", "@last", "neg")


@pytest.mark.parametrize(("epsilon", "used"), [(1e-3, 1e-3), (1e-12, 1e-5)])
@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_batch_norm_folds_in_float32_and_is_narrowed_once(op_type, epsilon, used):
    norm = step("BatchNormalization", "@conv g beta mean var", "last", epsilon=epsilon)
    stored, var = W if op_type == "Conv" else W.swapaxes(0, 1), f32([1e-5, 1, 2, 3, 4])
    model, nodes = fused(
        [step(op_type, "x w b", "conv"), norm, TAIL], IMAGE, w=stored, b=B, var=var
    )
    assert nodes[0][1:] == ("conv", "last")
    k = STATISTICS["g"] / np.sqrt(var + f32(used))
    bias = (B - STATISTICS["mean"]) * k + STATISTICS["beta"]
    assert_rounds_as(model, IMAGE, -h(convolved(IMAGE, W * k[:, None, None, None], bias)))


def test_a_pad_a_factor_and_an_addend_join_a_convolution():
    w, addend = normal(5, 3, 2, 2), normal(1, 5, 1, 1)
    nodes = [
        step("Pad", "x pads", "pad"),
        step("Conv", "@pad w", "conv"),
        step("Mul", "three @conv", "scale"),
        step("Add", "@scale addend", "last"),
        TAIL,
    ]
    model, lowered = fused(
        nodes, IMAGE, w=w, addend=addend, pads=np.int64([0, 0, 1, 0, 0, 0, 0, 1])
    )
    assert lowered[0] == ("Conv2D", "conv", "pad", "scale", "last")
    padded, expected = np.pad(h(IMAGE), [(0, 0), (0, 0), (1, 0), (0, 1)]), np.zeros((1, 5, 4, 4))
    for i, j in np.ndindex(4, 4):
        expected[0, :, i, j] = (padded[0, :, i : i + 2, j : j + 2] * h(3 * w)).sum((1, 2, 3))
    assert_rounds_as(model, IMAGE, -h(expected + h(addend)))


PRODUCT, BIAS = normal(16, 8), 5 * normal(8)


@pytest.mark.parametrize(
    ("nodes", "bias", "off", "rounds_product"),
    [
        ([step("MatMul", "x w", "mm"), step("Add", "b @mm", "last")], BIAS, {}, False),
        ([step("MatMul", "x w", "mm"), step("Add", "@mm b", "last")], BIAS[None], {}, True),
        ([step("Gemm", "x w b", "last")], BIAS, {}, False),
        ([step("Gemm", "x w b", "last")], BIAS[None], {}, True),
        ([step("Gemm", "x w b", "last")], BIAS, {"MatMulBiasAddFusionPass": False}, True),
    ],
)
def test_a_bias_of_rank_1_is_added_before_the_rounding(nodes, bias, off, rounds_product):
    model, _ = fused([*nodes, TAIL], ROWS, options={"fusion": off}, w=PRODUCT, b=bias)
    product = h(ROWS) @ h(PRODUCT)
    assert (h(product + h(bias)) != h(h(product) + h(bias))).mean() > 0.1
    assert_rounds_as(model, ROWS, -h((h(product) if rounds_product else product) + h(bias)))


@pytest.mark.parametrize(
    ("node", "x", "w", "soc", "is_rounded"),
    [
        (step("MatMul", "x w", "cube"), ROWS, PRODUCT, "Ascend310P3", False),
        (step("Conv", "x w", "cube"), IMAGE, W, "Ascend910B1", False),
        (step("Conv", "x w", "cube"), IMAGE, W, "Ascend310P3", True),
    ],
)
def test_a_cube_result_that_is_cast_to_float32_is_not_rounded(node, x, w, soc, is_rounded):
    exact = h(x) @ h(w) if x is ROWS else convolved(x, w, np.zeros(5))
    [actual] = fused([node], x, options={"soc": soc}, w=w)[0](x).values()
    assert_close(actual, f32(h(exact) if is_rounded else exact))


def layer_norm(square=None, affine=True, epsilon="eps", axes=(-1,)):
    nodes = [
        step("ReduceMean", "x", "mean", axes=[-1]),
        step("Sub", "x @mean", "centre"),
        *(square or [step("Pow", "@centre two", "square")]),
        step("ReduceMean", "@square", "variance", axes=axes),
        step("Add", f"@variance {epsilon}", "shift"),
        step("Sqrt", "@shift", "deviation"),
        step("Div", "@centre @deviation", "norm"),
    ]
    return [*nodes, step("Mul", "gamma @norm", "scale"), step("Add", "@scale delta", "sum")][
        : None if affine else -2
    ]


AFFINE = {"gamma": normal(16, seed=1), "delta": normal(16, seed=2)}
WIDE_ROWS = 150 * ROWS  # fp16 holds their variances, but not all their squares.
TWO_SUBS = [step("Sub", "x @mean", "again"), step("Mul", "@again @again", "square")]


@pytest.mark.parametrize(
    ("nodes", "name"),
    [
        (layer_norm(), "LayerNormONNXFusionPass"),
        (layer_norm(affine=False), "LayerNormONNXFusionPass"),
        (layer_norm(TWO_SUBS), "LayerNormONNXMULFusionPass"),
    ],
)
def test_the_squares_of_a_layer_norm_in_parts_no_longer_overflow(nodes, name):
    x = WIDE_ROWS
    model, lowered = fused(nodes, x, **AFFINE)
    assert lowered == [("LayerNorm", *(node.name for node in nodes))]
    assert [note.name for note in model.lower(x).fusions] == [name]
    centred = h(x) - h(h(x).mean(1, keepdims=True))
    assert abs(centred).max() > 256
    expected = centred / np.sqrt(h((centred**2).mean(1, keepdims=True)) + 1e-5)
    if nodes[-1].name == "sum":
        expected = expected * h(AFFINE["gamma"]) + h(AFFINE["delta"])
    assert_rounds_as(model, x, h(expected))


def halved(curve, half_first=True):
    if half_first:
        tail = [step("Mul", "x half", "halve"), step("Mul", "@halve @raise", "last")]
    else:
        tail = [step("Mul", "@raise x", "times"), step("Mul", "@times half", "last")]
    return [*curve, step("Add", "@curve one", "raise"), *tail]


ERF = [step("Div", "x root", "scaled"), step("Erf", "@scaled", "curve")]
TANH = [
    step("Pow", "x three", "cube"),
    step("Mul", "@cube cubic", "term"),
    step("Add", "x @term", "inner"),
    step("Mul", "@inner slope", "scaled"),
    step("Tanh", "@scaled", "curve"),
]


def device_gelu(x):
    return x / (1 + np.exp(-1.5957691 * (x + 0.044715 * x**3)))


def fast_gelu(x):
    distance = h(np.minimum(np.abs(h(h(math.sqrt(0.5)) * x)), h(1.769)) - h(1.769))
    return x * h(np.sign(x) * h(0.5 - h(h(0.1444) * h(distance**2))) + 0.5)


@np.errstate(over="ignore")
def device_mish(x):
    return x * h(1 - 2 * h(estimate(h(h(h(h(np.exp(x)) + 1) ** 2) + 1))))


MISH = [
    step("Softplus", "x", "soft"),
    step("Tanh", "@soft", "tanh"),
    step("Mul", "@tanh x", "last"),
]
FAST = {"implementation_modes": {"OpType::Gelu": "high_performance"}}


@pytest.mark.parametrize(
    ("nodes", "options", "op_type", "formula"),
    [
        (halved(ERF), {}, "Gelu", device_gelu),
        (halved(ERF, half_first=False), {}, "Gelu", device_gelu),
        (halved(TANH), {}, "Gelu", device_gelu),
        (halved(ERF), FAST, "Gelu", fast_gelu),
        (MISH, {}, "Mish", device_mish),
        ([step("Pow", "x two", "last")], {}, "Square", np.square),
        ([step("Div", "x three", "last")], {}, "Muls", lambda x: x * h(1 / 3)),
    ],
)
def test_elementwise_formulas(nodes, options, op_type, formula):
    x = 2 * ROWS
    model, lowered = fused(nodes, x, options=options)
    assert [(kind, set(origins)) for kind, *origins in lowered] == [
        (op_type, {n.name for n in nodes})
    ]
    assert_rounds_as(model, x, h(formula(h(x))))


def cast(source, name, to):
    return step("Cast", source, name, to=getattr(TensorProto, to))


@pytest.mark.parametrize(
    ("x", "nodes", "expected", "unfused"),
    [
        (f32([1.0001]), [cast("x", "a", "FLOAT16"), cast("@a", "b", "FLOAT")], 1.0001, 1),
        (f32([1.5]), [cast("x", "a", "INT32"), cast("@a", "b", "FLOAT")], 1, 1),
        (np.int32([2049]), [cast("x", "a", "BFLOAT16"), cast("@a", "b", "FLOAT16")], 2048, 2048),
        (np.int32([257]), [cast("x", "a", "BFLOAT16"), cast("@a", "b", "FLOAT16")], 257, 256),
        (
            np.int32([3001]),
            [cast("x", "a", "FLOAT"), step("Abs", "@a", "abs"), cast("@abs", "b", "INT32")],
            3001,
            3000,
        ),
    ],
)
def test_casts(x, nodes, expected, unfused):
    for fusion, value in {True: expected, False: unfused}.items():
        assert npu.load(network(nodes, x), fusion=fusion)(x)["b_out"] == f32(value)


NORM = step("BatchNormalization", "@conv g beta mean var", "norm")
PAD = [step("Pad", "x pads", "pad"), step("Conv", "@pad w b", "conv")]
NEAR_MISSES = {
    "'conv' is also used elsewhere": ([CONV, NORM], IMAGE, ["conv_out", "norm_out"]),
    "factor has the shape [1, 5, 1, 1]": ([CONV, step("Mul", "@conv column", "mul")], IMAGE),
    "it adds [4]": ([CONV, step("Add", "@conv row", "add")], IMAGE),
    "not below the kernel's height": (PAD, IMAGE),
    "'deviation' is also used": (layer_norm(), ROWS, ["sum_out", "deviation_out"]),
    "epsilon is above 0.1": (layer_norm(epsilon="half"), ROWS),
    "over different axes": (layer_norm(axes=[0, 1]), ROWS),
    "not by the constant 2": (layer_norm([step("Pow", "@centre three", "square")]), ROWS),
    "expects Pow(d, 2)": (layer_norm([step("Mul", "@centre @centre", "square")]), ROWS),
    "it multiplies": (halved([step("Mul", "x inverse", "scaled"), ERF[1]]), ROWS),
    "2.0 in place of 1.41421": (halved([step("Div", "x two", "scaled"), ERF[1]]), ROWS),
}


@pytest.mark.parametrize("obstacle", NEAR_MISSES)
def test_a_near_miss_does_not_fuse_and_says_why(obstacle):
    nodes, x, *outputs = NEAR_MISSES[obstacle]
    weights = {"w": W, "b": B, "column": normal(1, 5, 1, 1), "row": normal(4), **AFFINE}
    weights |= {"pads": np.int64([0, 0, 1, 1, 0, 0, 1, 1]), "inverse": f32(0.7071)}
    model, lowered = fused(nodes, x, *outputs, **weights)
    assert max(map(len, lowered)) == 2
    [note] = (note for note in model.lower(x).fusions if note.obstacle)
    assert obstacle in note.obstacle
    assert obstacle in str(model.lower(x))


def test_every_pass_that_is_said_to_be_modelled_has_a_rule():
    elsewhere = {
        "CastRemovePass",
        "ForceFp16CastFusionPass",
        "MatmulCastFusionPass",
        "FIXPIPEFUSIONPASS",
        "V200RequantFusionPass",
    }
    graph_passes = {name for name in ALL_PASSES if PASSES[name].section == "GraphFusion"}
    assert {rule.name for rule in RULES} == graph_passes - UNSWITCHABLE - elsewhere


BLOCK = [CONV, NORM, step("Relu", "@norm", "relu")]


def test_parameters_and_their_gradients_survive():
    source = network(BLOCK, IMAGE, w=W, b=B)

    def gradients(fusion):
        model = npu.load(source, precision="reference", fusion=fusion)
        return jax.jit(jax.grad(lambda p: model.apply(p, IMAGE)["relu_out"].sum()))(model.params)

    expected, actual = gradients(False), gradients(True)
    assert actual.keys() == {"w", "b", "g", "beta"}
    for name, slope in expected.items():
        assert_close(actual[name], slope, 1e-4)
    model = npu.load(source, precision="reference", fusion=True)
    assert_close(model(IMAGE)["relu_out"], run_onnxruntime(source, {"x": IMAGE})["relu_out"])


@pytest.mark.slow
def test_the_checks_and_keep_dtype_work_on_a_fused_graph():
    model, lowered = fused(BLOCK, IMAGE, w=W, b=B)
    assert lowered == [("Conv2D", "conv", "norm", "relu")]
    report = npu.compare(model, IMAGE)
    assert report.ok
    assert [(row.node, row.metrics.agree) for row in report.nodes] == [
        ("norm", True),
        ("relu", True),
    ]
    assert npu.check_tiling(model, IMAGE, tiles=2).ok
    kept, _ = fused(BLOCK, IMAGE, options={"keep_dtype": ["norm"]}, w=W, b=B)
    assert next(n for n in kept.lower(IMAGE).nodes if n.name == "conv").inputs[1].dtype == f32


def test_a_fault_that_only_folding_makes_is_blamed_and_mended():
    """The folded filter is beyond fp16, though the filter and the result are not."""
    x, options = IMAGE / 1000, {"w": 1000 * W, "b": B, "var": np.full(5, 1e-5, "f")}
    assert npu.compare(npu.load(network(BLOCK, x, **options), fusion=False), x).ok
    model, _ = fused(BLOCK, x, **options)
    report = npu.compare(model, x)
    assert report.first_bad == "conv"
    assert "fused by ConvBatchnormFusionPass" in str(report)
    assert npu.suggest_keep_dtype(model, x) == ["conv"]


@pytest.mark.parametrize(
    ("nodes", "note"),
    [
        (layer_norm(), "LayerNormONNXFusionPass fuses it, and the outputs then pass"),
        (layer_norm(epsilon="half"), "with its neighbours, but its epsilon is above 0.1"),
    ],
)
def test_compare_says_whether_a_fault_would_vanish_under_fusion(nodes, note):
    report = npu.compare(npu.load(network(nodes, WIDE_ROWS, **AFFINE), fusion=False), WIDE_ROWS)
    assert report.first_bad == "square"
    assert [note in line for line in report.notes] == [True]


def test_a_fast_gelu_is_named_by_any_of_its_nodes_and_leaves_the_reference_alone():
    inputs = {"x": np.linspace(-4, 4, 64, dtype=np.float32)}
    numbers = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    nodes = [
        step("Div", "x root", "scaled"),
        step("Erf", "@scaled", "erf"),
        step("Add", "@erf one", "sum"),
        step("Mul", "x @sum", "twice"),
        step("Mul", "@twice half", "last"),
    ]
    source = make_model(nodes, inputs, weights=numbers)
    options = {"fusion": True, "implementation_modes": {"erf": "high_performance"}}
    exact = run_onnxruntime(source, inputs)["last_out"]
    assert np.abs(npu.load(source, **options)(inputs)["last_out"] - exact).max() > 0.01
    reference = npu.load(source, precision="reference", **options)(inputs)["last_out"]
    np.testing.assert_allclose(reference, exact, atol=1e-6)
