import numpy as np
import pytest

from npu_emu import ops
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT64
from tests.support.oracle import normal
from tests.support.transformer import assert_rounds, rounded, softmax, wide


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16, FLOAT64], ids=str)
def test_the_softmax_and_its_gradient_with_a_fully_masked_row(dtype):
    x, dy = (normal(2, 3, 5, 37, seed=seed, dtype=dtype) for seed in (0, 1))
    mask = normal(2, 1, 5, 37) > 0.5
    mask[1, 0, 2] = True
    z = rounded(wide(x) * rounded(0.9, dtype), dtype) if dtype == FLOAT16 else wide(x) * 0.9
    y = ops.ScaledMaskedSoftmaxV2(scale=0.9)(x, mask)
    assert_rounds(y, softmax(np.where(mask, -10000, z)), dtype)
    assert (wide(y)[1, :, 2] == rounded(1 / 37, dtype)).all()

    p, g = wide(y), wide(dy)
    expected = ~mask * 0.9 * (p * g - p * (p * g).sum(-1, keepdims=True))
    assert_rounds(ops.ScaledMaskedSoftmaxGradV2(0.9)(dy, y, mask), expected, dtype)


def test_a_masked_element_wins_over_lower_scores():
    x, mask = np.float32([[[[-20000, 5]]]]), np.array([[[[False, True]]]])
    assert ops.ScaledMaskedSoftmax()(x, mask).data.ravel().tolist() == [0, 1]


def test_the_fixed_mask_replaces_the_given_one():
    x = normal(1, 2, 5, 7)
    y = ops.ScaledMaskedSoftmax(2.0, fixed_triu_mask=True)(x, x > 0)
    above = np.arange(7) > np.arange(5)[:, None]
    assert_rounds(y, softmax(np.where(above, -10000, 2 * wide(x))), x.dtype)
