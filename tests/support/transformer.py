"""Plain float64 NumPy for the transformer operators, and a comparison in steps of a dtype."""

import math

import ml_dtypes
import numpy as np

from npu_emu.layout import Tensor
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64

DTYPES = [FLOAT16, BFLOAT16, FLOAT32, FLOAT64]


def wide(x):
    return np.asarray(x.data if isinstance(x, Tensor) else x).astype(np.float64)


def rounded(x, dtype):
    return np.asarray(x).astype(dtype).astype(np.float64)


def assert_rounds(actual, expected, dtype, steps=1):
    """`actual` has `dtype`, and is what float64 `expected` rounds to.

    A kernel works in float32, so a 16-bit value near a tie may land `steps` away. That may happen
    to 1% of them; a rounding that is missing or too many moves about a quarter.
    """
    assert (actual.desc.dtype, actual.desc.origin_shape) == (dtype, expected.shape)
    actual, eps = wide(actual), float(ml_dtypes.finfo(dtype).eps)
    size = np.abs(expected).max()
    if np.dtype(dtype).itemsize > 2:
        np.testing.assert_allclose(actual, expected, rtol=16 * eps, atol=4 * eps * size)
    else:
        expected = rounded(expected, dtype)
        np.testing.assert_allclose(actual, expected, rtol=steps * eps, atol=1e-6 * size)
        assert np.mean(actual != expected) <= 0.01


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x, approximate=1):
    if approximate:
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def gelu_slope(x, approximate=1):
    if approximate:
        return complex_slope(gelu, x)
    return np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2 + x * np.exp(-x * x / 2) / math.tau**0.5


def complex_slope(function, x):
    """The derivative of an elementwise function to full precision, by an imaginary step."""
    return function(x + 1e-30j).imag / 1e-30


def softmax(z):
    powers = np.exp(z - z.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def inverse_rms(x, axes=-1, epsilon=1e-6):
    return 1 / np.sqrt((x * x).mean(axes, keepdims=True) + epsilon)


def turned(x, mode):
    """x times the matrix of a quarter turn of each pair."""
    depth = x.shape[-1]
    matrix = np.zeros((depth, depth))
    for pair in range(depth // 2):
        first, second = (2 * pair, 2 * pair + 1) if mode else (pair, pair + depth // 2)
        matrix[first, second], matrix[second, first] = 1, -1
    return x @ matrix


def ten_bits(scale):
    fraction, exponent = np.frexp(wide(scale))
    return np.ldexp(np.trunc(fraction * 2048) / 2048, exponent)


def bytes_of(*shape, dtype=np.int8):
    info = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(info.min, info.max + 1, shape).astype(dtype)


def scales_of(*shape, size=1.0, dtype=np.float32):
    return (size * np.random.default_rng(shape).uniform(0.5, 1.5, shape)).astype(dtype)
