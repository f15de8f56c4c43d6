"""Non-maximum suppression: the device's batched node, and ONNX's."""

import numpy as np

from npu_emu.compiler.graph import Value
from npu_emu.errors import require, warn
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.registry import parser
from npu_emu.ops import BatchMultiClassNonMaxSuppression, Cast, Op
from npu_emu.ops.detection.nms import NonMaxSuppressionV6
from npu_emu.ops.tensor.movement import StridedSliceD

_MOST_KEPT = 1000


@parser("BatchMultiClassNMS", opsets=range(8, 17))
@parser("BatchMultiClassNMS", domain="mmdeploy", opsets=[1])
def batch_multi_class_nms(
    node: Emitter,
    *,
    score_threshold: float,
    iou_threshold: float,
    max_size_per_class: int,
    max_total_size: int,
) -> Op:
    _warn_past_limit(node, max_size_per_class, max_total_size)
    return BatchMultiClassNonMaxSuppression(
        score_threshold, iou_threshold, max_size_per_class, max_total_size
    )


@parser("NPUBatchNms", opsets=range(11, 19))
@parser("NPUBatchNms", domain="npu", opsets=[1])
def npu_batch_nms(
    node: Emitter,
    *,
    score_threshold: float,
    iou_threshold: float,
    max_size_per_class: int,
    max_total_size: int,
    change_coordinate_frame: bool = False,
    transpose_box: bool = False,
) -> Op:
    require(not transpose_box, "transpose_box must be 0, the only value that the device documents")
    _warn_past_limit(node, max_size_per_class, max_total_size)
    return BatchMultiClassNonMaxSuppression(
        score_threshold, iou_threshold, max_size_per_class, max_total_size, change_coordinate_frame
    )


def _warn_past_limit(node: Emitter, *sizes: int) -> None:
    if max(sizes) > _MOST_KEPT:
        warn(
            f"node {node.name!r} keeps up to {max(sizes)} boxes, but the device's limit for "
            f"max_size_per_class and max_total_size is {_MOST_KEPT}"
        )


@parser("NonMaxSuppression")
def non_max_suppression(
    node: Emitter,
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: np.ndarray | None = None,
    iou_threshold: np.ndarray | None = None,
    score_threshold: np.ndarray | None = None,
    *,
    center_point_box: bool = False,
) -> Value:
    limit, iou, score = (
        None if given is None or not given.size else given.item()
        for given in (max_output_boxes_per_class, iou_threshold, score_threshold)
    )
    op = NonMaxSuppressionV6(limit or 0, iou or 0.0, score, center_point_box)
    rows, count = node.emit(op, boxes, scores)
    kept = int(node.static(count)) if rows.shape[0] else 0
    return node.emit(Cast(np.int64), node.emit(StridedSliceD([0], [kept], [1], [0]), rows))
