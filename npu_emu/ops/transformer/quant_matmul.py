"""Matrix products of two quantised factors, and of floats by a quantised weight."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from npu_emu._base.arguments import as_integer, require_choice
from npu_emu.errors import NpuEmuError, require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.blocking import ceil_div
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.cuts import broadcast_cuts
from npu_emu.ops.core.cuttable import TileOp
from npu_emu.ops.core.operands import Descs, Signature, descs_of
from npu_emu.ops.transformer.base import working_dtype
from npu_emu.ops.transformer.operands import (
    like,
    normalise_flags,
    require_dtype,
    require_floats,
    require_rank,
    require_shape,
)
from npu_emu.ops.transformer.products import (
    DTYPE_CODES,
    INT4,
    INT8,
    PACKED,
    ScaledProduct,
    bias_dtype,
    check_rescaling,
    dequantised_weight,
    matrix_shape,
    multiply,
    rescaled,
    saturated,
)
from npu_emu.slicing.cuts import AxisType, Cut, Range
from npu_emu.target.numerics import Numerics, exact, fixpipe
from npu_emu.target.numerics.dtypes import FLOAT32, FLOAT64, is_float, is_integer


@dataclass(frozen=True)
class QuantBatchMatmulV3(ScaledProduct):
    """Multiply batches of quantised matrices, and rescale the sums.

    x1 (..., M, K) times x2 (..., K, N), both int8 or int4, summed exactly and then scaled.

    The other inputs are scale (1 or N), and optionally offset (1 or N), bias (N) and
    pertoken_scale (M). An int32 bias joins the sums. `dtype` chooses the result:

        1, fp16, and 27, bf16:    y = T(sums * scale * pertoken_scale + a float bias)
        2, int8:                  y = clip(rint(sums * scale) + offset)
        3, int32:                 y = sums

    For int8 and fp16 without pertoken_scale, the scale keeps only 10 bits of its mantissa. It may
    then come as the uint64 of `instructions.pack_scale`.

    T(v) rounds v to the dtype of the result.
    """

    dtype: int
    transpose_x1: bool = False
    transpose_x2: bool = False

    input_names = ("x1", "x2", "scale", "offset", "bias", "pertoken_scale")

    def validate(self) -> None:
        require_choice("dtype", self.dtype, (1, 2, 3, 27))
        normalise_flags(self, "transpose_x1", "transpose_x2")

    def check(
        self,
        x1: TensorDesc,
        x2: TensorDesc,
        scale: TensorDesc,
        offset: TensorDesc | None = None,
        bias: TensorDesc | None = None,
        pertoken_scale: TensorDesc | None = None,
    ) -> None:
        require_dtype([INT8, INT4], x1=x1)
        require_dtype([x1.dtype], x2=x2)
        require_rank(range(2, 9), x1=x1, x2=x2)
        rows, depth = matrix_shape(x1, self.transpose_x1)
        given_depth, columns = matrix_shape(x2, self.transpose_x2)
        require(depth == given_depth, f"x1 has a K of {depth}, but x2 of {given_depth}")
        try:
            np.broadcast_shapes(x1.origin_shape[:-2], x2.origin_shape[:-2])
        except ValueError:
            raise NpuEmuError("the batch axes of x1 and x2 do not broadcast") from None
        check_rescaling(DTYPE_CODES[self.dtype], scale, offset, bias, pertoken_scale=pertoken_scale)
        require_shape([(1,), (columns,)], scale=scale, offset=offset)
        require_shape([(columns,)], bias=bias)
        require_shape([(rows,)], pertoken_scale=pertoken_scale)

    def lacking(self, signature: Signature) -> str | None:
        is_float_bias = any(desc and is_float(desc.dtype) for desc in signature.inputs[4:5])
        return "a float bias" if is_float_bias else None

    def kernel(
        self,
        x1: Tensor,
        x2: Tensor,
        scale: Tensor,
        offset: Tensor | None = None,
        bias: Tensor | None = None,
        pertoken_scale: Tensor | None = None,
        *,
        numerics: Numerics,
    ) -> Tensor:
        a, b = x1.data, x2.data
        sums = multiply(a.mT if self.transpose_x1 else a, b.mT if self.transpose_x2 else b)
        factor, shift, addend, by_token = self.arrays(
            (scale, offset, bias, pertoken_scale), numerics
        )
        return as_tensor(rescaled(sums, factor, shift, addend, by_token, DTYPE_CODES[self.dtype]))

    def result_dtype(self, *inputs: TensorDesc | None) -> np.dtype:
        return FLOAT64 if working_dtype(*inputs) == FLOAT64 else DTYPE_CODES[self.dtype]

    def cuts(self, *inputs: TensorDesc) -> list[Cut]:
        """K is not cut, since the sums are rounded or clamped once they are scaled."""
        (x1, x2, *_), [y] = inputs, self.infer(*inputs).outputs
        rows = {0: (x1.rank - 2 + self.transpose_x1,)} | ({5: (0,)} if any(inputs[5:]) else {})
        columns = {1: (x2.rank - 1 - self.transpose_x2,)} | _by_column(inputs[:5], y)
        return [
            *broadcast_cuts((x1, x2), y.origin_shape, range(y.rank - 2)),
            Cut(AxisType.ELEMENTWISE, rows, {0: (-2,)}),
            Cut(AxisType.ELEMENTWISE, columns, {0: (-1,)}),
        ]


@dataclass(frozen=True)
class WeightQuantBatchMatmulV2(ScaledProduct):
    """Multiply a float matrix by a quantised weight.

    x (M, K) times an int8 or int4 weight (K, N) that is first turned into floats.

        W = T(T(weight + antiquant_offset) * antiquant_scale)        y = T(x W + bias)

    The offset is added, unlike a zero point, and bf16 has only the outer rounding of W. Scale and
    offset are (1), (N) or (1, N), or have a row for each `antiquant_group_size` of K. The bias (N)
    is float32 for bf16. With quant_scale, y = clip(rint((x W + bias) * quant_scale + quant_offset))
    in int8. `dtype` is -1, or names the result's: 1 for fp16, 27 for bf16 and 2 for int8.

    T(v) rounds v to the dtype of the first float input.
    """

    transpose_x: bool = False
    transpose_weight: bool = False
    antiquant_group_size: int = 0
    dtype: int = -1

    input_names = (
        *("x", "weight", "antiquant_scale", "antiquant_offset"),
        *("quant_scale", "quant_offset", "bias"),
    )
    bias_input = 6
    fp32_inputs = (4, 5)

    def validate(self) -> None:
        normalise_flags(self, "transpose_x", "transpose_weight")
        as_integer("antiquant_group_size", self.antiquant_group_size, 0)
        require_choice("dtype", self.dtype, (-1, 1, 2, 27))

    def check(
        self,
        x: TensorDesc,
        weight: TensorDesc,
        antiquant_scale: TensorDesc,
        antiquant_offset: TensorDesc | None = None,
        quant_scale: TensorDesc | None = None,
        quant_offset: TensorDesc | None = None,
        bias: TensorDesc | None = None,
    ) -> None:
        require_floats(x=x, antiquant_scale=antiquant_scale, antiquant_offset=antiquant_offset)
        require_dtype([INT8, INT4], weight=weight)
        require_rank(range(2, 3), x=x, weight=weight)
        _, depth = matrix_shape(x, self.transpose_x)
        given_depth, columns = matrix_shape(weight, self.transpose_weight)
        require(depth == given_depth, f"x has a K of {depth}, but weight of {given_depth}")
        by_column, size = [(1,), (columns,), (1, columns)], self.antiquant_group_size
        by_group = [(ceil_div(depth, size), columns)] if size else []
        require_shape(by_column + by_group, antiquant_scale=antiquant_scale)
        require_shape([antiquant_scale.origin_shape], antiquant_offset=antiquant_offset)
        require_dtype(like(bias_dtype(x.dtype)), bias=bias)
        require_shape(by_column[1:], bias=bias)
        require_dtype([FLOAT32, *PACKED], quant_scale=quant_scale)
        require_dtype([FLOAT32], quant_offset=quant_offset)
        require_shape(by_column, quant_scale=quant_scale, quant_offset=quant_offset)
        require(
            not quant_offset or (quant_scale and is_float(quant_scale.dtype)),
            "quant_offset needs a float quant_scale",
        )
        require(
            self.dtype == -1 or (self.dtype == 2) == bool(quant_scale),
            f"dtype is {self.dtype}, but the result is int8, 2, exactly if quant_scale is given",
        )

    def kernel(
        self,
        x: Tensor,
        weight: Tensor,
        antiquant_scale: Tensor,
        antiquant_offset: Tensor | None = None,
        quant_scale: Tensor | None = None,
        quant_offset: Tensor | None = None,
        bias: Tensor | None = None,
        *,
        numerics: Numerics,
    ) -> Tensor:
        inputs = x, weight, antiquant_scale, antiquant_offset, quant_scale, quant_offset, bias
        arrays = self.arrays(inputs, numerics)
        matrices: list[Any] = [None if each is None else jnp.atleast_2d(each) for each in arrays]
        a, b, scale, offset, factor, shift, addend = matrices
        b, dtype = b.T if self.transpose_weight else b, working_dtype(*descs_of(inputs))
        b = dequantised_weight(b, scale, offset, self.antiquant_group_size, dtype, numerics)
        y = multiply(a.T if self.transpose_x else a, b)
        y = y if addend is None else y + addend
        if factor is None:
            return as_tensor(y)
        if is_integer(factor.dtype):
            factor, shift = (part.astype(y.dtype) for part in fixpipe.unpack_scale(factor))
        steps = exact.multiply(y, factor) + (0 if shift is None else shift)
        return as_tensor(saturated(jnp.rint(steps), INT8))

    def result_dtype(self, *inputs: TensorDesc | None) -> np.dtype:
        dtype = working_dtype(*inputs)
        return dtype if dtype == FLOAT64 else DTYPE_CODES.get(self.dtype, dtype)

    def cuts(self, *inputs: TensorDesc) -> list[Cut]:
        [y], m, k = self.infer(*inputs).outputs, int(self.transpose_x), int(self.transpose_weight)
        cuts = [
            Cut(AxisType.ELEMENTWISE, {0: (m,)}, {0: (-2,)}),
            Cut(AxisType.ELEMENTWISE, {1: (1 - k,)} | _by_column(inputs, y), {0: (-1,)}),
        ]
        depths = {0: (1 - m,), 1: (k,)} | dict.fromkeys(_by_group(inputs), (0,))
        return [*cuts, Cut(AxisType.REDUCESUM, depths, {0: ()})] if is_float(y.dtype) else cuts

    def grain(self, cut: Cut, inputs: Descs) -> int:
        cuts_groups = cut.type is AxisType.REDUCESUM and 2 in cut.inputs
        return self.antiquant_group_size if cuts_groups else 1

    def tile(self, cut: Cut, span: Range, inputs: Descs) -> TileOp:
        size = self.grain(cut, inputs)
        groups = span[0] // size, span[1] // size
        return TileOp(self, {at: span if at < 2 else groups for at in cut.inputs})


def _by_column(inputs: Descs, y: TensorDesc) -> dict[int, tuple[int]]:
    """The last axis of each input after the factors that has a value for each column of y."""
    return {
        at: (desc.rank - 1,)
        for at, desc in enumerate(inputs[2:], 2)
        if desc and desc.origin_shape[-1] == y.origin_shape[-1]
    }


def _by_group(inputs: Descs) -> list[int]:
    """The positions of the antiquant operands that have several rows."""
    return [at for at, d in enumerate(inputs[2:4], 2) if d and d.rank == 2 and d.shape[0] > 1]
