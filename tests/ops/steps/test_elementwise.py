"""Each elementwise form against its steps in NumPy, on every finite fp16 value."""

import math

import numpy as np
import pytest
from onnx import helper

from npu_emu import Numerics, ops
from npu_emu.layout import pack, unpack
from npu_emu.ops.elementwise.arithmetic import Log
from tests.support.nodes import Stored
from tests.support.oracle import make_model
from tests.support.steps import (
    EVERY_HALF,
    FAST,
    PRECISE,
    SOCS,
    Half,
    assert_takes_steps,
    estimate,
    estimate_rsqrt,
    halves,
    load,
    on_chip,
)

pytestmark = [pytest.mark.optimised, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

X = EVERY_HALF.astype(np.float64)
erf = np.vectorize(math.erf)

FORMULAS = {
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "Gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "Tanh": np.tanh,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Swish": lambda x: x / (1 + np.exp(-x)),
    "LeakyRelu": lambda x: np.where(x > 0, x, 0.01 * x),
    "Sqrt": np.sqrt,
    "Erf": erf,
    "Sin": np.sin,
    "Cos": np.cos,
}


def by_estimate(h, s):
    return h(estimate(s))


def refined(h, s):
    return h.refined(s)


def divided(h, s):
    return h(1 / s)


def sigmoid(inverse):
    return lambda h, x: inverse(h, h(h(np.exp(-x)) + 1))


def polynomial(h, x):
    square = h(x * x)
    inner = h(h(square * h(0.000207697530)) + h(-0.0102459298))
    return np.clip(h(0.5 + h(x * h(h(square * inner) + h(0.229270815)))), 0, 1)


def mish(inverse):
    def steps(h, x):
        t = h(h(np.exp(x)) + 1)
        return x * h(1 - 2 * inverse(h, h(h(t * t) + 1)))

    return steps


def mish_by_division(h, x):
    t = h(h(np.exp(x)) + 1)
    return x * h(1 - h(2 / h(h(t * t) + 1)))


def tanh_gelu(h, x):
    return x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))


def fp16_gelu(h, x):
    y = h(h(x + h(h(h(x * x) * x) * h(0.044715))) * h(1.5957691))
    return h(x * h.refined(h(h(np.exp(-abs(y))) + 1))) * h(np.exp(np.minimum(y, 0)))


def parabola(h, x):
    d = h(np.minimum(abs(h(x * h(0.70710678))), h(1.769)) - h(1.769))
    return x * h(np.sign(x) * h(0.5 - h(h(0.1444) * h(d * d))) + 0.5)


def tanh(h, x):
    e = h(np.exp(h(-2 * abs(x))))
    return h(x - h(x * e)) * h.refined(h(h(1 + e) * h(abs(x) + 2**-14)))


def softplus(h, x):
    def log1p_exp(v):
        return h(np.log(h(1 + h(np.exp(v)))))

    up, down = np.maximum(x, 0), np.minimum(x, 0)
    return h(h(log1p_exp(-up) + up) + log1p_exp(down)) - h(math.log(2))


def three_terms(x, bell):
    t = 1 / (1 + 0.47047 * abs(x))
    return np.sign(x) * (1 - (0.3480242 * t - 0.0958798 * t**2 + 0.7478556 * t**3) * bell)


def periodic(first_power, period, terms, narrows):
    def steps(h, x):
        turns = np.float32(x) * np.float32(1 / period)
        count = np.rint(h(turns) if narrows else turns)
        rest = x - np.float32(count) * np.float32(period)
        powers = enumerate(range(first_power, first_power + 2 * terms, 2))
        series = sum((-1) ** k * rest**n / math.factorial(n) for k, n in powers)
        return series * (1 - 2 * (count % 2) if first_power else 1)

    return steps


