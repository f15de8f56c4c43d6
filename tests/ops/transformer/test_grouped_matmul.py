from itertools import pairwise

import jax
import numpy as np
import pytest

from npu_emu import NpuEmuError, ops
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32
from tests.support.oracle import normal
from tests.support.transformer import (
    assert_rounds,
    bytes_of,
    gelu,
    rounded,
    scales_of,
    sigmoid,
    ten_bits,
    wide,
)

X, WEIGHTS, BIASES = normal(23, 18), normal(4, 18, 21), normal(4, 21)
ENDS = np.int64([3, 3, 17, 21])
BY_ROWS = ops.GroupedMatmul(split_item=3, group_type=0)


def by_rows(formula, ends=ENDS):
    """`formula(group, rows)` for each group, and zeros after the last."""
    y = np.zeros((23, 21))
    for group, span in enumerate(pairwise([0, *ends])):
        y[slice(*span)] = formula(group, slice(*span))
    return y


def test_any_distribution_of_rows_runs_in_one_program():
    rng = np.random.default_rng(0)
    extremes = [[0, 0, 0, 0], [0, 0, 0, 23], [23, 23, 23, 23], [1, 2, 3, 23], [7, 14, 21, 22]]
    for ends in np.int32([*extremes, *np.sort(rng.integers(0, 24, (30, 4)))]):
        y = BY_ROWS(X, WEIGHTS, BIASES, group_list=ends)
        expected = by_rows(lambda g, rows: wide(X[rows]) @ WEIGHTS[g] + BIASES[g], ends)
        assert_rounds(y, expected, FLOAT32)


def test_a_nan_stays_in_its_own_row_or_group():
    x, weights = X.copy(), WEIGHTS.copy()
    x[0], weights[1], weights[3] = np.nan, np.nan, np.nan
    y = BY_ROWS(x, weights, BIASES, group_list=ENDS.astype(np.int32))
    assert np.flatnonzero(np.isnan(y.data).any(1)).tolist() == [0, 17, 18, 19, 20]


@pytest.mark.slow
def test_rows_split_into_a_tensor_for_each_group_by_sizes_with_lists():
    op = ops.GroupedMatmul(group_type=0, group_list_type=1, transpose_weight=True)
    results = op([X], list(WEIGHTS.swapaxes(1, 2)), list(BIASES), group_list=[3, 0, 14, 4])
    assert [y.desc.origin_shape[0] for y in results] == [3, 0, 14, 4]
    assert_rounds(results[2], wide(X[3:17]) @ WEIGHTS[2] + BIASES[2], FLOAT32)
    with pytest.raises(NpuEmuError, match="depend on the values of group_list"):
        jax.jit(lambda sizes: op(X, WEIGHTS.swapaxes(1, 2), group_list=sizes))(np.int32([1] * 4))


@pytest.mark.parametrize(
    ("act_type", "activation"),
    [
        (1, lambda y: y.clip(0)),
        (2, gelu),
        (4, lambda y: y * sigmoid(1.702 * y)),
        (5, lambda y: y * sigmoid(y)),
    ],
)
def test_lists_of_different_shapes_with_an_activation(act_type, activation):
    xs, weights = [X, normal(5, 7)], [WEIGHTS[0], normal(7, 3)]
    results = ops.GroupedMatmul(act_type=act_type)(xs, weights)
    for y, x, weight in zip(results, xs, weights, strict=True):
        assert_rounds(y, activation(wide(x) @ weight), FLOAT32)


def test_groups_of_the_reduced_axis():
    x, weight = X.astype(FLOAT16), normal(23, 21, dtype=FLOAT16)
    y = ops.GroupedMatmul(2, 2, transpose_x=True)(x, weight, group_list=ENDS)
    expected = [wide(x[a:b]).T @ wide(weight[a:b]) for a, b in pairwise([0, *ENDS])]
    assert_rounds(y, np.stack(expected), FLOAT16)


@pytest.mark.slow
def test_int8_groups_have_their_own_bias_and_scale():
    x, weights, biases = bytes_of(23, 18), bytes_of(4, 18, 21), bytes_of(4, 21).astype(np.int32)
    scales = scales_of(4, 21, size=1e-3)
    y = BY_ROWS(x, weights, biases, scales, group_list=ENDS)
    expected = by_rows(lambda g, r: (wide(x[r]) @ weights[g] + biases[g]) * ten_bits(scales[g]))
    assert_rounds(y, expected, FLOAT16)


def test_the_scales_of_tokens_run_through_a_list_whose_results_are_joined():
    xs, weight, by_token = [bytes_of(9, 18), bytes_of(14, 18)], bytes_of(18, 21), scales_of(23)
    scale = scales_of(21, size=1e-3, dtype=BFLOAT16)
    y = ops.GroupedMatmul(2)(xs, [weight] * 2, scale=[scale] * 2, per_token_scale=by_token)
    assert_rounds(y, wide(np.vstack(xs)) @ weight * wide(scale) * by_token[:, None], BFLOAT16)


@pytest.mark.slow
def test_quantised_weights_with_a_scale_for_each_run_of_k():
    x, weights = X.astype(FLOAT16), bytes_of(4, 18, 21)
    scales, offsets = scales_of(4, 2, 21, size=0.02, dtype=FLOAT16), normal(4, 2, 21, dtype=FLOAT16)
    y = BY_ROWS(x, weights, antiquant_scale=scales, antiquant_offset=offsets, group_list=ENDS)
    shifted = rounded(weights + wide(offsets).repeat(9, 1), FLOAT16)
    floats = rounded(shifted * scales.repeat(9, 1), FLOAT16)
    assert_rounds(y, by_rows(lambda g, rows: wide(x[rows]) @ floats[g]), FLOAT16)
