"""Operators that learn where to sample: deformable convolution and deformable attention."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.broadcasting import promote
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.images import Window, axis_of, extent, from_channels_last, spatial_shape
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.cube.conv_base import Convolution, add_bias
from npu_emu.ops.cube.host_conv import filter_taps
from npu_emu.ops.detection.bilinear import Plane, sample
from npu_emu.ops.detection.operands import as_features, as_table, pixels_of, require_floats
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.chips import Chip
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32, is_integer

_PARTIAL_SUMS = 4


@dataclass(frozen=True)
class DeformableConv2D(Convolution):
    """Convolve images with a filter whose taps move by learned offsets.

    x (N, C, H, W), filter (O, C / groups, kh, kw), offsets (N, 3 * G * kh * kw, Ho, Wo) and
    bias (O,) give (N, O, Ho, Wo), for G = `deformable_groups`.

    Offset channel ((part * G + g) * kh + i) * kw + j holds dx, dy and the mask for parts 0, 1
    and 2. Each tap of a Conv2D moves by (dy, dx), is sampled bilinearly with zeros outside the
    image, and is multiplied by the mask. A chip rounds samples and weights to fp16.
    """

    strides: Sequence[int] = (1, 1, 1, 1)
    pads: Sequence[int] = (0, 0, 0, 0)
    dilations: Sequence[int] = (1, 1, 1, 1)
    groups: int = 1
    data_format: str = "NCHW"
    deformable_groups: int = 1

    # The sampling decides the dtype of the operands, and the kernel narrows the factors itself.
    unit = "vector"  # type: ignore[assignment]
    bias_input = 3

    def validate(self) -> None:
        super().validate()
        require(self.deformable_groups > 0, "deformable_groups must be positive")

    def dtypes(self, chip: Chip) -> Collection[np.dtype]:
        return FLOAT16, FLOAT32

    def layouts(
        self, x: TensorDesc, filter: TensorDesc, offsets: TensorDesc, bias: TensorDesc | None = None
    ) -> Descs:
        x, offsets = (as_features(desc, self.data_format) for desc in (x, offsets))
        return x, self.filter_layout(filter, x), offsets, bias and bias.plain()

    def kernel(
        self,
        x: Tensor,
        filter: Tensor,
        offsets: Tensor,
        bias: Tensor | None = None,
        *,
        numerics: Numerics,
    ) -> Tensor:
        channels, expected = extent(x.desc, "C"), extent(filter.desc, "C") * self.groups
        require(
            channels == expected, f"the filter takes {expected} input channels but gets {channels}"
        )
        window = self.window(spatial_shape(filter.desc))
        samples = self._samples(pixels_of(x, numerics), pixels_of(offsets, numerics), window)
        taps = filter_taps(numerics.widen(filter.data), filter.desc)
        narrow = x.desc.dtype if numerics.is_reference or samples.dtype != FLOAT32 else FLOAT16
        samples, taps = promote(*(numerics.step(factor, narrow) for factor in (samples, taps)))
        by_group = samples.reshape(*samples.shape[:4], self.groups, channels // self.groups)
        columns, matrix = lax.collapse(by_group.swapaxes(3, 4), 3), lax.collapse(taps, 0, 3)
        y = _multiply(columns, matrix, self.groups)
        return from_channels_last(add_bias(y, bias, numerics), x.desc)

    def _samples(self, pixels: Array, offsets: Array, window: Window) -> Array:
        """What each tap of each window sees, (N, Ho, Wo, kh * kw, G, C / G)."""
        (images, height, width, channels), groups = pixels.shape, self.deformable_groups
        outputs, positions = window.output_shape((height, width)), math.prod(window.kernel)
        require(channels % groups == 0, f"{groups} deformable groups do not divide {channels}")
        require(
            offsets.shape == (images, *outputs, 3 * groups * positions),
            f"offsets must be {(images, 3 * groups * positions, *outputs)} in NCHW: "
            "dx, dy and the mask for each deformable group and tap",
        )
        parts = offsets.reshape(images, *outputs, 3, groups, positions)
        dx, dy, mask = parts.transpose(3, 0, 1, 2, 5, 4)
        image, p, q, tap, group = jnp.indices(dx.shape, jnp.int32, sparse=True)
        i, j = jnp.divmod(tap, window.kernel[1])
        (top, _), (left, _) = window.pads
        y = (p * window.strides[0] - top + i * window.dilations[0]).astype(dy.dtype) + dy
        x = (q * window.strides[1] - left + j * window.dilations[1]).astype(dx.dtype) + dx
        by_group = pixels.reshape(images, height, width, groups, channels // groups)
        table = as_table(jnp.moveaxis(by_group, 3, 1))
        plane = Plane((image * groups + group) * height * width, height, width)
        return jnp.multiply(*promote(sample(table, plane, y, x), mask[..., None]))

    def cuts(self, x: TensorDesc, filter: TensorDesc, *others: TensorDesc) -> list[Cut]:
        by_output = {1: (axis_of(filter, "N"),)} | ({3: (0,)} if others[1:] else {})
        by_channel = Cut(AxisType.ELEMENTWISE, by_output, {0: (axis_of(x, "C"),)})
        by_image = free_cuts([axis_of(x, "N")], inputs=(0, 2))
        return [*by_image, by_channel] if self.groups == 1 else by_image


def _multiply(columns: Array, matrix: Array, groups: int) -> Array:
    """columns (..., groups * K) times matrix (K, O), group by group.

    The cube sums in blocks. One running sum on the host strays further from its results than a
    few partial sums do.
    """
    parts = math.gcd(len(matrix), _PARTIAL_SUMS)
    depth, outputs = len(matrix) // parts, matrix.shape[1] // groups
    partial = jnp.einsum(
        "...gpk,pkgo->p...go",
        columns.reshape(*columns.shape[:-1], groups, parts, depth),
        matrix.reshape(parts, depth, groups, outputs),
        precision=lax.Precision.HIGHEST,
    )
    return lax.collapse(partial.sum(0), columns.ndim - 1)


class MultiScaleDeformableAttn(Op):
    """Sum weighted samples of a feature pyramid for each query, as in Deformable DETR.

    value (B, S, heads, D), shapes (L, 2) as (H, W), level starts (L,), locations
    (B, Q, heads, L, P, 2) as (x, y) in 0 .. 1, and weights (B, Q, heads, L, P) give
    (B, Q, heads * D), in float32 on every chip.

    Level l is H * W rows of value from its start. It is sampled at (x * W - 0.5, y * H - 0.5) with
    zeros outside, and the weighted samples of all levels and points are summed.
    """

    def compute(
        self, value: Array, shapes: Array, starts: Array, locations: Array, weights: Array
    ) -> Array:
        require_floats(value=value, locations=locations, weights=weights)
        require(
            is_integer(shapes.dtype) and is_integer(starts.dtype),
            "shapes and level starts must be integers",
        )
        require(
            (value.ndim, weights.ndim) == (4, 5)
            and locations.shape == (*weights.shape, 2)
            and weights.shape[:3:2] == value.shape[::2]
            and (shapes.shape, starts.shape) == ((weights.shape[3], 2), weights.shape[3:4]),
            "it takes value (B, S, heads, D), shapes (L, 2), level starts (L,), locations "
            "(B, Q, heads, L, P, 2) and weights (B, Q, heads, L, P)",
        )
        _, length, heads, _ = value.shape
        image, _, head, level, _ = jnp.indices(weights.shape, jnp.int32, sparse=True)
        start, height, width = (v.astype(jnp.int32)[level] for v in (starts, *shapes.T))
        y, x = (
            locations[..., axis] * size.astype(locations.dtype) - 0.5
            for axis, size in ((1, height), (0, width))
        )
        plane = Plane((image * heads + head) * length + start, height, width)
        samples = sample(as_table(value.swapaxes(1, 2)), plane, y, x)
        return lax.collapse(jnp.multiply(*promote(samples, weights[..., None])).sum((3, 4)), 2)

    def bad_index(self, value: Tensor, shapes: Tensor, starts: Tensor, *_: Tensor) -> Array:
        ends = jnp.add(*promote(starts.data, jnp.prod(shapes.data, 1)))
        negative = jnp.any(shapes.data < 0) | jnp.any(starts.data < 0)
        return negative | jnp.any(ends > value.desc.origin_shape[1])

    def cuts(self, *inputs: TensorDesc) -> list[Cut]:
        return [*free_cuts([0], inputs=(0, 3, 4)), *free_cuts([1], inputs=(3, 4))]
