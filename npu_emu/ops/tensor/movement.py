"""Operators that rearrange elements. Concat, split and slice work in any blocked layout."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.broadcasting import promote
from npu_emu.ops.core.cuts import broadcast_cuts, free_cuts
from npu_emu.ops.core.cuttable import TileOp
from npu_emu.ops.core.lanes import addressable, along_axis, normal_axis
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs
from npu_emu.slicing import AxisType, Cut
from npu_emu.slicing.cuts import Range
from npu_emu.target.numerics import Numerics


class Movement(Op):
    """The base of operators that only copy elements."""

    linear = moves_data = True


@dataclass(frozen=True)
class _ToShape(Movement):
    shape: Sequence[int]

    def tile(self, cut: Cut, span: Range, inputs: Descs) -> TileOp:
        shape = list(self.shape)
        shape[cut.outputs[0][0]] = span[1] - span[0] + 1
        return TileOp(replace(self, shape=shape), dict.fromkeys(cut.inputs, span))


class Reshape(_ToShape):
    """Give the elements of x, in row-major order, the origin shape `shape`."""

    def compute(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def cuts(self, x: TensorDesc) -> list[Cut]:
        """An axis can be cut if the result has one of its extent, after as many elements."""

        def places(shape: Sequence[int]) -> dict[tuple[int, int], int]:
            return {(math.prod(shape[:axis]), size): axis for axis, size in enumerate(shape)}

        before, after = places(x.origin_shape), places(self.shape)
        shared = (place for place in before if place in after)
        return [Cut(AxisType.ELEMENTWISE, {0: (before[p],)}, {0: (after[p],)}) for p in shared]

    def further_cuts(self, x: TensorDesc) -> list[Cut]:
        """An axis that is split, as into heads, or merged, is cut with its first part."""

        def starts(shape: Sequence[int]) -> dict[int, int]:
            return {math.prod(shape[:axis]): axis for axis, size in enumerate(shape) if size > 1}

        before, after = starts(x.origin_shape), starts(self.shape)
        pairs = ((before[start], after[start]) for start in before if start in after)
        return [
            Cut(AxisType.ELEMENTWISE, {0: (old,)}, {0: (new,)})
            for old, new in pairs
            for short, long in [sorted((x.origin_shape[old], self.shape[new]))]
            if short < long and long % short == 0
        ]

    def grain(self, cut: Cut, inputs: tuple[TensorDesc, ...]) -> int:
        old, new = self._extents(cut, inputs[0])
        return max(new // old, 1)

    def tile(self, cut: Cut, span: Range, inputs: tuple[TensorDesc, ...]) -> TileOp:
        old, new = self._extents(cut, inputs[0])
        read = span[0] * old // new, (span[1] + 1) * old // new - 1
        return TileOp(super().tile(cut, span, inputs).op, {0: read})

    def _extents(self, cut: Cut, x: TensorDesc) -> tuple[int, int]:
        return x.origin_shape[cut.inputs[0][0]], self.shape[cut.outputs[0][0]]


class BroadcastTo(_ToShape):
    """x, repeated to `shape`."""

    def compute(self, x: Array) -> Array:
        return jnp.broadcast_to(x, self.shape)

    def cuts(self, x: TensorDesc) -> list[Cut]:
        cuts = broadcast_cuts([x], tuple(self.shape), range(len(self.shape)))
        return [cut for cut in cuts if cut.inputs]


@dataclass(frozen=True)
class TileD(Movement):
    """x, repeated whole `multiples[axis]` times along each axis."""

    multiples: Sequence[int]

    def compute(self, x: Array) -> Array:
        require(
            len(self.multiples) == x.ndim and min(self.multiples, default=0) >= 0,
            f"shape {x.shape} takes {x.ndim} counts of 0 or more, not {self.multiples}",
        )
        return jnp.tile(x, self.multiples)

    def cuts(self, x: TensorDesc) -> list[Cut]:
        return free_cuts(axis for axis, count in enumerate(self.multiples) if count == 1)


@dataclass(frozen=True)
class Transpose(Movement):
    """Permute the axes of x, so that axis i of the result is axis `perm[i]` of x."""

    perm: Sequence[int]

    def compute(self, x: Array) -> Array:
        return x.transpose(self.perm)

    def cuts(self, x: TensorDesc) -> list[Cut]:
        moves = enumerate(self.perm)
        return [Cut(AxisType.TRANSPOSE, {0: (old % x.rank,)}, {0: (new,)}) for new, old in moves]


@dataclass(frozen=True)
class ConcatD(Movement):
    """Join the inputs along `concat_dim`. Their other axes must have equal extents.

    The result has the layout of the first blocked input.
    """

    concat_dim: int

    def layouts(self, *inputs: TensorDesc) -> Descs:
        axis = normal_axis(self.concat_dim, inputs[0].rank)
        shapes = [desc.origin_shape for desc in inputs]
        require(
            len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) == 1,
            f"shapes {', '.join(map(str, shapes))} differ on other axes than {axis}",
        )
        blocked = (desc for desc in map(addressable, inputs) if not desc.is_plain)
        leader = next(blocked, inputs[0].plain())
        return tuple(leader.replace(origin_shape=d.origin_shape, dtype=d.dtype) for d in inputs)

    def kernel(self, *inputs: Tensor, numerics: Numerics) -> Tensor:
        axis = normal_axis(self.concat_dim, inputs[0].desc.rank)
        return along_axis(
            lambda *parts, axis: jnp.concatenate(promote(*parts), axis), axis, *inputs
        )

    def cuts(self, *inputs: TensorDesc) -> list[Cut]:
        rank = inputs[0].rank
        free = (axis for axis in range(rank) if axis != self.concat_dim % rank)
        return free_cuts(free, inputs=range(len(inputs)))


@dataclass(frozen=True)
class SplitVD(Movement):
    """x, cut on `split_dim` into parts of `size_splits`."""

    size_splits: Sequence[int]
    split_dim: int

    def layouts(self, x: TensorDesc) -> Descs:
        return (addressable(x),)

    def kernel(self, x: Tensor, *, numerics: Numerics) -> list[Tensor]:
        axis = normal_axis(self.split_dim, x.desc.rank)
        require(
            sum(self.size_splits) == x.desc.origin_shape[axis] and min(self.size_splits) >= 0,
            f"parts of {self.size_splits} do not make up the extent {x.desc.origin_shape[axis]}",
        )
        edges = itertools.pairwise(itertools.accumulate(self.size_splits, initial=0))
        return [along_axis(partial(_take, range(*edge)), axis, x) for edge in edges]

    def cuts(self, x: TensorDesc) -> list[Cut]:
        free = (axis for axis in range(x.rank) if axis != self.split_dim % x.rank)
        return free_cuts(free, outputs=range(len(self.size_splits)))


@dataclass(frozen=True)
class StridedSliceD(Movement):
    """On each of `axes`, the elements range(begin, end, stride), which must lie inside x."""

    begin: Sequence[int]
    end: Sequence[int]
    strides: Sequence[int]
    axes: Sequence[int]

    def layouts(self, x: TensorDesc) -> Descs:
        return (addressable(x),)

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        for axis, *bounds in zip(self.axes, self.begin, self.end, self.strides, strict=True):
            x = along_axis(partial(_take, range(*bounds)), normal_axis(axis, x.desc.rank), x)
        return x

    def cuts(self, x: TensorDesc) -> list[Cut]:
        sliced = {axis % x.rank for axis in self.axes}
        return free_cuts(axis for axis in range(x.rank) if axis not in sliced)


def _take(indices: range, x: Array, axis: int) -> Array:
    if len(indices) > 1 and indices.step < 0:
        return jnp.flip(_take(indices[::-1], x, axis), axis)
    start, stop = (indices[0], indices[-1] + 1) if indices else (0, 0)
    return lax.slice_in_dim(x, start, stop, indices.step if len(indices) > 1 else 1, axis)
