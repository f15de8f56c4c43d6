"""Runs an operator tile by tile on one device. Equal tiles share one body, under vmap."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops import Conv2D, Conv3D, Op
from npu_emu.ops.core.images import pixel_axes, resized, spatial_letters, spatial_shape
from npu_emu.ops.core.mixins import with_kernel_of
from npu_emu.ops.core.operands import Tensors, descs_of
from npu_emu.slicing import AxisType
from npu_emu.slicing.axes import length, unmerged_shape
from npu_emu.target.numerics import Numerics, exact
from npu_emu.target.numerics.dtypes import held_as
from npu_emu.tiling.run.tiles import as_blocks, as_tile, join, take_blocks
from npu_emu.tiling.schedule.axes import SUMS, Axis, on_device
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.loops import Loop
from npu_emu.tiling.schedule.nest import Schedule, accumulating
from npu_emu.tiling.schedule.pieces import Piece, equal_pieces, narrow

# More partial sums than this are added one after another, so that they are not all in memory.
_MOST_STACKED_SUMS = 8

_FOLDS: dict[AxisType | None, Callable[..., Array]] = {
    AxisType.REDUCESUM: partial(jnp.sum, promote_integers=False),
    AxisType.REDUCEMEAN: jnp.sum,
    AxisType.REDUCEMAX: jnp.max,
    AxisType.REDUCEMIN: jnp.min,
    AxisType.REDUCEPROD: partial(jnp.prod, promote_integers=False),
}


@dataclass(frozen=True)
class Tiled(Op):
    """Stands in a graph for the operator `whole`, and runs it in the tiles of `schedule`.

    In the flat form, the schedule's operator has the device arrays of `whole` as vectors.
    """

    whole: BoundOp
    schedule: Schedule

    @property
    def op_type(self) -> str:
        return self.whole.op.op_type

    def bad_index(self, *inputs: Tensor | None) -> Array | None:
        return self.whole.op.bad_index(*inputs)

    def kernel(self, *inputs: Tensor | None, numerics: Numerics) -> list[Tensor]:
        """Partial results are combined in float32, and so are rounded once."""
        loops = self.schedule.tile_loops
        bound = accumulating(self.schedule.bound, (loop.axis for loop in loops))
        operands = viewed_as(inputs, bound)
        if isinstance(bound.op, Conv2D | Conv3D) and sum(loop.axis.has_halo for loop in loops) > 1:
            bound, operands = _with_pads_as_data(bound, operands)
        joined = zip(_run(bound, loops, operands, numerics), self.whole.outputs)
        return [Tensor.like(desc, blocks.reshape(desc.shape)) for blocks, desc in joined]


def viewed_as(inputs: Tensors, bound: BoundOp) -> Tensors:
    """The device data of `inputs` in the shapes of `bound`. Only the flat form changes them."""

    def view(tensor: Tensor, desc: TensorDesc) -> Tensor:
        lone = tensor.desc.size == 1 == math.prod(desc.shape)
        data = tensor.desc.blocking.unpack(tensor.data) if lone else tensor.data
        return Tensor(data.reshape(desc.shape), desc)

    return tuple(view(x, desc) if x and desc else None for x, desc in zip(inputs, bound.inputs))


def _with_pads_as_data(bound: BoundOp, inputs: Tensors) -> tuple[BoundOp, Tensors]:
    """A convolution on an input that holds its zeros, so that corners and edges share one body."""
    op, (x, filter, *bias) = bound.op, inputs
    assert isinstance(op, Conv2D | Conv3D)
    assert x
    assert filter
    axes = pixel_axes(x.desc)
    data = op.window(spatial_shape(filter.desc)).pad(x.data, axes)
    extents = dict(zip(spatial_letters(x.desc), (data.shape[axis] for axis in axes)))
    inputs = Tensor(data, resized(x.desc, **extents)), filter, *bias
    unpadded = with_kernel_of(op, replace(op, pads=(0,) * len(op.pads)))
    return BoundOp(unpadded, descs_of(inputs), bound.outputs), inputs


def tile_inputs(
    bound: BoundOp, axis: Axis, piece: Piece, inputs: Tensors, blocks: dict[int, Array]
) -> Tensors:
    """The inputs of `piece`: those that are cut come from `blocks`, the others from `inputs`."""
    tiles = {
        index: as_tile(blocks[index], desc, place.axis, piece.ranges[index], piece.reads[index])
        for index, place in on_device(bound, axis.cut).reads.items()
        if (desc := bound.inputs[index])
    }
    wanted = narrow(bound, axis, piece).inputs
    return tuple(tiles.get(i, inputs[i]) if desc else None for i, desc in enumerate(wanted))


def weighted(partial_result: Array, axis: Axis, piece: Piece) -> Array:
    """A tile's mean counts as often as the tile has elements."""
    is_mean = axis.reduction is AxisType.REDUCEMEAN
    return partial_result * length(piece.span) if is_mean else partial_result


