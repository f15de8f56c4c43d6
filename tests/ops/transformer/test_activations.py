import numpy as np
import pytest

from npu_emu import ops
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from tests.support.oracle import normal
from tests.support.transformer import (
    assert_rounds,
    complex_slope,
    gelu,
    gelu_slope,
    rounded,
    sigmoid,
    wide,
)


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT64], ids=str)
def test_fast_gelu_and_its_gradient(dtype):
    def formula(x):
        return x * sigmoid(1.702 * x)

    x, dy = (normal(19, 37, seed=seed, dtype=dtype) for seed in (0, 1))
    assert_rounds(ops.FastGelu()(x), formula(wide(x)), dtype)
    assert_rounds(ops.FastGeluGrad()(dy, x), wide(dy) * complex_slope(formula, wide(x)), dtype)


@pytest.mark.parametrize(("dtype", "dim"), [(FLOAT16, -1), (BFLOAT16, 0), (FLOAT64, 1)], ids=str)
def test_swiglu_and_its_gradient(dtype, dim):
    x = normal(18, 74, dtype=dtype)
    a, b = np.split(wide(x), 2, dim)
    dy = normal(*a.shape, dtype=dtype)
    assert_rounds(ops.SwiGlu(dim)(x), a * sigmoid(a) * b, dtype)
    slopes = [b * complex_slope(lambda a: a * sigmoid(a), a), a * sigmoid(a)]
    expected = np.concatenate([wide(dy) * slope for slope in slopes], dim)
    assert_rounds(ops.SwiGluGrad(dim)(y_grad=dy, x=x), expected, dtype)


@pytest.mark.parametrize(
    ("dtype", "dim", "approximate", "left"),
    [
        (FLOAT16, -1, 1, False),
        (BFLOAT16, 0, 0, True),
        (FLOAT32, 1, 1, True),
        (FLOAT64, 1, 0, False),
    ],
    ids=str,
)
def test_geglu_and_its_gradient_round_in_between_only_in_fp16(dtype, dim, approximate, left):
    def step(value):
        return rounded(value, dtype) if dtype == FLOAT16 else value

    x, order = normal(18, 74, dtype=dtype), 1 if left else -1
    u, w = np.split(wide(x), 2, dim)[::order]
    y, gate = ops.GeGluV2(dim, approximate, left)(x)
    assert_rounds(gate, gelu(u, approximate), dtype)
    assert_rounds(y, step(gelu(u, approximate)) * w, dtype, steps=2)

    dy = normal(*u.shape, dtype=dtype)
    halves = [gelu_slope(u, approximate) * step(wide(dy) * w), wide(dy) * wide(gate)]
    dx = ops.GeGluGradV2(dim, approximate, left)(dy, x, gate)
    assert_rounds(dx, np.concatenate(halves[::order], dim), dtype)


def test_the_slope_of_a_huge_gate_is_finite():
    x, ones = np.float32([1, 1, 1e30, -1e30]), np.ones(2, np.float32)
    assert ops.GeGluGradV2()(ones, x, ones).data.tolist() == [1, 1, 1, 0]
