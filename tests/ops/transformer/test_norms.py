import numpy as np
import pytest

from npu_emu import ops
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from tests.support.oracle import normal
from tests.support.transformer import DTYPES, assert_rounds, inverse_rms, rounded, wide

CASES = [*((dtype, dtype, 1) for dtype in DTYPES), (BFLOAT16, FLOAT32, 2)]


@pytest.mark.parametrize(("dtype", "gamma_dtype", "rank"), CASES, ids=str)
def test_rms_norm_and_its_gradient(dtype, gamma_dtype, rank):
    x, dy = (normal(3, 7, 37, seed=seed, dtype=dtype) for seed in (0, 1))
    gamma, axes = normal(*x.shape[-rank:], dtype=gamma_dtype), tuple(range(-rank, 0))
    statistics = FLOAT64 if dtype == FLOAT64 else FLOAT32

    y, rstd = ops.RmsNorm(epsilon=0.01)(x, gamma=gamma)
    r = inverse_rms(wide(x), axes, 0.01)
    assert_rounds(rstd, r, statistics)
    assert_rounds(y, wide(x) * r * wide(gamma), dtype)

    dx, dgamma = ops.RmsNormGrad()(dy, x, rstd, gamma)
    g, r = wide(dy) * wide(gamma), wide(rstd)
    assert_rounds(dx, g * r - wide(x) * r**3 * (g * wide(x)).mean(axes, keepdims=True), dtype)
    assert_rounds(dgamma, (wide(dy) * wide(x) * r).reshape(-1, *gamma.shape).sum(0), statistics)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_add_rms_norm_rounds_twice_and_in_bf16_keeps_the_sum_wide(dtype):
    x1, x2 = (normal(3, 7, 37, seed=seed, dtype=dtype) for seed in (0, 1))
    gamma = normal(37, dtype=dtype)
    y, rstd, x = ops.AddRmsNorm()(x1, x2, gamma)
    total = wide(x1) + wide(x2)
    s = rounded(total, dtype) if dtype == FLOAT16 else total
    assert_rounds(x, total, dtype)
    assert_rounds(rstd, inverse_rms(s), FLOAT64 if dtype == FLOAT64 else FLOAT32)
    assert_rounds(y, rounded(s * inverse_rms(s), dtype) * wide(gamma), dtype, steps=2)


def test_squares_past_fp16_do_not_overflow_and_a_row_of_zeros_stays_zero():
    x = np.zeros((3, 7, 37), np.float16)
    x[0] = 60000
    y, _ = ops.RmsNorm(epsilon=0.01)(x, np.ones(37, np.float16))
    np.testing.assert_array_equal(y.data, x / 60000)
