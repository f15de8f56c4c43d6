"""Average pooling of int8 data, which the cube does as a sum."""

from dataclasses import dataclass

import numpy as np

from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import relayout
from npu_emu.ops.core.images import as_image, spatial_shape
from npu_emu.ops.nn.pooling_base import Pooling
from npu_emu.target.numerics import Numerics


@dataclass(frozen=True)
class QuantSumPool(Pooling):
    """The int32 sum of x - offset_x over each window. Pads count as offset_x."""

    offset_x: int = 0

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        centred = Tensor.like(x.desc, x.data.astype(np.int32) - self.offset_x)
        sums = self.window_sums(centred, blocked=False)
        y = Tensor.like(sums.desc, sums.data.astype(np.int32))
        return relayout(y, y.desc.replace(c0=None))

    def areas(self, x: TensorDesc, *, exclusive: bool) -> np.ndarray:
        """What divides the sums to give means, as an array that broadcasts against them.

        With `exclusive`, pads are not counted.
        """
        window, sizes = self.window(), spatial_shape(as_image(x, self.data_format))
        areas = np.ones((), np.int64)
        for at, outputs in enumerate(self.output_shape(sizes)):
            low, high = window.pads[at]
            starts = np.arange(outputs)[:, None] * window.strides[at] - low
            seen = starts + np.arange(window.kernel[at]) * window.dilations[at]
            first, end = (0, sizes[at]) if exclusive else (-low, sizes[at] + high)
            counts = np.maximum(((seen >= first) & (seen < end)).sum(1), 1)
            areas = np.multiply.outer(areas, counts[:1] if len(set(counts)) == 1 else counts)
        return areas.reshape(areas.shape[2 - x.rank :])
