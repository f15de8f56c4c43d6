"""Each kernel on NC1HWC0 gives the bits of the default kernel, which unpacks."""

import jax
import numpy as np
import pytest

from npu_emu import ops
from npu_emu.layout import unpack
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.detection.onnx_rois import MaxRoiPool, RoiAlign
from npu_emu.target.numerics import REFERENCE
from tests.support import detection
from tests.support.oracle import normal

ROIS = detection.random_rois(18, 2, 18, 22, 0)
ROIS[0, 0], ROIS[1, 2] = 2, np.nan
BATCHED = ROIS.reshape(3, 6, 5).swapaxes(1, 2)


def features(*shape, **layout):
    x = normal(*shape)
    x[:, ::3, 1, 1] = np.inf
    return detection.blocked(x, **layout)


X = features(2, 19, 9, 11)
NHWC = features(2, 9, 11, 12, origin_format="NHWC", c0=8)
CASES = [
    (ops.PSROIPoolingV2(0.5, 18, 3), features(2, 162, 9, 11), BATCHED),
    (ops.PSROIPoolingGradV2D(0.5, 18, 3, (9, 11), images=2), features(18, 18, 3, 3), BATCHED),
    (ops.ROIAlign(0.5, 3, 2, sample_num=1), NHWC, ROIS),
]
COSTLY = [
    (ops.PSROIPoolingV2(0.5, 3, 2), NHWC, BATCHED),
    (ops.RoiExtractor(4, 0, (0.5, 0.25), 3, 2), X, features(2, 19, 5, 6), ROIS),
    (RoiAlign(0.5, 3, 2, 1, mode="max"), X, ROIS[:, 1:], ROIS[:, 0].astype(np.int32)),
    (MaxRoiPool(0.5, 3, 2), X, ROIS),
]


@pytest.mark.parametrize(
    "case",
    [*CASES, *(pytest.param(case, marks=pytest.mark.slow) for case in COSTLY)],
    ids=lambda case: case[0].op_type,
)
def test_both_kernels_agree_whatever_the_padding_holds(case):
    op, *inputs = case

    @jax.jit
    def both(tensors):
        results = [k(*tensors, numerics=REFERENCE) for k in (op.kernel, op.blocked_kernel)]
        assert results[0].desc == results[1].desc
        return [unpack(result) for result in results]

    default, blocked = both([as_tensor(x) for x in inputs])
    assert np.count_nonzero(np.isfinite(default) & (np.asarray(default) != 0)) > default.size / 8
    np.testing.assert_array_equal(blocked, default, strict=True)
