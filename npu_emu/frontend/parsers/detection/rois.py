"""Nodes that pool regions of interest."""

from typing import Literal

from npu_emu.compiler.graph import Value
from npu_emu.errors import NpuEmuError, require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.parsers.detection.attributes import require_positive
from npu_emu.frontend.registry import parser
from npu_emu.frontend.schema import Floats, Ints
from npu_emu.ops import Op, PSROIPoolingV2, ROIAlign, RoiAlignRotatedV2, RoiExtractor, Transpose
from npu_emu.ops.detection.onnx_rois import MaxRoiPool, RoiAlign


@parser("PSROIPooling", opsets=range(8, 17))
@parser("NPUPsRoiPooling", opsets=range(11, 19))
@parser("NPUPsRoiPooling", domain="npu", opsets=[1])
def psroi_pooling(*, spatial_scale: float, output_dim: int, group_size: int) -> Op:
    return PSROIPoolingV2(spatial_scale, output_dim, group_size)


@parser("NPURoiAlign", opsets=range(11, 19))
@parser("NPURoiAlign", domain="npu", opsets=[1])
def npu_roi_align(
    *,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sample_num: int = 2,
    roi_end_mode: int = 1,
) -> Op:
    return ROIAlign(spatial_scale, pooled_height, pooled_width, sample_num, roi_end_mode)


@parser("RoiExtractor", opsets=range(8, 17))
@parser("RoiExtractor", domain="mmdeploy", opsets=[1])
def roi_extractor(
    *,
    finest_scale: int = 56,
    spatial_scale: Floats = (1 / 4, 1 / 8, 1 / 16, 1 / 32),
    pooled_height: int = 7,
    pooled_width: int = 7,
    sample_num: int = 0,
    pool_mode: Literal["avg"] = "avg",
    aligned: bool = True,
) -> Op:
    return RoiExtractor(
        finest_scale,
        0.0,
        spatial_scale,
        pooled_height,
        pooled_width,
        sample_num,
        pool_mode,
        aligned,
    )


@parser("RoiAlign")
def roi_align(
    node: Emitter,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Op:
    require_positive(output_height=output_height, output_width=output_width)
    aligned = node.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    return RoiAlign(spatial_scale, output_height, output_width, sampling_ratio, aligned, mode)


@parser("MaxRoiPool")
def max_roi_pool(*, pooled_shape: Ints, spatial_scale: float = 1.0) -> Op:
    require(
        len(pooled_shape) == 2 and min(pooled_shape) > 0,
        f"pooled_shape is a positive (height, width), not {pooled_shape}",
    )
    return MaxRoiPool(spatial_scale, *pooled_shape)


@parser("RoiAlignRotatedV2", opsets=range(11, 19))
@parser("RoiAlignRotatedV2", domain="mmdeploy", opsets=[1])
def roi_align_rotated_v2(
    node: Emitter,
    x: Value,
    rois: Value,
    *,
    aligned: bool,
    clockwise: bool,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Value:
    op = RoiAlignRotatedV2(
        spatial_scale, sampling_ratio, pooled_height, pooled_width, aligned, clockwise
    )
    require(
        x.rank == 4 and rois.rank == 2 and 6 in rois.shape,
        f"it takes NHWC with rois (6, n), or NCHW with (n, 6), not {x.shape} with {rois.shape}",
    )
    channels_first = _six_are_nchw(node, op, x) if rois.shape == (6, 6) else rois.shape[1] == 6
    return _on_nchw(node, op, x, rois) if channels_first else node.emit(op, x, rois)


@parser("MMCVRoIAlignRotated", opsets=())
@parser("RoiAlignRotated", opsets=range(11, 19))
@parser("RoiAlignRotated", domain="mmdeploy", opsets=[1])
def roi_align_rotated(
    node: Emitter,
    x: Value,
    rois: Value,
    *,
    output_height: int,
    output_width: int,
    spatial_scale: float,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Value:
    require(
        x.rank == 4 and rois.shape[1:] == (6,),
        f"it takes NCHW features and rois (n, 6), not {x.shape} and {rois.shape}",
    )
    require_positive(output_height=output_height, output_width=output_width)
    op = RoiAlignRotatedV2(
        spatial_scale, sampling_ratio, output_height, output_width, aligned, clockwise
    )
    return _on_nchw(node, op, x, rois)


def _on_nchw(node: Emitter, op: RoiAlignRotatedV2, x: Value, rois: Value) -> Value:
    y = node.emit(op, node.emit(Transpose((0, 2, 3, 1)), x), node.emit(Transpose((1, 0)), rois))
    return node.emit(Transpose((0, 3, 1, 2)), y)


def _six_are_nchw(node: Emitter, op: RoiAlignRotatedV2, x: Value) -> bool:
    """Six RoIs fit both forms of the node, so the caller or the declared output must choose."""
    if chosen := node.context.options.rotated_roi_format:
        return chosen == "NCHW"
    pooled, declared = (op.pooled_height, op.pooled_width), node.declared_shape() or ()
    nchw, nhwc = (
        len(declared) == 4
        and all(dim == size or not isinstance(dim, int) for dim, size in zip(declared[1:], shape))
        for shape in ((x.shape[1], *pooled), (*pooled, x.shape[3]))
    )
    if nchw == nhwc:
        raise NpuEmuError(
            "rois of shape (6, 6) fit both NCHW and NHWC features, and the declared output does "
            'not tell; pass rotated_roi_format="NCHW" or "NHWC" to load'
        )
    return nchw