@pytest.mark.parametrize(
    ("op_type", "chip", "mode", "steps"),
    [
        ("Sigmoid", "310", None, sigmoid(refined)),
        ("Sigmoid", "310B", None, sigmoid(refined)),
        ("Sigmoid", "910", None, sigmoid(divided)),
        ("Sigmoid", "310B", FAST, sigmoid(by_estimate)),
        ("Sigmoid", "910B", FAST, sigmoid(divided)),
        ("Sigmoid", "310P", FAST, polynomial),
        *(("Mish", chip, None, mish(by_estimate)) for chip in SOCS),
        ("Mish", "310B", PRECISE, mish(refined)),
        ("Mish", "310P", PRECISE, mish(refined)),
        ("Mish", "910B", PRECISE, mish_by_division),
        ("Gelu", "910B", None, tanh_gelu),
        ("Gelu", "310", None, fp16_gelu),
        ("Gelu", "310P", FAST, parabola),
        ("Tanh", "310", None, tanh),
        ("Softplus", "310", None, softplus),
        ("Elu", "310", None, lambda h, x: np.where(x > 0, x, h(np.exp(x)) - 1)),
        ("Swish", "310", None, lambda h, x: x / (1 + h(np.exp(np.minimum(-x, h(11.089)))))),
        ("LeakyRelu", "910B", None, lambda h, x: np.where(x > 0, x, h(0.01) * x)),
        ("Sqrt", "310", None, lambda h, x: 1 / estimate_rsqrt(x)),
        ("Erf", "310", None, lambda h, x: three_terms(x, h(np.exp(h(-x * x))))),
    ],
)
def test_a_form_takes_its_steps(op_type, chip, mode, steps):
    h, found = Half(chip), on_chip(chip, op_type, EVERY_HALF, mode=mode, opset=24)
    # float32 cancels in 1 - exp(-x^2), which only the least values show.
    judged = abs(X) > (1e-2 if op_type == "Erf" else -1)
    expected, once = (h(y)[judged] for y in (steps(h, X), FORMULAS[op_type](X)))
    assert_takes_steps(found[judged], expected, once)


@pytest.mark.parametrize(
    ("op_type", "chip", "mode"),
    [
        ("Sigmoid", "310P", None),
        ("Sigmoid", "910B", None),
        ("Tanh", "310B", FAST),
        ("Sqrt", "310", PRECISE),
        ("Sqrt", "310P", None),
        ("Sin", "910B", None),
        ("Erf", "310B", None),
        ("Softplus", "310P", None),
    ],
)
def test_other_kernels_round_once(op_type, chip, mode):
    found = on_chip(chip, op_type, EVERY_HALF, mode=mode)
    assert_takes_steps(found, Half(chip)(FORMULAS[op_type](X)))


def test_the_erf_of_a_310p_is_a_fit():
    x = X[(abs(X) > 0.01) & (abs(X) < 4)]
    h, found = Half("310P"), on_chip("310P", "Erf", x.astype(np.float16))
    assert_takes_steps(found, h(three_terms(x, np.exp(-x * x))), h(erf(x)), share=0.01)


@pytest.mark.parametrize("chip", ["310P", "310"])
@pytest.mark.parametrize(
    ("op_type", "series"), [("Sin", (1, math.pi, 6)), ("Cos", (0, 2 * math.pi, 8))]
)
def test_sine_and_cosine_reduce_by_one_float32_pi(op_type, series, chip):
    x = X[abs(X) > 1000]
    h, found = Half(chip), on_chip(chip, op_type, x.astype(np.float16))
    expected = h(periodic(*series, narrows=chip == "310")(h, x))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
    assert abs(expected - FORMULAS[op_type](x)).max() > 1e-3


@pytest.mark.parametrize(
    ("op_type", "chip", "mode", "x", "expected"),
    [
        ("Mish", "910B", None, [-10, -100], [-10 / 512, -100 / 512]),
        ("Sigmoid", "310B", None, [-12, -30], [2**-16, 2**-16]),
        ("Sigmoid", "310P", FAST, [-5, 5], [0, 1]),
        ("Sqrt", "310", None, [1, 0], [1 + 2**-9, 0]),
    ],
)
def test_the_values_that_the_manual_quotes(op_type, chip, mode, x, expected):
    assert on_chip(chip, op_type, np.float16(x), mode=mode, opset=18).tolist() == expected


