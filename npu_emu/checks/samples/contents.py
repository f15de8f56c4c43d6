"""Sample data for operands where random noise would be invalid, or would miss the edge cases."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from npu_emu import ops
from npu_emu.checks.samples.transformer import transformer_contents
from npu_emu.layout import Tensor, unpack
from npu_emu.ops.core.images import as_image, extent, spatial_shape
from npu_emu.ops.detection.onnx_rois import MaxRoiPool, RoiAlign

_AWKWARD = np.array(
    [
        (0, 0, 1, 1),  # the whole map
        (-0.3, -0.2, 0.4, 0.5),  # over the near corner
        (0.6, 0.5, 1.5, 1.4),  # over the far corner, so that some bins are empty
        (0.5, 0.5, 0.5, 0.5),  # no area
        (1.4, 1.3, 1.9, 1.8),  # wholly outside
    ]
)


def awkward_boxes(count: int, height: float, width: float, rng: Generator) -> np.ndarray:
    """(count, 4) as (x1, y1, x2, y2). Every other one lies on or over the border, or is empty."""
    low = rng.uniform(0, 0.6, (count, 2))
    boxes = np.hstack([low, low + rng.uniform(0.1, 0.4, (count, 2))])
    boxes[1 : 2 * len(_AWKWARD) : 2] = _AWKWARD[: count // 2]
    return boxes * [width, height, width, height]


def special_contents(op: ops.Op, inputs: Sequence[Tensor], rng: Generator) -> dict[int, Any]:
    """Give origin arrays, by input position, that are consistent with the other `inputs`."""
    shapes = [tensor.desc.origin_shape if tensor else () for tensor in inputs]

    def rois(count: int, images: int, size: Sequence[int], scale: float) -> np.ndarray:
        boxes = awkward_boxes(count, size[0], size[1], rng) / (scale or 1)
        return np.column_stack([rng.integers(0, max(images, 1), count), boxes])

    def rois_on_features(count: int, scale: float) -> np.ndarray:
        features = as_image(inputs[0].desc)
        return rois(count, extent(features, "N"), spatial_shape(features), scale)

    match op:
        case ops.PSROIPoolingV2() | ops.PSROIPoolingGradV2D():
            batch, _, count = shapes[1]
            if isinstance(op, ops.PSROIPoolingV2):
                rows = rois_on_features(batch * count, op.spatial_scale)
            else:
                rows = rois(batch * count, op.images or batch, op.input_size, op.spatial_scale)
            return {1: rows.reshape(batch, count, 5).swapaxes(1, 2)}
        case ops.RoiAlignRotatedV2() | ops.RoiAlignRotatedGradV2():
            size = shapes[0][1:3] if isinstance(op, ops.RoiAlignRotatedV2) else shapes[0][2:]
            image, x1, y1, x2, y2 = rois(shapes[1][1], shapes[0][0], size, op.spatial_scale).T
            angle = rng.uniform(-np.pi, np.pi, len(image))
            return {1: [image, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, angle]}
        case ops.ROIAlign() | MaxRoiPool():
            return {1: rois_on_features(shapes[1][0], op.spatial_scale)}
        case ops.RoiExtractor():
            return {len(inputs) - 1: rois_on_features(shapes[-1][0], op.spatial_scale[0])}
        case RoiAlign():
            rows = rois_on_features(shapes[1][0], op.spatial_scale)
            return {1: rows[:, 1:], 2: rows[:, 0]}
        case ops.BoundingBoxDecode():
            boxes = _boxes(shapes[0], op.max_shape, rng)
            # Only a small box can grow past the clip inside the image.
            small = boxes.reshape(-1, 4)[4::4]
            small[:] = np.tile(op.max_shape[::-1], 2) * np.array([0.5, 0.5, 0.502, 0.502])
            return {0: boxes, 1: _deltas(op, shapes[1], rng)}
        case ops.BoundingBoxEncode():
            return {at: _boxes(shapes[at], (96, 128), rng) for at in (0, 1)}
        case ops.YoloxBoundingBoxDecode():
            strides = 2.0 ** rng.integers(3, 6, (shapes[0][0], 1))
            return {0: strides * np.insert(rng.integers(0, 20, (len(strides), 2)), [2, 2], 1, 1)}
        case ops.BatchMultiClassNonMaxSuppression():
            images, count, _ = shapes[1]
            return {
                0: _boxes(shapes[0], (96, 128), rng),
                1: rng.uniform(0, 1, shapes[1]),
                2: np.tile([4, 4, 120, 90], (images, 1)),
                3: rng.integers(count // 2, count + 1, images),
            }
        case ops.MultiScaleDeformableAttn():
            return _pyramid(shapes[0][1], shapes[1][0]) | {3: rng.uniform(-0.2, 1.2, shapes[3])}
        case ops.MaxPoolV3Grad():
            return {1: unpack(ops.MaxPoolV3(*op.geometry)(inputs[0]))}
        case ops.SoftmaxGrad():
            return {0: unpack(ops.SoftmaxV2(op.axes)(inputs[0]))}
        case ops.LayerNormGrad():
            x = np.asarray(unpack(inputs[1]), np.float64)
            axes = tuple(axis for axis, size in enumerate(shapes[3]) if size == 1)
            return {2: x.var(axes, keepdims=True), 3: x.mean(axes, keepdims=True)}
    return transformer_contents(op, inputs, rng)


def _boxes(shape: Sequence[int], image: Sequence[int], rng: Generator) -> np.ndarray:
    return awkward_boxes(int(np.prod(shape[:-1])), image[0], image[1], rng).reshape(shape)


def _deltas(op: ops.BoundingBoxDecode, shape: Sequence[int], rng: Generator) -> np.ndarray:
    """Every fourth shrinks or grows past the clip."""
    steps = 0.3 * rng.normal(size=shape).reshape(-1, 4) ** 3
    steps[::4, 2:] = np.resize([-1.5, -1.5, -2, 1.1, 1.1, -2], steps[::4, 2:].shape)
    steps[::4, 2:] *= abs(np.log(op.wh_ratio_clip))
    stds = np.where(op.stds, op.stds, 1)
    return ((steps - op.means) / stds).reshape(shape)


def _pyramid(pixels: int, levels: int) -> dict[int, np.ndarray]:
    """Shapes and starts of maps that fit in `pixels` rows, each with half of what is left."""
    starts = pixels - (pixels >> np.arange(levels))
    room = np.diff(starts, append=pixels)
    heights = np.maximum(np.sqrt(room * 0.75).astype(int), 1)
    return {1: np.column_stack([heights, room // heights]), 2: starts}
