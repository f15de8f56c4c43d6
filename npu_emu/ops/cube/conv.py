"""Forward convolutions on NC1HWC0 or NDC1HWC0, with FRACTAL_Z filters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
from jax import lax

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.broadcasting import spread
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.cuttable import TileOp
from npu_emu.ops.core.images import (
    Window,
    as_image,
    axis_of,
    channels_last,
    extent,
    from_channels_last,
    resized,
    spatial_letters,
    spatial_shape,
    window_cuts,
)
from npu_emu.ops.core.mixins import WithBlockedTwin
from npu_emu.ops.core.op import Backward
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.cube.conv_backward import Conv2DBackpropFilter, Conv2DBackpropInput
from npu_emu.ops.cube.conv_base import Convolution, add_bias, bias_backward, read_bias
from npu_emu.ops.cube.host_conv import convolve, filter_taps
from npu_emu.ops.cube.mmad import convolve_fractals
from npu_emu.ops.cube.operands import product_precision, read_operands
from npu_emu.slicing import AxisType, Cut
from npu_emu.slicing.cuts import Range
from npu_emu.slicing.windows import scale_range
from npu_emu.target.numerics import REFERENCE, Numerics
from npu_emu.target.numerics.dtypes import is_float, needs_x64


@dataclass(frozen=True)
class ForwardConvolution(Convolution):
    """The abstract base of the float and integer convolutions: their layouts and tiling."""

    strides: Sequence[int] = (1, 1, 1, 1)
    pads: Sequence[int] = (0, 0, 0, 0)
    dilations: Sequence[int] = (1, 1, 1, 1)
    groups: int = 1
    data_format: str = "NCHW"

    bias_input = 2

    def layouts(self, x: TensorDesc, filter: TensorDesc, bias: TensorDesc | None = None) -> Descs:
        x = as_image(x, self.data_format)
        return x, self.filter_layout(filter, x), bias and bias.plain()

    def checked_window(self, x: TensorDesc, filter: TensorDesc) -> Window:
        """The window of `filter`. Raises an error if its channels do not fit `x`."""
        channels, expected = extent(x, "C"), extent(filter, "C") * self.groups
        require(
            channels == expected, f"the filter takes {expected} input channels but gets {channels}"
        )
        return self.window(spatial_shape(filter))

    def cuts(self, x: TensorDesc, filter: TensorDesc, bias: TensorDesc | None = None) -> list[Cut]:
        channel = (axis_of(x, "C"),)
        by_output = {1: (axis_of(filter, "N"),)} | ({2: (0,)} if bias else {})
        cuts = [*free_cuts([axis_of(x, "N")]), *window_cuts(x)]
        if self.groups > 1:
            return [*cuts, Cut(AxisType.ELEMENTWISE, {0: channel} | by_output, {0: channel})]
        return [
            *cuts,
            Cut(AxisType.ELEMENTWISE, by_output, {0: channel}),
            Cut(AxisType.REDUCESUM, {0: channel, 1: (axis_of(filter, "C"),)}, {0: ()}),
        ]

    def grain(self, cut: Cut, inputs: tuple[TensorDesc, ...]) -> int:
        if self.groups == 1 or 1 not in cut.inputs:
            return 1
        return self.group_grain(inputs[1]) * extent(inputs[1], "N") // self.groups

    def tile(self, cut: Cut, span: Range, inputs: tuple[TensorDesc, ...]) -> TileOp:
        x, filter = inputs[:2]
        if cut.type is AxisType.SLIDINGWINDOW:
            rows, window = self.window(spatial_shape(filter)).tile(x, cut.inputs[0][0], span)
            return TileOp(replace(self, pads=window.flat_pads), {0: rows})
        if self.groups == 1 or 1 not in cut.inputs:
            return super().tile(cut, span, inputs)
        outputs = extent(filter, "N") // self.groups
        ranges = dict.fromkeys(cut.inputs, span) | {
            0: scale_range(span, outputs, extent(filter, "C"))
        }
        return TileOp(replace(self, groups=(span[1] - span[0] + 1) // outputs), ranges)


@partial(jax.jit, static_argnums=(3, 4, 5))
def _convolve_wide(
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None,
    window: Window,
    groups: int,
    precision: lax.PrecisionLike,
) -> Tensor:
    """Its operands are widened, so one trace serves every dtype, and the search for the shape."""
    taps = filter_taps(filter.data, filter.desc)
    y = convolve(channels_last(x.data, x.desc), taps, window, groups, precision)
    return from_channels_last(add_bias(y, bias, REFERENCE), x.desc)


class _ConvolutionKernels(ForwardConvolution, WithBlockedTwin):
    """The kernels of Conv2D and Conv3D, which work for either number of spatial axes."""

    def kernel(
        self, x: Tensor, filter: Tensor, bias: Tensor | None = None, *, numerics: Numerics
    ) -> Tensor:
        window = self.checked_window(x.desc, filter.desc)
        data, weights = read_operands(x, filter, numerics, numerics.hf32_conv)
        precision = product_precision(x, filter, dot=math.prod(window.kernel) == 1)
        wide = Tensor.like(x.desc, data), Tensor.like(filter.desc, weights)
        if bias is not None:
            values = read_bias(bias, extent(filter.desc, "N"), data.dtype, numerics)
            bias = Tensor.like(bias.desc, values)
        with jax.enable_x64(needs_x64(data.dtype)):
            return _convolve_wide(*wide, bias, window, self.groups, precision)

    def blocked_kernel(
        self, x: Tensor, filter: Tensor, bias: Tensor | None = None, *, numerics: Numerics
    ) -> Tensor:
        """Compute the same sums as `kernel` by img2col and products of fractals."""
        window, outputs = self.checked_window(x.desc, filter.desc), extent(filter.desc, "N")
        data, weights = read_operands(x, filter, numerics, numerics.hf32_conv)
        y = convolve_fractals(data, x.desc, weights, filter.desc, window)
        sizes = window.output_shape(spatial_shape(x.desc))
        result = resized(x.desc, C=outputs, **dict(zip(spatial_letters(x.desc), sizes)))
        if bias is not None:
            shape = [outputs if name == "C" else 1 for name in result.blocking.names]
            y += spread(read_bias(bias, outputs, y.dtype, numerics).reshape(shape), result)
        return Tensor.like(result, y)


@dataclass(frozen=True)
class Conv2D(_ConvolutionKernels):
    """Convolve a batch of images with a filter.

    x (N, C, H, W), filter (O, C / groups, kh, kw) and bias (O,) give (N, O, Ho, Wo).

    y[n, o, p, q] = bias[o] + sum of x[n, c, p*s - pad + i*d, ...] * filter[o, c, i, j] over the
    channels c of o's group and the window, accumulated in float32, or in int32 for integers.
    """

    def backward(
        self, x: TensorDesc, filter: TensorDesc, bias: TensorDesc | None = None
    ) -> list[Backward]:
        if not is_float(x.dtype):
            return []
        by_input = Conv2DBackpropInput(x.origin_shape, *self.geometry)
        links = [Backward(by_input, ("x1", "dy0"), (0,))]
        if self.is_in_default_order(filter):
            by_filter = Conv2DBackpropFilter(filter.origin_shape, *self.geometry)
            links.append(Backward(by_filter, ("x0", "dy0"), (1,)))
        if bias:
            links.append(bias_backward(as_image(x, self.data_format)))
        return links


@dataclass(frozen=True)
class Conv3D(_ConvolutionKernels):
    """Convolve a batch of volumes with a filter, by the formula of Conv2D with a depth axis.

    x (N, C, D, H, W), filter (O, C / groups, kd, kh, kw) and bias (O,) give (N, O, Do, Ho, Wo).
    """

    strides: Sequence[int] = (1, 1, 1, 1, 1)
    pads: Sequence[int] = (0, 0, 0, 0, 0, 0)
    dilations: Sequence[int] = (1, 1, 1, 1, 1)
    groups: int = 1
    data_format: str = "NCDHW"
