import json

import jax
import numpy as np
import pytest

from npu_emu import NpuEmuError, instructions, ops
from npu_emu.target.numerics import fixpipe
from tests.support.oracle import normal

pytestmark = pytest.mark.optimised


@pytest.fixture(scope="module")
def printed(test_data):
    """For an operator, the inputs and outputs of each record of what Huawei has printed."""
    records = json.loads((test_data / "vectors/device_outputs.json").read_text())["records"]

    def of(op):
        found = [
            ({name: np.array(x, r["dtype"]) for name, x in r["inputs"].items()}, r["outputs"])
            for r in records
            if r["op"] == op
        ]
        assert found
        return found

    return of


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("Reciprocal", instructions.reciprocal),
        ("Rsqrt", instructions.rsqrt),
        ("Exp", lambda x: ops.Exp()(x).data),
    ],
)
def test_the_printed_functions_bit_for_bit(printed, name, function):
    for inputs, outputs in printed(f"{name} instruction"):
        assert np.asarray(function(**inputs)).tobytes() == np.float16(outputs["y"]).tobytes()


def test_the_printed_sum_saturates(printed):
    [(inputs, outputs)] = printed("ReduceSum instruction")
    total = float(instructions.reduce_sum(**inputs, saturate=True))
    # The example is worked in decimal, and fp16 has steps of 32 there.
    assert total == np.float16(65504) + (np.float16(-30000) + np.float16(100))
    assert abs(total - outputs["y"][0]) < 32
    assert instructions.reduce_sum(**inputs) == np.inf


def test_the_printed_operators(printed):
    for inputs, outputs in printed("FastGelu"):
        np.testing.assert_allclose(ops.FastGelu()(**inputs).data, outputs["y"], 0, 1e-4)
    for inputs, outputs in printed("FastGeluGrad"):
        np.testing.assert_allclose(ops.FastGeluGrad()(**inputs).data, outputs["z"], 0, 1e-6)
    for inputs, outputs in printed("DynamicQuant"):
        y, scale = ops.DynamicQuant()(**inputs)
        assert y.data.tolist() == outputs["y"]
        np.testing.assert_allclose(scale.data, outputs["scale"], 0, 5e-5)
    for inputs, outputs in printed("LayerNorm"):
        y, *_ = ops.LayerNorm(epsilon=1e-5)(inputs["x"], np.ones(4, np.float32))
        np.testing.assert_allclose(y.data, outputs["y"], 0, 1e-3)


def test_the_printed_words_hold_nothing_but_a_scale_and_an_offset(printed):
    [(_, outputs)] = printed("TransQuantParamV2")
    with jax.enable_x64(True):
        scale, offset = jax.jit(fixpipe.unpack_scale)(np.uint64(outputs["y"]))
    assert instructions.pack_scale(scale, offset).tolist() == outputs["y"]


def test_a_packed_scale_is_truncated_or_rounded_and_its_offset_is_clamped():
    scale = [1 + 3 / 4096]
    assert instructions.pack_scale(scale, [-1]).tolist() == [1 << 46 | 511 << 37 | 0x3F800000]
    rounded = instructions.pack_scale(scale, [999], round_mode=1)
    assert rounded.tolist() == [1 << 46 | 255 << 37 | 0x3F802000]


def tree(values):
    values = list(values)
    while len(values) > 1:
        values = [sum(values[at + 1 : at + 2], values[at]) for at in range(0, len(values), 2)]
    return values[0]


def in_order(x, order):
    """Python loops over the elements, each of which is a NumPy vector of separate sums."""
    values, repeat = list(x.T), 256 // x.itemsize
    if order in ("tree", "repeats"):
        parts = [tree(values[at : at + repeat]) for at in range(0, len(values), repeat)]
        return tree(parts) if order == "tree" else sum(parts[1:], parts[0])
    if order == "lanes":
        return tree(
            sum(values[lane + 64 :: 64], values[lane]) for lane in range(min(64, len(values)))
        )
    width = 2 ** int(np.log2(len(values)))
    while True:
        values = [sum(values[at + width :: width], values[at]) for at in range(width)]
        if width <= 64:
            return tree(values)
        width //= 2


