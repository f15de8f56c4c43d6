"""Transposed convolutions, which upsample an image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.images import (
    as_image,
    spatial_shape,
)
from npu_emu.ops.core.op import Backward
from npu_emu.ops.cube.conv import Conv2D
from npu_emu.ops.cube.conv_backward import Conv2DBackpropFilter, TransposedConvolution
from npu_emu.ops.cube.conv_base import bias_backward
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import is_float


class _TransposeKernel(TransposedConvolution):
    """The kernel of Conv2DTranspose and Conv3DTranspose."""

    def kernel(
        self, x: Tensor, filter: Tensor, bias: Tensor | None = None, *, numerics: Numerics
    ) -> Tensor:
        return self.convolve_transposed(x, filter, bias, numerics)


@dataclass(frozen=True)
class Conv2DTranspose(_TransposeKernel):
    """Apply a transposed convolution to a batch of images.

    x (N, O, Ho, Wo), filter (O, C / groups, kh, kw) and bias (C,) give `input_size`.

    It is the transpose of the Conv2D that has these attributes and takes an input of
    `input_size` = (N, C, H, W), in the order of x's origin axes. Only the leading pads matter.
    """

    def backward(
        self, x: TensorDesc, filter: TensorDesc, bias: TensorDesc | None = None
    ) -> list[Backward]:
        if not is_float(x.dtype):
            return []
        image = as_image(x, self.data_format)
        window = self.window(spatial_shape(self.filter_layout(filter, image)))
        sizes = spatial_shape(image.replace(origin_shape=self.input_size))
        # The trailing pads are those at which Conv2D maps the result back to the shape of x.
        pads = window.fitted(sizes, spatial_shape(image)).flat_pads
        conv = Conv2D(*replace(self, pads=pads).geometry)
        links = [Backward(conv, ("dy0", "x1"), (0,))]
        if self.is_in_default_order(filter):
            by_filter = Conv2DBackpropFilter(filter.origin_shape, *conv.geometry)
            links.append(Backward(by_filter, ("dy0", "x0"), (1,)))
        if bias:
            links.append(bias_backward(image))
        return links


@dataclass(frozen=True)
class Conv3DTranspose(_TransposeKernel):
    """Conv2DTranspose with a depth axis."""

    strides: Sequence[int] = (1, 1, 1, 1, 1)
    pads: Sequence[int] = (0, 0, 0, 0, 0, 0)
    dilations: Sequence[int] = (1, 1, 1, 1, 1)
    data_format: str = "NCDHW"
