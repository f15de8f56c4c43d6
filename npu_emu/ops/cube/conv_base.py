"""The attributes, filter layout and bias that all convolution operators share."""

from collections.abc import Sequence

import numpy as np
from jax import Array

from npu_emu.errors import require
from npu_emu.layout import Format, Tensor, TensorDesc
from npu_emu.layout.blocking import groups_per_tile
from npu_emu.ops.core.images import (
    Window,
    extent,
)
from npu_emu.ops.core.op import Backward, Op
from npu_emu.ops.tensor.reduction import ReduceSum
from npu_emu.target.numerics import Numerics

_FILTER_ORIGINS = {"NCHW": "NCHW", "NHWC": "HWCN", "NCDHW": "NCDHW", "NDHWC": "DHWCN"}


class Convolution(Op):
    """The abstract base of the forward, transposed and backward convolutions.

    `strides` and `dilations` have one entry for each axis of `data_format`, and `pads` is
    ([front, back,] top, bottom, left, right). An ND filter is (O, C / groups, *kernel) where
    channels come first, and (*kernel, C / groups, O) where they come last.
    """

    strides: Sequence[int]
    pads: Sequence[int]
    dilations: Sequence[int]
    groups: int
    data_format: str

    unit = "cube"

    def validate(self) -> None:
        require(
            self.data_format in _FILTER_ORIGINS,
            f"data_format is one of {', '.join(_FILTER_ORIGINS)}, not {self.data_format!r}",
        )
        require(self.groups > 0, f"groups must be positive, not {self.groups}")
        self.window((1,) * (len(self.data_format) - 2))

    @property
    def geometry(self) -> tuple[Sequence[int], Sequence[int], Sequence[int], int, str]:
        """The attributes that every convolution has, in the order of its constructor."""
        return self.strides, self.pads, self.dilations, self.groups, self.data_format

    def window(self, kernel: Sequence[int]) -> Window:
        return Window.of(kernel, self.strides, self.dilations, self.pads, self.data_format)

    def filter_layout(self, filter: TensorDesc, image: TensorDesc) -> TensorDesc:
        format = Format.FRACTAL_Z if len(self.data_format) == 4 else Format.FRACTAL_Z_3D
        require(
            filter.rank == image.rank,
            f"a filter of shape {filter.origin_shape} does not fit input {image.origin_shape}",
        )
        named = filter.origin_format is not Format.ND
        if named and filter.format is format and filter.groups == self.groups:
            return filter
        origin = filter.origin_format.name if named else _FILTER_ORIGINS[self.data_format]
        c0 = image.c0 if image.format is not Format.NC1HWC0_C04 else None
        letters = filter.reshape_type or origin.replace("H", "")
        return TensorDesc(
            filter.origin_shape, filter.dtype, origin, format, c0, self.groups, letters
        )

    def is_in_default_order(self, filter: TensorDesc) -> bool:
        """Whether the origin axes of `filter` are in the order that `data_format` implies."""
        letters = _FILTER_ORIGINS[self.data_format]
        if filter.rank < len(letters):
            letters = letters.replace("H", "")
        return filter.origin_format is Format.ND or filter.blocking.names == tuple(letters)

    def group_grain(self, filter: TensorDesc) -> int:
        """The number of groups that a tile must hold a multiple of."""
        inputs, outputs = extent(filter, "C"), extent(filter, "N") // self.groups
        return groups_per_tile(self.groups, inputs, outputs, filter.shape[-1])


def read_bias(bias: Tensor, channels: int, dtype: np.dtype, numerics: Numerics) -> Array:
    """The vector `bias` (channels,) in `dtype`, which is that of the accumulator."""
    require(
        bias.desc.origin_shape == (channels,),
        f"the bias has shape {bias.desc.origin_shape}, but there are {channels} output channels",
    )
    return numerics.widen(bias.data).astype(dtype)


def add_bias(y: Array, bias: Tensor | None, numerics: Numerics) -> Array:
    """Add `bias` (O,) to the accumulator `y` (..., O)."""
    if bias is None:
        return y
    values = read_bias(bias, y.shape[-1], y.dtype, numerics)
    return y + values.reshape((1,) * (y.ndim - 1) + (-1,))


def bias_backward(image: TensorDesc) -> Backward:
    """The gradient of input 2, a bias, is the sum of dy over all axes but C."""
    axes = [axis for axis, name in enumerate(image.blocking.names) if name != "C"]
    return Backward(ReduceSum(axes), ("dy0",), (2,))