def test_float32_keeps_the_estimate_of_mish_and_high_precision_drops_it():
    x = np.float32([-100, -10, 1])
    leaky, sound = (
        on_chip("910B", "Mish", x, mode=mode, opset=18, precision="origin")
        for mode in (None, PRECISE)
    )
    np.testing.assert_allclose(leaky[:2], x[:2] / 512, rtol=1e-6)
    np.testing.assert_allclose(sound, FORMULAS["Mish"](x.astype(float)), atol=1e-6)


@pytest.mark.parametrize(("op_type", "dtype"), [("Tanh", np.float32), ("Mish", np.float64)])
def test_a_wide_dtype_with_no_form_follows_the_formula(op_type, dtype):
    x = np.linspace(-12, 12, 97, dtype=dtype)
    found = on_chip("310", op_type, x, opset=18, precision="origin")
    np.testing.assert_allclose(found, FORMULAS[op_type](x.astype(float)), rtol=1e-5)


@pytest.mark.parametrize(("fusion", "steps"), [(True, sigmoid(refined)), (False, None)])
def test_a_sigmoid_in_the_kernel_of_a_product_stays_in_fp16(fusion, steps):
    x, h = halves(64, 16, scale=4), Half("310P")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["p"]), helper.make_node("Sigmoid", "p", "y")]
    model = load(
        make_model(nodes, {"x": x}, weights={"w": np.eye(16, dtype="e")}), "310P", fusion=fusion
    )
    once = h(FORMULAS["Sigmoid"](x.astype(float)))
    expected = (steps(h, x.astype(float)), once) if steps else (once,)
    assert_takes_steps(model(x)["y"], *expected)
    *_, (_, traced) = model.trace(x)
    assert_takes_steps(traced[0].data, *expected)


def test_a_310_divides_by_a_refined_reciprocal():
    a, h = halves(len(X), scale=0.01), Half("310")
    found = ops.RealDiv()(a, EVERY_HALF, numerics=Numerics("Ascend310"))
    assert_takes_steps(found.data, h(a * h.refined(X)), h(a / X), share=0)


@pytest.mark.parametrize("constant", [False, True])
def test_a_310_raises_by_an_fp16_logarithm(constant):
    h, y = Half("310"), np.float16([4])
    found = on_chip("310", "Pow", EVERY_HALF, Stored(y) if constant else y)
    expected = np.where(X == 0, 0, h(np.exp(h(4 * h(np.log(abs(X)))))))
    assert_takes_steps(found, expected, h(X**4))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_pow_has_no_nan_and_no_inf_on_a_310p(dtype):
    x, y = np.array([[-4, -2, -2, 0, 0, 0, 9], [1.5, 3, -2, -1, 0, 2, 0.5]], dtype)
    old, new = (on_chip(chip, "Pow", x, y, precision="origin") for chip in ("310P", "910B"))
    assert old.tolist() == [-16, -8, 0.25, 0, 1, 0, 3]
    np.testing.assert_array_equal(new, [np.nan, -8, 0.25, np.inf, 1, 0, 3])


def test_log_has_a_floor_only_in_nz():
    x, numerics = np.float16([[0, 2**-24, 1, 4]]), Numerics("Ascend910B1")
    in_nz, plain = (unpack(Log()(v, numerics=numerics)) for v in (pack(x, "FRACTAL_NZ"), x))
    np.testing.assert_array_equal(in_nz, np.float16(np.log([[2**-23, 2**-23, 1, 4]])))
    np.testing.assert_array_equal(plain, np.float16(np.log(x.astype(float))))


@pytest.mark.parametrize(("precision", "expected"), [("force_fp16", 3), ("reference", 1)])
def test_clip_with_crossed_bounds(precision, expected):
    x, low, high = np.float32([0, 2, 5]), np.float32(3), np.float32(1)
    assert set(on_chip("310P", "Clip", x, low, high, precision=precision)) == {expected}


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_cast_to_a_byte_truncates_and_wraps(dtype):
    x = np.float16([-300.75, -1.5, 0.9, 127.9, 200, 256, 1000])
    found = ops.Cast(dtype)(x, numerics=Numerics("Ascend310P3")).data
    np.testing.assert_array_equal(found, np.trunc(x).astype(np.int64).astype(dtype))
