"""How the detection operators take their operands."""

from collections.abc import Collection

import chex
import numpy as np
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.images import as_image, channels_last, extent
from npu_emu.ops.core.op import Op
from npu_emu.target.chips import Chip
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import BFLOAT16, is_float


class Detection(Op):
    """An operator that has fp16 and fp32 kernels, and none for bf16."""

    def dtypes(self, chip: Chip) -> Collection[np.dtype]:
        return set(super().dtypes(chip)) - {BFLOAT16}


def require_floats(**operands: Array) -> None:
    for name, x in operands.items():
        require(is_float(x.dtype), f"{name} must hold floats, not {x.dtype}")


def as_features(desc: TensorDesc, data_format: str = "NCHW") -> TensorDesc:
    """The NC1HWC0 layout for `desc`, which must be a batch of two-dimensional feature maps."""
    require(desc.rank == 4, f"it takes a tensor in {data_format}, not shape {desc.origin_shape}")
    return as_image(desc, data_format)


def map_shape(features: TensorDesc) -> tuple[int, int, int]:
    """(N, H, W), in whatever order the origin format has them."""
    return extent(features, "N"), extent(features, "H"), extent(features, "W")


def blocks_of(features: Tensor, numerics: Numerics) -> Array:
    """NC1HWC0 features, widened, as they lie: (N, C1, H, W, C0)."""
    require_floats(features=features.data)
    chex.assert_rank(features.data, 5)
    return numerics.widen(features.data)


def pixels_of(features: Tensor, numerics: Numerics) -> Array:
    """NC1HWC0 features, widened, as (N, H, W, C)."""
    return channels_last(blocks_of(features, numerics), features.desc)


def as_table(pixels: Array) -> Array:
    """Flattens (..., C) to a table (pixels, C), with one row for each pixel."""
    require(0 not in pixels.shape[:-1], "the feature map has no pixels")
    return lax.collapse(pixels, 0, pixels.ndim - 1)
