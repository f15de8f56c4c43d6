"""What each operator of a quantised layer computes if nothing is rounded to an integer."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu.layout import Tensor
from npu_emu.layout.tensor import unpack
from npu_emu.ops.convert.ascend_quant import (
    AscendAntiQuant,
    AscendDequant,
    AscendQuant,
    PackedRequant,
)
from npu_emu.ops.convert.quantisation import AscendRequant, Dequantize, Quantize
from npu_emu.ops.cube.conv import Conv2D, Conv3D
from npu_emu.ops.cube.conv_transpose import Conv2DTranspose, Conv3DTranspose
from npu_emu.ops.cube.int8 import QuantBatchMatmul, QuantConv2D, QuantConv2DTranspose
from npu_emu.ops.cube.matmul import BatchMatMulV2
from npu_emu.ops.nn.int8_pooling import QuantSumPool

Quantiser = AscendQuant | Quantize
Dequantiser = AscendAntiQuant | AscendDequant | Dequantize
Scaling = AscendQuant | AscendAntiQuant | AscendDequant | PackedRequant
Layer = QuantConv2D | QuantConv2DTranspose | QuantBatchMatmul | QuantSumPool
Quantised = Quantiser | Dequantiser | PackedRequant | AscendRequant | Layer


@jax.numpy_rank_promotion("allow")
def unrounded(op: Quantised, dtype: np.dtype, *inputs: Tensor | None, scale: Any = None) -> Array:
    """The result in its origin layout, for float32 `inputs`. It is still clamped to `dtype`.

    `scale` replaces the attribute of that name.
    """
    arrays: list[Any] = [*(x and unpack(x) for x in inputs), *[None] * 4]
    x, second, third, fourth, fifth = arrays[:5]

    def less(x: Array, offset: Array | None) -> Array:
        return x if offset is None else x - offset

    def factor(op: AscendQuant | AscendAntiQuant) -> Any:
        return (op.scale if scale is None else scale) ** (1 + op.sqrt_mode)

    match op:
        case AscendQuant():
            return _clamped(x * factor(op) + op.offset, dtype)
        case Quantize():
            return _clamped(x / second + (0 if third is None else third), dtype)
        case AscendAntiQuant():
            return (x - op.offset) * factor(op)
        case Dequantize():
            return less(x, third) * second
        case AscendDequant():
            return _rectified(x * second ** (1 + op.sqrt_mode), op.relu_flag)
        case PackedRequant():
            steps = _rectified(x * second * op.factor, op.relu_flag) + op.shift
            return _clamped(steps if third is None else steps + third, dtype)
        case AscendRequant():
            return _clamped(x * second * third / fourth + fifth, dtype)
        case QuantBatchMatmul():
            return unpack(BatchMatMulV2(*op.transposed)(less(x, third), less(second, fourth)))
        case QuantConv2D():
            offsets = None if fifth is None else fifth.reshape(-1, *[1] * (x.ndim - 1))
            conv = (Conv2D if x.ndim == 4 else Conv3D)(*op.geometry)
            return unpack(conv(less(x, fourth), less(second, offsets), third))
        case QuantConv2DTranspose():
            kind = Conv2DTranspose if x.ndim == 4 else Conv3DTranspose
            return unpack(kind(op.input_size, *op.geometry)(less(x, fourth), second, third))
        case QuantSumPool():
            assert inputs[0]
            centred = Tensor.like(inputs[0].desc, inputs[0].data - op.offset_x)
            return unpack(op.window_sums(centred, blocked=False))


def _rectified(x: Array, has_relu: bool) -> Array:
    return jnp.where(x > 0, x, 0) if has_relu else x


def _clamped(steps: Array, dtype: np.dtype) -> Array:
    """Whatever rounds into the range keeps its gradient."""
    info = jnp.iinfo(dtype)
    return jnp.clip(steps, info.min - 0.5, info.max + 0.5)
