"""The gradients of a convolution with respect to its input and its filter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import jax
import jax.numpy as jnp

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.blocking import ceil_div
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.cuttable import TileOp
from npu_emu.ops.core.images import (
    as_image,
    axis_of,
    channels_last,
    extent,
    from_channels_last,
    spatial_letters,
    spatial_shape,
    window_cuts,
)
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.cube.conv_base import Convolution, add_bias
from npu_emu.ops.cube.host_conv import convolve, filter_taps
from npu_emu.ops.cube.operands import product_precision, read_operands
from npu_emu.slicing import AxisType, Cut
from npu_emu.slicing.cuts import Range
from npu_emu.slicing.windows import scale_range
from npu_emu.target.numerics import Numerics


@dataclass(frozen=True)
class TransposedConvolution(Convolution):
    """The abstract base of the operators that transpose a convolution in its input.

    `main_input` is the position of the image among the two factors.
    """

    input_size: Sequence[int]
    strides: Sequence[int] = (1, 1, 1, 1)
    pads: Sequence[int] = (0, 0, 0, 0)
    dilations: Sequence[int] = (1, 1, 1, 1)
    groups: int = 1
    data_format: str = "NCHW"

    bias_input: ClassVar[int | None] = 2

    def layouts(self, *inputs: TensorDesc) -> Descs:
        image = as_image(inputs[self.main_input], self.data_format)
        filter = self.filter_layout(inputs[1 - self.main_input], image)
        factors = (filter, image) if self.main_input else (image, filter)
        return *factors, *(bias.plain() for bias in inputs[2:] if bias)

    def convolve_transposed(
        self, x: Tensor, filter: Tensor, bias: Tensor | None, numerics: Numerics
    ) -> Tensor:
        result = self._result(x.desc, filter.desc)
        data, weights = read_operands(x, filter, numerics, numerics.hf32_conv)
        sizes, taps = spatial_shape(result), filter_taps(weights, filter.desc)
        window = self.window(spatial_shape(filter.desc)).fitted(sizes, spatial_shape(x.desc))
        precision = product_precision(x, filter, dot=math.prod(window.kernel) == 1)
        origin = jnp.zeros((extent(result, "N"), *sizes, extent(result, "C")), data.dtype)
        _, transpose = jax.vjp(lambda y: convolve(y, taps, window, self.groups, precision), origin)
        [y] = transpose(channels_last(data, x.desc))
        return from_channels_last(add_bias(y, bias, numerics), x.desc)

    def _result(self, x: TensorDesc, filter: TensorDesc) -> TensorDesc:
        require(len(self.input_size) == x.rank, f"input_size must have {x.rank} entries")
        result = x.replace(origin_shape=self.input_size)
        require(
            extent(x, "C") == extent(filter, "N"),
            f"the filter takes {extent(filter, 'N')} input channels but gets {extent(x, 'C')}",
        )
        require(
            (extent(result, "N"), extent(result, "C"))
            == (extent(x, "N"), extent(filter, "C") * self.groups),
            f"input_size {self.input_size} does not fit {x.origin_shape} and the filter",
        )
        return result

    def cuts(self, *inputs: TensorDesc) -> list[Cut]:
        image, weights = self.main_input, 1 - self.main_input
        x, filter = inputs[image], inputs[weights]
        channel, bias = (axis_of(x, "C"),), {2: (0,)} if any(inputs[2:]) else {}
        summed = {image: channel, weights: (axis_of(filter, "N"),)}
        cuts = free_cuts([axis_of(x, "N")], inputs=[image])
        cuts += window_cuts(x, image, AxisType.SLIDINGWINDOWGRAD)
        if self.groups > 1:
            return [*cuts, Cut(AxisType.ELEMENTWISE, summed | bias, {0: channel})]
        return [
            *cuts,
            Cut(AxisType.ELEMENTWISE, {weights: (axis_of(filter, "C"),)} | bias, {0: channel}),
            Cut(AxisType.REDUCESUM, summed, {0: ()}),
        ]

    def grain(self, cut: Cut, inputs: tuple[TensorDesc, ...]) -> int:
        filter = inputs[1 - self.main_input]
        by_group = self.groups > 1 and len(cut.inputs) > 1
        return self.group_grain(filter) * extent(filter, "C") if by_group else 1

    def tile(self, cut: Cut, span: Range, inputs: tuple[TensorDesc, ...]) -> TileOp:
        ranges = dict.fromkeys(cut.inputs, span)
        if cut.type is AxisType.REDUCESUM:
            return TileOp(self, ranges)
        x, filter = inputs[self.main_input], inputs[1 - self.main_input]
        [axis], length = cut.outputs[0], span[1] - span[0] + 1
        op = replace(self, input_size=_with_extent(self.input_size, axis, length))
        if cut.type is AxisType.SLIDINGWINDOWGRAD:
            at = spatial_letters(x).index(x.blocking.names[axis])
            window = self.window(spatial_shape(filter))
            stride, reach, pad = window.strides[at], window.reach[at], window.pads[at][0]
            # The windows that touch the span; if none does, any one gives the zeros.
            touching = ceil_div(span[0] + pad - reach + 1, stride), (span[1] + pad) // stride
            first, last = sorted(min(max(end, 0), x.origin_shape[axis] - 1) for end in touching)
            leading = pad + span[0] - first * stride
            trailing = (last - first) * stride + reach - length - leading
            pads = (*self.pads[: 2 * at], leading, trailing, *self.pads[2 * at + 2 :])
            return TileOp(replace(op, pads=pads), {self.main_input: (first, last)})
        if self.groups > 1 and len(cut.inputs) > 1:
            channels = extent(filter, "C")
            ranges[0] = ranges[1] = scale_range(span, channels, extent(filter, "N") // self.groups)
            op = replace(op, groups=length // channels)
        return TileOp(op, ranges)


@dataclass(frozen=True)
class Conv2DBackpropInput(TransposedConvolution):
    """Compute the gradient of a convolution's input.

    filter (O, C / groups, kh, kw) and out_backprop (N, O, Ho, Wo) give the result (N, C, H, W),
    whose shape is `input_size`. It is the transpose of Conv2D as a linear map of its input.
    """

    main_input = 1
    bias_input = None

    def kernel(self, filter: Tensor, out_backprop: Tensor, *, numerics: Numerics) -> Tensor:
        result = self._result(out_backprop.desc, filter.desc)
        _check_backprop(self, result, filter.desc, out_backprop.desc)
        return self.convolve_transposed(out_backprop, filter, None, numerics)


@dataclass(frozen=True)
class Conv2DBackpropFilter(Convolution):
    """Compute the gradient of a convolution's filter.

    x (N, C, H, W) and out_backprop (N, O, Ho, Wo) give the gradient of Conv2D's filter.

    The result has the origin shape `filter_size`, and is in FRACTAL_Z.
    """

    filter_size: Sequence[int]
    strides: Sequence[int] = (1, 1, 1, 1)
    pads: Sequence[int] = (0, 0, 0, 0)
    dilations: Sequence[int] = (1, 1, 1, 1)
    groups: int = 1
    data_format: str = "NCHW"

    def layouts(self, x: TensorDesc, out_backprop: TensorDesc) -> Descs:
        return as_image(x, self.data_format), as_image(out_backprop, self.data_format)

    def _filter(self, x: TensorDesc) -> TensorDesc:
        return self.filter_layout(TensorDesc(self.filter_size, x.dtype), x)

    def kernel(self, x: Tensor, out_backprop: Tensor, *, numerics: Numerics) -> Tensor:
        filter = self._filter(x.desc)
        _check_backprop(self, x.desc, filter, out_backprop.desc)
        data, dy = read_operands(x, out_backprop, numerics, numerics.hf32_conv)
        pixels, window = channels_last(data, x.desc), self.window(spatial_shape(filter))
        precision = product_precision(x, out_backprop, dot=math.prod(window.kernel) == 1)
        _, transpose = jax.vjp(
            lambda w: convolve(pixels, filter_taps(w, filter), window, self.groups, precision),
            jnp.zeros(filter.shape, data.dtype),
        )
        return Tensor.like(filter, *transpose(channels_last(dy, out_backprop.desc)))

    def cuts(self, x: TensorDesc, out_backprop: TensorDesc) -> list[Cut]:
        filter, dy = self._filter(x), out_backprop
        cuts = [
            Cut(AxisType.REDUCESUM, {1: (axis,), 0: (axis_of(x, letter),)}, {0: ()})
            for axis, letter in enumerate(dy.blocking.names)
            if letter != "C"
        ]
        if self.groups > 1:
            return cuts
        return [
            *cuts,
            Cut(AxisType.ELEMENTWISE, {1: (axis_of(dy, "C"),)}, {0: (axis_of(filter, "N"),)}),
            Cut(AxisType.ELEMENTWISE, {0: (axis_of(x, "C"),)}, {0: (axis_of(filter, "C"),)}),
        ]

    def tile(self, cut: Cut, span: Range, inputs: tuple[TensorDesc, ...]) -> TileOp:
        ranges, x = dict.fromkeys(cut.inputs, span), inputs[0]
        if cut.type is AxisType.ELEMENTWISE:
            size = _with_extent(self.filter_size, cut.outputs[0][0], span[1] - span[0] + 1)
            return TileOp(replace(self, filter_size=size), ranges)
        if cut.inputs[0][0] == axis_of(x, "N"):
            return TileOp(self, ranges)
        whole = self.window(spatial_shape(self._filter(x)))
        ranges[0], window = whole.tile(x, cut.inputs[0][0], span)
        return TileOp(replace(self, pads=window.flat_pads), ranges)


def _with_extent(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _check_backprop(op: Convolution, x: TensorDesc, filter: TensorDesc, dy: TensorDesc) -> None:
    sizes = op.window(spatial_shape(filter)).output_shape(spatial_shape(x))
    expected = (extent(x, "N"), extent(filter, "N"), *sizes)
    given = (extent(dy, "N"), extent(dy, "C"), *spatial_shape(dy))
    require(given == expected, f"out_backprop is {given} in NCHW, but Conv2D gives {expected}")
    require(
        extent(x, "C") == extent(filter, "C") * op.groups,
        f"a filter of shape {filter.origin_shape} does not fit input {x.origin_shape}",
    )
