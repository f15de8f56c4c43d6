"""Seeded data reaches the branches that random floats never take."""

import numpy as np
import pytest

from npu_emu import ops
from npu_emu.checks.samples.operands import sample_operands
from npu_emu.layout import TensorDesc
from npu_emu.layout.tensor import to_numpy


def seeded(op, *shapes, seed):
    descs = [TensorDesc(shape, "float32") for shape in shapes]
    return [to_numpy(x) for x in sample_operands(op, descs, seed=seed, extremes=True)]


each_seed = pytest.mark.parametrize("seed", range(3))


@each_seed
@pytest.mark.parametrize("stds", [(1, 1, 1, 1), (0.1, 0.1, 0.2, 0.2)])
def test_boxes_grow_and_shrink_past_the_clip(stds, seed):
    op = ops.BoundingBoxDecode((600, 800), stds=stds)
    growth = (seeded(op, (40, 4), (40, 4), seed=seed)[1] * stds)[:, 2:] / -np.log(op.wh_ratio_clip)
    assert growth.min() < -1 < np.median(growth) < 1 < growth.max()


@each_seed
def test_some_windows_have_tied_maxima_and_some_do_not(seed):
    op = ops.MaxPoolV3(ksize=(1, 1, 2, 2), strides=(1, 1, 2, 2))
    x = seeded(op, (1, 16, 8, 8), seed=seed)[0].reshape(16, 4, 2, 4, 2)
    winners = (x == x.max((2, 4), keepdims=True)).sum((2, 4))
    assert winners.min() == 1 < winners.max()


@each_seed
def test_relu_meets_zero(seed):
    assert {*np.sign(seeded(ops.Relu(), (128,), seed=seed)[0])} == {-1, 0, 1}


@each_seed
def test_a_cast_meets_halves(seed):
    whole = seeded(ops.Cast("int32"), (128,), seed=seed)[0]
    assert {0.5, 1.5} <= {*np.abs(whole) % 2}
    bits = seeded(ops.Cast("float16"), (128,), seed=seed)[0].view("u4")
    assert (bits % (1 << 13) == 1 << 12).any()
