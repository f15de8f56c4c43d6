import ml_dtypes
import numpy as np
import pytest

import npu_emu as npu
from npu_emu import instructions, ops
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from tests.support.oracle import normal
from tests.support.transformer import assert_rounds, bytes_of, rounded, scales_of, ten_bits, wide

X1, X2, BIAS = bytes_of(2, 1, 11, 70), bytes_of(3, 70, 21), bytes_of(21).astype(np.int32) * 50
SUMS = wide(X1) @ wide(X2)
SCALE, BY_TOKEN, OFFSET = scales_of(21, size=1e-3), scales_of(11), normal(21) * 9


def test_an_int32_result_is_exact_past_what_float32_holds():
    x = np.full((1, 2001), 127, np.int8)
    y = ops.QuantBatchMatmulV3(3, transpose_x2=True)(x, x, np.float32([2]), bias=np.int32([2]))
    assert (y.desc.dtype, y.data.item()) == (np.int32, 2001 * 127 * 127 + 2)


@pytest.mark.parametrize("scale", [SCALE, instructions.pack_scale(SCALE)], ids=["float", "packed"])
def test_the_scale_of_an_fp16_result_keeps_ten_bits(scale):
    y = ops.QuantBatchMatmulV3(dtype=1)(X1, X2, scale, bias=BIAS)
    assert_rounds(y, (SUMS + BIAS) * ten_bits(SCALE), FLOAT16)


@pytest.mark.parametrize("given", [(SCALE, OFFSET), (instructions.pack_scale(SCALE, OFFSET),)])
def test_an_int8_result_is_rounded_then_shifted_then_clamped(given):
    y = ops.QuantBatchMatmulV3(dtype=2)(X1, X2, *given)
    expected = np.rint(rounded(SUMS * ten_bits(SCALE), FLOAT32)) + np.rint(OFFSET)
    assert (y.desc.dtype, np.abs(expected).max() > 128) == (np.int8, True)
    np.testing.assert_array_equal(y.data, expected.clip(-128, 127))


@pytest.mark.parametrize(("code", "dtype"), [(1, FLOAT16), (27, BFLOAT16)], ids=str)
def test_beside_a_scale_for_each_token_the_scale_is_whole_in_every_mode(code, dtype):
    op = ops.QuantBatchMatmulV3(code, transpose_x1=True)
    y = op(X1.swapaxes(2, 3), X2, SCALE, None, OFFSET, BY_TOKEN, numerics=npu.Numerics())
    assert_rounds(y, SUMS * SCALE * BY_TOKEN[:, None] + OFFSET, dtype)


def test_int4_factors():
    x1, x2 = bytes_of(11, 70, dtype=ml_dtypes.int4), bytes_of(70, 21, dtype=ml_dtypes.int4)
    y = ops.QuantBatchMatmulV3(27)(x1, x2, SCALE[:1])
    assert_rounds(y, wide(x1) @ wide(x2) * SCALE[0], BFLOAT16)


@pytest.mark.parametrize(
    ("dtype", "weight_dtype", "shape", "group"),
    [
        (FLOAT16, np.int8, (3, 21), 32),
        (BFLOAT16, np.int8, (21,), 0),
        (FLOAT64, ml_dtypes.int4, (1,), 0),
    ],
    ids=str,
)
def test_a_quantised_weight_is_shifted_and_scaled_in_the_dtype_of_x(
    dtype, weight_dtype, shape, group
):
    x, weight = normal(11, 70, dtype=dtype), bytes_of(70, 21, dtype=weight_dtype)
    scale, offset = scales_of(*shape, size=0.02, dtype=dtype), normal(*shape, dtype=dtype)
    bias = normal(21, dtype=FLOAT32 if dtype == BFLOAT16 else dtype)
    op = ops.WeightQuantBatchMatmulV2(transpose_weight=True, antiquant_group_size=group)
    y = op(x, weight.T, scale, offset, bias=bias)
    rows = np.arange(70) // group if group else slice(None)
    shifted = wide(weight) + wide(offset)[rows]
    shifted = shifted if dtype == BFLOAT16 else rounded(shifted, dtype)
    assert_rounds(y, wide(x) @ rounded(shifted * wide(scale)[rows], dtype) + wide(bias), dtype)


def test_quant_scale_gives_int8():
    x, weight = bytes_of(70, 11).astype(FLOAT16), bytes_of(70, 21)
    op = ops.WeightQuantBatchMatmulV2(transpose_x=True)
    y = op(x, weight, np.float16([0.5]), quant_scale=SCALE * 2, quant_offset=OFFSET)
    expected = np.rint(wide(x).T @ wide(weight) * SCALE + OFFSET).clip(-128, 127)
    assert y.desc.dtype == np.int8
    np.testing.assert_array_equal(y.data, expected)
