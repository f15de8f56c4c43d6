"""Operators on blocked layouts: NaN in the padding reaches neither results nor gradients."""

import jax
import numpy as np
import pytest

from npu_emu import Numerics
from npu_emu.layout import pack, unpack
from npu_emu.ops.elementwise import activations
from npu_emu.ops.elementwise import arithmetic as elementwise
from npu_emu.ops.nn.axis_norm import MVNV2, LpNormalize
from npu_emu.ops.nn.group_norm import GroupNorm, InstanceNorm
from npu_emu.ops.nn.layer_norm import RMSNormalization
from npu_emu.ops.nn.pooling import LpPool
from npu_emu.ops.nn.resize import ResizeD
from npu_emu.ops.nn.softmax import LogSoftmaxV2
from npu_emu.ops.tensor import cumulative, reduction
from npu_emu.ops.tensor.pad import PadV3
from tests.support.oracle import assert_close, assert_zero_padding, normal, with_nan_padding

X = np.abs(normal(2, 18, 3, 5)) / 2 + 0.5
GAMMA, BETA, BY_CHANNEL = normal(18), normal(18, seed=1), np.abs(normal(18, 1, 1)) + 0.5


def standard(x, axes, epsilon=1e-3):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def affine(x, gamma, beta):
    return x * gamma[:, None, None] + beta[:, None, None]


def doubled(x):
    """Linear interpolation of the last axis, with aligned corners."""
    return np.apply_along_axis(lambda row: np.interp(np.arange(9) / 2, np.arange(5), row), -1, x)


def case(op, formula, *weights):
    return pytest.param(op, formula, weights, id=op.op_type)


CASES = [
    case(elementwise.Reciprocal(), lambda x: 1 / x),
    case(elementwise.Log(), np.log),
    case(elementwise.Softplus(), lambda x: np.log1p(np.exp(x))),
    case(elementwise.Maximum(), np.maximum, BY_CHANNEL),
    case(elementwise.FloorMod(), np.mod, BY_CHANNEL / 2),
    case(elementwise.ClipByValue(), np.clip, np.array(0.61, "f"), np.array(0.93, "f")),
    case(activations.Swish(2.0), lambda x: x / (1 + np.exp(-2 * x))),
    case(reduction.ReduceProd([1], True), lambda x: x.prod(1, keepdims=True)),
    case(reduction.ReduceLogSum([2]), lambda x: np.log(x.sum(2))),
    case(reduction.ReduceLogSumExp([0, 3]), lambda x: np.log(np.exp(x).sum((0, 3)))),
    case(reduction.LpNormV2([0], True), lambda x: np.linalg.norm(x, axis=0, keepdims=True)),
    case(cumulative.Cumprod(1), lambda x: x.cumprod(1)),
    case(cumulative.CumulativeLogsumexp(3), lambda x: np.log(np.exp(x).cumsum(3))),
    case(LogSoftmaxV2([2]), lambda x: x - np.log(np.exp(x).sum(2, keepdims=True))),
    case(
        PadV3([(0, 0), (2, 1), (0, 1), (1, 0)]),
        lambda x, fill: np.pad(x, [(0, 0), (2, 1), (0, 1), (1, 0)], constant_values=fill),
        np.array(3, "f"),
    ),
    case(ResizeD([9], [3], mode="linear", coordinate_transformation_mode="align_corners"), doubled),
    case(
        LpPool((1, 1, 3, 5), (1, 1, 1, 1)), lambda x: np.linalg.norm(x, axis=(2, 3), keepdims=True)
    ),
    case(
        RMSNormalization(3, 0.0),
        lambda x, gamma: x / np.sqrt(np.square(x).mean(3, keepdims=True)) * gamma,
        normal(5),
    ),
    case(
        InstanceNorm(0.0),
        lambda x, *w: affine(standard(x, (2, 3), 0), *w),
        GAMMA,
        BETA,
    ),
    case(
        GroupNorm(3, 1e-3),
        lambda x, *w: affine(standard(x.reshape(2, 3, -1), 2).reshape(x.shape), *w),
        GAMMA,
        BETA,
    ),
    case(MVNV2([0, 2], 0.0), lambda x: standard(x, (0, 2), 0)),
    case(LpNormalize([2], 1), lambda x: x / x.sum(2, keepdims=True)),
]


@pytest.mark.parametrize("format", ["NC1HWC0", pytest.param("FRACTAL_NZ", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("op", "formula", "weights"), CASES)
def test_results_and_gradients_match_numpy(op, formula, weights, format):
    x, wide = with_nan_padding(pack(X, format)), [a.astype(np.float64) for a in (X, *weights)]
    expected = formula(*wide)
    cotangent = normal(*expected.shape, seed=2)

    def loss(*operands):
        y = op(*operands)
        return (unpack(y) * cotangent).sum(), y

    differentiate = jax.grad(loss, range(len(wide)), has_aux=True)
    (by_x, *by_weights), y = jax.jit(differentiate)(x, *weights)
    assert_close(unpack(y), expected.astype(np.float32))
    assert_zero_padding(y)
    assert_zero_padding(by_x)
    for at, gradient in enumerate([unpack(by_x), *by_weights]):
        step = 1e-7 * normal(*gradient.shape, seed=3, dtype=np.float64)
        ahead, behind = (formula(*wide[:at], wide[at] + s, *wide[at + 1 :]) for s in (step, -step))
        terms = np.asarray(gradient) * step
        measured = ((ahead - behind) * cotangent).sum() / 2
        assert abs(terms.sum() - measured) <= 1e-4 * np.abs(terms).sum()


@pytest.mark.parametrize(("op", "formula", "weights"), CASES)
def test_fp16_rounds_once(op, formula, weights):
    x, *weights = (a.astype(np.float16) for a in (X, *weights))
    y = op(with_nan_padding(pack(x, "NC1HWC0")), *weights, numerics=Numerics("Ascend310P3"))
    expected = formula(*(a.astype(np.float64) for a in (x, *weights)))
    assert y.desc.dtype == np.float16
    np.testing.assert_allclose(np.asarray(unpack(y), np.float64), expected, rtol=2**-11, atol=2e-5)


@pytest.mark.parametrize("format", ["NC1HWC0", "FRACTAL_NZ"])
@pytest.mark.parametrize("axis", [1, 2, 3])
def test_arg_reductions_never_pick_the_padding(format, axis):
    largest = reduction.ArgMaxV2(axis, True, True)(with_nan_padding(pack(-X, format)))
    smallest = reduction.ArgMin(axis)(with_nan_padding(pack(X, format)))
    np.testing.assert_array_equal(unpack(largest), X.argmin(axis, keepdims=True), strict=True)
    np.testing.assert_array_equal(unpack(smallest), X.argmin(axis), strict=True)
    assert_zero_padding(largest)
