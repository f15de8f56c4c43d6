"""Padding and cropping, in whatever layout the input comes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, get_args

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.errors import require, unknown
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.cuttable import TileOp
from npu_emu.ops.core.lanes import addressable, along_axis
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.tensor.movement import Movement
from npu_emu.slicing import AxisType, Cut
from npu_emu.slicing.cuts import Range
from npu_emu.slicing.windows import window_range
from npu_emu.target.numerics import Numerics

PadMode = Literal["constant", "reflect", "edge", "wrap"]

# The element that position i repeats, on an axis of n elements.
_SOURCES: dict[str, Callable[[Array, int], Array]] = {
    "edge": lambda i, n: i.clip(0, n - 1),
    "wrap": lambda i, n: i % n,
    "reflect": lambda i, n: n - 1 - abs(i % max(2 * n - 2, 1) - (n - 1)),
}


@dataclass(frozen=True)
class PadV3(Movement):
    """x with `paddings[axis]` = (before, after) more elements on each axis. A negative one crops.

    The modes are NumPy's. The second input is the constant, and is 0 if it is absent.
    """

    paddings: Sequence[tuple[int, int]]
    mode: PadMode = "constant"

    def validate(self) -> None:
        if self.mode not in get_args(PadMode):
            raise unknown("mode", self.mode, get_args(PadMode))

    def layouts(self, x: TensorDesc, constant: TensorDesc | None = None) -> Descs:
        return addressable(x), constant and constant.plain()

    def kernel(self, x: Tensor, constant: Tensor | None = None, *, numerics: Numerics) -> Tensor:
        require(len(self.paddings) == x.desc.rank, f"paddings takes {x.desc.rank} pairs")
        filler = None if constant is None else constant.data.reshape(()).astype(x.data.dtype)
        for axis, pair in enumerate(self.paddings):
            if any(pair):
                x = along_axis(partial(self._pad, *pair, filler), axis, x)
        return x

    def _pad(self, before: int, after: int, filler: Array | None, x: Array, axis: int) -> Array:
        if self.mode == "constant":
            widths = [(before, after, 0) if a == axis else (0, 0, 0) for a in range(x.ndim)]
            padded = lax.pad(x, np.zeros((), x.dtype), widths)
            if filler is None:
                return padded
            # lax.pad's gradient for its filler fails unless x has one too, and loses digits.
            source = lax.broadcasted_iota(np.int32, padded.shape, axis) - before
            return jnp.where((source >= 0) & (source < x.shape[axis]), padded, filler)
        kept = lax.slice_in_dim(x, max(-before, 0), x.shape[axis] + min(after, 0), axis=axis)
        size = kept.shape[axis]
        require(size, f"an empty axis has no element to pad with in the mode {self.mode}")
        head, tail = (
            jnp.take(
                kept,
                _SOURCES[self.mode](jnp.arange(*ends, dtype=np.int32), size),
                axis,
                mode="clip",
            )
            for ends in ((-before, 0), (size, size + after))
        )
        return jnp.concatenate([head, kept, tail], axis)

    def cuts(self, x: TensorDesc, constant: TensorDesc | None = None) -> list[Cut]:
        return [
            Cut(AxisType.SLIDINGWINDOW if any(pair) else AxisType.ELEMENTWISE, {0: (a,)}, {0: (a,)})
            for a, pair in enumerate(self.paddings)
            if not any(pair) or (self.mode == "constant" and x.origin_shape[a])
        ]

    def tile(self, cut: Cut, span: Range, inputs: tuple[TensorDesc, ...]) -> TileOp:
        [axis], paddings = cut.inputs[0], list(self.paddings)
        extent, before = inputs[0].origin_shape[axis], paddings[axis][0]
        rows, paddings[axis] = window_range(
            span, extent=extent, kernel=1, stride=1, dilation=1, pad=before
        )
        return TileOp(replace(self, paddings=paddings), {0: rows})