@pytest.mark.parametrize(
    ("dtype", "length"), [pytest.param(np.float16, 601, marks=pytest.mark.slow), (np.float32, 333)]
)
def test_each_order_of_a_sum_of_squares_bit_for_bit(dtype, length):
    x, orders = normal(40, length, dtype=dtype), ("tree", "repeats", "halves", "lanes")
    sums = jax.jit(lambda x: [instructions.reduce_sum(x * x, order) for order in orders])(x)
    for order, actual in zip(orders, sums):
        np.testing.assert_array_equal(actual, in_order(x * x, order), order)
    assert len({np.asarray(actual).tobytes() for actual in sums}) == 4


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_estimates_follow_their_formulas(dtype):
    x = np.arange(1, 0x7C00, dtype=np.uint16).view(np.float16).astype(dtype)
    m, e = np.frexp(x.astype(np.float64))
    inverse = np.rint(256 / ((np.floor(512 * m) + 0.5) / 512)) * 2.0 ** (-e - 8)
    c = (np.floor(256 * m) + 0.5) / 256 / (1 + e % 2)
    root = np.rint(256 / np.sqrt(c)) * 2.0 ** (-np.ceil(e / 2) - 8)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(instructions.reciprocal(-x), -inverse.astype(dtype))
    np.testing.assert_array_equal(instructions.rsqrt(x), root.astype(dtype))


def test_the_estimates_at_the_ends():
    x = np.float16([0, np.inf, np.nan, -1, 1])
    near_one = 0.998046875
    np.testing.assert_array_equal(instructions.rsqrt(x), [np.inf, 0, np.nan, np.nan, near_one])
    np.testing.assert_array_equal(
        instructions.reciprocal(x), [np.inf, 0, np.nan, -near_one, near_one]
    )


def test_casts_to_integers_and_to_fp16():
    x = np.float32([-2.5, -0.4, 0.5, 1.5, 2, 2.6, 300, np.nan])
    expected = {
        "CAST_NONE": [-2, 0, 0, 2, 2, 3, 127, 0],
        "round": [-3, 0, 1, 2, 2, 3, 127, 0],
        "floor": [-3, -1, 0, 1, 2, 2, 127, 0],
        "ceil": [-2, 0, 1, 2, 2, 3, 127, 0],
        "trunc": [-2, 0, 0, 1, 2, 2, 127, 0],
        "odd": [-3, -1, 1, 1, 2, 3, 127, 0],
    }
    actual = jax.jit(lambda x: {mode: instructions.cast(x, "int8", mode) for mode in expected})(x)
    assert {mode: y.tolist() for mode, y in actual.items()} == expected
    assert instructions.cast([2049, -2049], "fp16", "CAST_ROUND").tolist() == [2050, -2050]
    assert instructions.cast([3e9, -3e9], "int32").tolist() == [2**31 - 1, -(2**31)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: instructions.reduce_sum([1.0], "pairs"), "unknown order"),
        (lambda: instructions.reduce_sum(1.0), "must have an axis"),
        (lambda: instructions.rsqrt(np.ones(2)), "x must be float16 or float32, not float64"),
        (lambda: instructions.reciprocal("one"), "x takes an array"),
        (lambda: instructions.cast([1.0], "fp16", "up"), "unknown mode"),
        (lambda: instructions.cast([1.0], "bool"), "dtype takes"),
        (lambda: instructions.pack_scale([1, 2], [1, 2, 3]), "one shape"),
        (lambda: jax.jit(instructions.pack_scale)(1.0), "outside jax.jit"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(NpuEmuError, match=message):
        call()
