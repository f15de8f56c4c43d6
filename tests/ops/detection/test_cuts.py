"""Each cut that these operators state gives, in tiles, what the whole gives."""

import pytest

import npu_emu as npu
from npu_emu import ops
from npu_emu.checks.samples import example_attributes, example_operands, sample_operands
from npu_emu.layout import TensorDesc


def example(cls, **attributes):
    op = cls(**example_attributes(cls) | attributes)
    return op, example_operands(op)


def with_one_batch(op, descs):
    return op, [descs[0], TensorDesc((1, 5, 22), "float32")]


def case(op, descs, *axes, slow=True):
    marks = [pytest.mark.slow] if slow else []
    return [pytest.param(op, descs, axis, id=f"{op.op_type}-{axis}", marks=marks) for axis in axes]


WIDE = {"output_dim": 18, "group_size": 2}
CASES = [
    *case(*example(ops.PSROIPoolingV2, **WIDE), "N", "C"),
    *case(*example(ops.PSROIPoolingGradV2D, **WIDE), "K", "C"),
    *case(*example(ops.SpaceToDepth), "H", slow=False),
    *case(*example(ops.DepthToSpace), "W", slow=False),
    *case(*example(ops.RoiAlignRotatedGradV2), "K"),
    *case(*example(ops.BoundingBoxDecode), 0, slow=False),
    *case(*with_one_batch(*example(ops.PSROIPoolingV2)), "N"),
    *case(*with_one_batch(*example(ops.PSROIPoolingGradV2D)), "K"),
    *case(*example(ops.SpaceToDepth, data_format="NCHW"), "N", "W"),
    *case(*example(ops.RoiAlignRotatedV2, sampling_ratio=0), 0, 3),
    *case(*example(ops.RoiAlignRotatedGradV2), 3),
    *case(*example(ops.ROIAlign), "N", "C"),
    *case(*example(ops.RoiExtractor, finest_scale=4), "N", "C"),
    *case(*example(ops.YoloxBoundingBoxDecode), 0, 1),
    *case(*example(ops.BatchMultiClassNonMaxSuppression), 0),
    *case(*example(ops.DeformableConv2D), "N", "C"),
    *case(*example(ops.MultiScaleDeformableAttn), 0, 1),
    *case(*example(ops.MaxPoolV3Grad), "N", "C"),
    *case(*example(ops.AvgPoolV2Grad), "N", "C"),
    *case(*example(ops.SoftmaxGrad), "C"),
    *case(*example(ops.LayerNormGrad), 1),
]


@pytest.mark.parametrize(("op", "descs", "axis"), CASES)
def test_tiles_give_the_whole(op, descs, axis):
    report = npu.check_tiling(op, sample_operands(op, descs), tiles={axis: 2}, must_fit=False)
    assert report.ok, report
    assert [list(node.counts.values()) for node in report.plan.nodes] == [[2]]
