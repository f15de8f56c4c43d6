import numpy as np
import pytest

from tests.support.nodes import (
    assert_fp16_is_near_onnxruntime,
    case,
    integers,
    lowered,
    one_node,
    run,
    scalar,
)
from tests.support.oracle import assert_matches_onnxruntime, normal

X = normal(2, 19, 3, 2)
BY_CHANNEL = normal(19, 1, 1)
WHOLE = integers(-9, 9, 4, 5, dtype=np.int32)
DIVISORS = np.int32([-4, -3, 2, 3, 7])

FLOATS = [
    case("Clip", 7, X, min=-0.5, max=0.7, blocked=True),
    case("Clip", 10, X, max=0.1),
    case("Clip", 11, X, None, scalar(0.2), blocked=True),
    case("Clip", 13, X, scalar(-0.5), scalar(0.5)),
    case("PRelu", 9, X, BY_CHANNEL, blocked=True),
    case("LeakyRelu", 7, X, alpha=0.3, blocked=True),
    case("Selu", 7, X, blocked=True),
    case("Celu", 12, X, alpha=2.0),
    case("HardSigmoid", 7, X, alpha=0.4, beta=0.3, blocked=True),
    case("Softplus", 7, 30 * X, blocked=True),
    case("Shrink", 9, X, bias=0.2, lambd=0.6),
    case("Gelu", 20, X, approximate="tanh"),
    case("Max", 8, X, BY_CHANNEL, normal(2), blocked=True),
    case("Mean", 8, X, BY_CHANNEL, normal(2), blocked=True),
    case("Mod", 10, X, BY_CHANNEL, fmod=1, blocked=True),
    case("Where", 9, BY_CHANNEL > 0, X, normal(2)),
    case("Less", 7, X, BY_CHANNEL, blocked=True),
    case("Round", 11, np.arange(-3, 3, 0.5, np.float32)),
]
OTHERS = [
    case("Mod", 10, WHOLE, DIVISORS),
    case("Mod", 13, WHOLE, DIVISORS, fmod=1),
    case("Clip", 13, X, scalar(0.5), scalar(-0.5)),  # A chip gives the other bound.
    case("Clip", 12, WHOLE, scalar(-2, np.int32), scalar(3, np.int32)),
    case("Relu", 14, WHOLE),
    case("Shrink", 9, WHOLE, bias=1.5, lambd=2.0),
    case("Equal", 7, WHOLE, DIVISORS),
    case("Min", 12, WHOLE.astype(np.int64) << 40, DIVISORS.astype(np.int64)),
    case("Xor", 7, WHOLE > 0, DIVISORS > 0),
    case("BitShift", 11, WHOLE.astype(np.uint8), np.uint8([0, 1, 2, 3, 7]), direction="RIGHT"),
    case("IsInf", 10, np.float32([np.inf, -np.inf, np.nan, 1]), detect_positive=0),
    case("Cast", 9, X, to=9, blocked=True),
    case("CastLike", 15, 5 * X, WHOLE, blocked=True),
]


@pytest.mark.parametrize(("model", "inputs"), FLOATS + OTHERS)
def test_matches_onnxruntime(model, inputs):
    assert_matches_onnxruntime(model, inputs)


@pytest.mark.parametrize(("model", "inputs"), FLOATS)
def test_in_fp16(model, inputs):
    assert_fp16_is_near_onnxruntime(model, inputs)


def test_a_comparison_stays_in_its_blocks():
    [result] = lowered(*one_node("Less", 13, X, BY_CHANNEL, blocked=True)).outputs
    assert (result.format.name, result.dtype) == ("NC1HWC0", bool)


def test_bitcast_sees_the_bits_of_the_model_in_every_mode():
    [bits] = run(*one_node("BitCast", 26, X, to=6), precision="force_fp16")
    np.testing.assert_array_equal(bits, X.view(np.int32), strict=True)


@pytest.mark.parametrize(
    ("round_mode", "saturate", "exponents"),
    [
        ("up", 1, [-127, -127, -126, 0, 1, 1, 127, 127]),
        ("down", 1, [-127, -127, -127, 0, 0, 0, 127, 127]),
        ("nearest", 1, [-127, -127, -127, 0, 0, 1, 127, 127]),
        ("up", 0, [np.nan, -127, -126, 0, 1, 1, np.nan, np.nan]),
    ],
)
def test_cast_to_a_power_of_two(round_mode, saturate, exponents):
    x = np.float32([0, 2**-127, 1.25 * 2**-127, 1, 1.49, 1.5, 3e38, np.inf])
    [y] = run(*one_node("Cast", 24, x, to=24, round_mode=round_mode, saturate=saturate))
    np.testing.assert_array_equal(y.astype(float), 2.0 ** np.array(exponents))