def fold(stack: Array | np.ndarray, axis: Axis) -> Array:
    """Combines partial results, which are stacked on the first axis."""
    return _FOLDS[axis.reduction](stack, axis=0)


def normalised(total: Array, axis: Axis) -> Array:
    if axis.reduction is not AxisType.REDUCEMEAN:
        return total
    return exact.divide(total, jnp.asarray(axis.extent, total.dtype))


def _run(bound: BoundOp, loops: Sequence[Loop], inputs: Tensors, numerics: Numerics) -> list[Array]:
    """The blocks of each output, cut on the first of `loops` and then on the rest."""
    if not loops:
        return list(map(as_blocks, bound.run(inputs, numerics)))
    axis, groups = loops[0].axis, equal_pieces(bound, loops[0])
    if axis.online:
        groups, stacks = _run_online(bound, axis, groups, inputs, numerics)
    else:
        stacks = [_run_group(bound, loops, group, inputs, numerics) for group in groups]
    writes, outputs = on_device(bound, axis.cut).writes, []
    for index, (desc, parts) in enumerate(zip(bound.outputs, zip(*stacks))):
        if index in writes:
            ranges = ([piece.writes[index] for piece in group] for group in groups)
            outputs.append(join(list(zip(ranges, parts)), desc, writes[index].position))
        elif axis.reduction and axis.combines(index):
            totals = [weighted(fold(x, axis), axis, group[0]) for x, group in zip(parts, groups)]
            outputs.append(normalised(fold(jnp.stack(totals), axis), axis))
        else:
            outputs.append(parts[0][0])
    return outputs


def _run_group(
    bound: BoundOp, loops: Sequence[Loop], group: list[Piece], inputs: Tensors, numerics: Numerics
) -> list[Array]:
    """For each output, the stacked results of equal pieces, or a stack that has the same sum."""
    axis, first = loops[0].axis, group[0]
    tile = narrow(bound, axis, first)

    def body(blocks: dict[int, Array]) -> list[Array]:
        return _run(tile, loops[1:], tile_inputs(bound, axis, first, inputs, blocks), numerics)

    stacked = _stacked_blocks(bound, axis, group, inputs)
    if len(group) == 1:
        return [x[None] for x in body({index: x[0] for index, x in stacked.items()})]
    only_sums = axis.reduction in SUMS and all(map(axis.combines, range(len(bound.outputs))))
    if not only_sums or len(group) <= _MOST_STACKED_SUMS:
        return jax.vmap(body, axis_size=len(group))(stacked)
    zeros = [jnp.zeros(unmerged_shape(desc), held_as(desc.dtype)) for desc in tile.outputs]
    totals, _ = lax.scan(lambda sums, x: (list(map(jnp.add, sums, body(x))), None), zeros, stacked)
    return [x[None] for x in totals]


def _run_online(
    bound: BoundOp, axis: Axis, groups: list[list[Piece]], inputs: Tensors, numerics: Numerics
) -> tuple[list[list[Piece]], list[list[Array]]]:
    """The groups that give results, and the stacked results of each.

    One pass gathers the running statistics, and a second finishes the tiles.
    """

    def over(group: list[Piece], step: Callable[[BoundOp, Tensors], Any]) -> Any:
        tile = narrow(bound, axis, group[0])
        return lax.map(
            lambda blocks: step(tile, tile_inputs(bound, axis, group[0], inputs, blocks)),
            _stacked_blocks(bound, axis, group, inputs),
        )

    parts = [over(group, lambda tile, x: tile.statistics(x, numerics)) for group in groups]
    in_order = np.argsort([piece.span[0] for group in groups for piece in group]).astype(np.int32)
    total = bound.merged(tuple(jnp.concatenate(each)[in_order] for each in zip(*parts)))
    if not on_device(bound, axis.cut).writes:
        groups = [groups[0][:1]]

    def finish(tile: BoundOp, operands: Tensors) -> list[Array]:
        return list(map(as_blocks, tile.finish(total, operands, numerics)))

    return groups, [over(group, finish) for group in groups]


def _stacked_blocks(
    bound: BoundOp, axis: Axis, group: list[Piece], inputs: Tensors
) -> dict[int, Array]:
    reads = on_device(bound, axis.cut).reads
    return {
        index: take_blocks(tensor, reads[index].position, [piece.reads[index] for piece in group])
        for index, tensor in enumerate(inputs)
        if tensor and index in reads
    }
