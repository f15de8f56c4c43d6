"""Norms whose operands differ in dtype."""

import numpy as np
import pytest

import npu_emu as npu
from npu_emu import ops
from npu_emu.layout import unpack
from npu_emu.ops.nn.batch_norm import BatchNorm
from npu_emu.target.numerics import REFERENCE
from tests.support.oracle import assert_close, normal

KEEPING = [REFERENCE, npu.Numerics(precision="must_keep_origin_dtype")]


@pytest.mark.parametrize("numerics", KEEPING)
def test_an_fp32_gamma_gets_an_fp32_gradient(numerics):
    x, gamma = normal(40, 18, dtype=np.float16), normal(18)
    dy = np.abs(normal(40, 18, seed=1, dtype=np.float16)) * 4096
    mean, variance = (f(x.astype(np.float32), 1, keepdims=True) for f in (np.mean, np.var))
    pd_x, pd_gamma, pd_beta = ops.LayerNormGrad()(dy, x, variance, mean, gamma, numerics=numerics)
    assert pd_x.desc.dtype == np.float16
    wide = dy.astype(np.float64)
    assert wide.sum(0).min() > np.finfo(np.float16).max
    assert_close(unpack(pd_beta), wide.sum(0).astype(np.float32))
    standard = (x.astype(np.float64) - mean) / np.sqrt(variance + 1e-7)
    assert_close(unpack(pd_gamma), (wide * standard).sum(0).astype(np.float32))


@pytest.mark.parametrize("numerics", KEEPING)
def test_fp32_running_statistics_stay_in_fp32(numerics):
    x, running = normal(4, 18, 5, dtype=np.float16), normal(2, 18) ** 2
    y, *statistics = BatchNorm(momentum=0.75)(x, *normal(2, 18), *running, numerics=numerics)
    assert y.desc.dtype == np.float16
    batch = np.stack([f(x.astype(np.float64), (0, 2)) for f in (np.mean, np.var)])
    for actual, expected in zip(statistics, [*(0.75 * running + 0.25 * batch), *batch]):
        assert_close(unpack(actual), expected.astype(np.float32))


def test_float64_weights_scale_a_float32_input():
    x, gamma = normal(3, 18), normal(18, dtype=np.float64)
    y, _, _ = ops.LayerNorm()(x, gamma, gamma)
    standard = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    assert_close(unpack(y), (standard * gamma + gamma).astype(np.float32))
