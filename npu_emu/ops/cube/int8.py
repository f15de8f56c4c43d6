"""Convolutions and matrix products of 8-bit integers that have zero points.

The factors lie in blocks of C0 = 32. The int32 result lies in blocks of 16, like a float one.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import relayout
from npu_emu.ops.core.broadcasting import spread
from npu_emu.ops.core.images import (
    Window,
    as_image,
    channels_last,
    from_channels_last,
    spatial_shape,
)
from npu_emu.ops.core.lanes import masked
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.cube.conv import ForwardConvolution
from npu_emu.ops.cube.conv_backward import TransposedConvolution
from npu_emu.ops.cube.conv_base import add_bias
from npu_emu.ops.cube.exact_conv import convolve_integers
from npu_emu.ops.cube.host_conv import filter_taps
from npu_emu.ops.cube.matmul import MatrixProduct, as_matrix
from npu_emu.slicing import Cut
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import is_integer


def _in_own_blocks(desc: TensorDesc) -> TensorDesc:
    """`desc` with the default C0 of its dtype, in place of the C0 that its producer used."""
    return desc.replace(c0=None)


def _widened(x: Tensor | None) -> Array:
    """The device data in int32; an absent zero point is 0."""
    if x is None:
        return jnp.zeros((), np.int32)
    require(is_integer(x.desc.dtype), f"it multiplies integers, not {x.desc.dtype}")
    return x.data.astype(np.int32)


def _as_floats(x: Tensor | None) -> Array:
    """The same in float32, which holds the products of 8-bit integers."""
    dtype = x.desc.dtype if x else np.dtype(np.int8)
    require(dtype.itemsize == 1, f"it multiplies 8-bit integers, not {dtype}")
    return _widened(x).astype(np.float32)


def _largest(x: Tensor, offset: Tensor | None) -> int:
    """The largest size that x - offset can have."""
    data = jnp.iinfo(x.desc.dtype)
    if offset is None:
        return max(int(data.max), -int(data.min))
    shift = jnp.iinfo(offset.desc.dtype)
    return max(int(data.max) - int(shift.min), int(shift.max) - int(data.min))


@dataclass(frozen=True)
class QuantConv2D(ForwardConvolution):
    """Conv2D of x - offset_x and filter - offset_w, plus an int32 bias; pads count as offset_x.

    offset_x is a scalar, and offset_w a scalar or (O,). With a `data_format` of five axes it
    has a depth.
    """

    def layouts(self, x: TensorDesc, filter: TensorDesc, *vectors: TensorDesc | None) -> Descs:
        x = _in_own_blocks(as_image(x, self.data_format))
        return x, self.filter_layout(filter, x), *(desc and desc.plain() for desc in vectors)

    def kernel(
        self,
        x: Tensor,
        filter: Tensor,
        bias: Tensor | None = None,
        offset_x: Tensor | None = None,
        offset_w: Tensor | None = None,
        *,
        numerics: Numerics,
    ) -> Tensor:
        window = self.checked_window(x.desc, filter.desc)
        pixels = channels_last(_as_floats(x), x.desc) - _as_floats(offset_x).reshape(())
        taps = filter_taps(_as_floats(filter), filter.desc)
        taps -= lax.broadcast_to_rank(_as_floats(offset_w).ravel(), taps.ndim)
        largest = _largest(x, offset_x) * _largest(filter, offset_w)
        y = add_bias(convolve_integers(pixels, taps, window, self.groups, largest), bias, numerics)
        return from_channels_last(y, _in_own_blocks(x.desc.replace(dtype=y.dtype)))

    def cuts(self, *inputs: TensorDesc | None) -> list[Cut]:
        cuts = super().cuts(*inputs[:3])  # type: ignore[arg-type]
        if not (inputs[4:] and inputs[4] and inputs[4].size > 1):
            return cuts
        return [
            Cut(cut.type, {**cut.inputs, 4: (0,)}, cut.outputs)
            if 1 in cut.inputs and cut.outputs[0]
            else cut
            for cut in cuts
        ]


@dataclass(frozen=True)
class QuantConv2DTranspose(TransposedConvolution):
    """Conv2DTranspose of x - offset_x, plus an int32 bias. offset_x is a scalar."""

    def layouts(self, x: TensorDesc, filter: TensorDesc, *vectors: TensorDesc | None) -> Descs:
        x = _in_own_blocks(as_image(x, self.data_format))
        return x, self.filter_layout(filter, x), *(desc and desc.plain() for desc in vectors)

    def kernel(
        self,
        x: Tensor,
        filter: Tensor,
        bias: Tensor | None = None,
        offset_x: Tensor | None = None,
        *,
        numerics: Numerics,
    ) -> Tensor:
        """Convolve the pixels, spread out by the strides, with the mirrored filter."""
        sizes, kernel = spatial_shape(self._result(x.desc, filter.desc)), spatial_shape(filter.desc)
        window = self.window(kernel).fitted(sizes, spatial_shape(x.desc))
        borders = [
            (reach - 1 - low, reach - 1 - high, stride - 1)
            for (low, high), reach, stride in zip(window.pads, window.reach, window.strides)
        ]
        pixels = channels_last(_as_floats(x), x.desc) - _as_floats(offset_x).reshape(())
        pixels = lax.pad(pixels, np.float32(0), [(0, 0, 0), *borders, (0, 0, 0)])
        taps = jnp.flip(filter_taps(_as_floats(filter), filter.desc), range(len(kernel)))
        taps = taps.reshape(*taps.shape[:-1], self.groups, -1).swapaxes(-1, -3)
        taps = taps.reshape(*taps.shape[:-2], -1)
        dense = Window(kernel, (1,) * len(kernel), window.dilations, ((0, 0),) * len(kernel))
        largest = _largest(x, offset_x) * _largest(filter, None)
        y = add_bias(convolve_integers(pixels, taps, dense, self.groups, largest), bias, numerics)
        return from_channels_last(y, _in_own_blocks(x.desc.replace(dtype=y.dtype)))

    def cuts(self, *inputs: TensorDesc) -> list[Cut]:
        return super().cuts(*inputs[:3])


@dataclass(frozen=True)
class QuantBatchMatmul(MatrixProduct):
    """(x1 - offset1) @ (x2 - offset2), where each offset broadcasts against its factor."""

    adj_x1: bool = False
    adj_x2: bool = False

    bias_input = None

    @property
    def transposed(self) -> tuple[bool, bool]:
        return bool(self.adj_x1), bool(self.adj_x2)

    def layouts(self, x1: TensorDesc, x2: TensorDesc, *offsets: TensorDesc | None) -> Descs:
        factors = (_in_own_blocks(as_matrix(x)) for x in (x1, x2))
        return *factors, *(desc and desc.plain() for desc in offsets)

    def kernel(
        self,
        x1: Tensor,
        x2: Tensor,
        offset1: Tensor | None = None,
        offset2: Tensor | None = None,
        *,
        numerics: Numerics,
    ) -> Tensor:
        def centred(x: Tensor, offset: Tensor | None) -> Tensor:
            data = _widened(x) - spread(_widened(offset), x.desc)
            return Tensor.like(x.desc, masked(data, x.desc, 0))

        y = self.multiply(centred(x1, offset1), centred(x2, offset2), None, numerics)
        return relayout(y, _in_own_blocks(y.desc))

    def cuts(self, x1: TensorDesc, x2: TensorDesc, *offsets: TensorDesc | None) -> list[Cut]:
        """An offset is cut with its factor, on an axis on which it is not broadcast."""

        def with_offsets(cut: Cut) -> Cut:
            related = dict(cut.inputs)
            for index, (factor, offset) in enumerate(zip((x1, x2), offsets)):
                if offset and index in cut.inputs:
                    axis = cut.inputs[index][0] + offset.rank - factor.rank
                    if axis >= 0 and offset.origin_shape[axis] > 1:
                        related[index + 2] = (axis,)
            return Cut(cut.type, related, cut.outputs)

        return [with_offsets(cut) for cut in super().cuts(x1, x2)]
