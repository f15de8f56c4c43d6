"""Runs an operator with one tile on each device of a mesh."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from npu_emu._base.jax_internals import shard_map
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.padding import fill_padding
from npu_emu.ops.core.operands import Tensors, convert_dtype
from npu_emu.slicing.axes import lanes_of, length, narrowed, unmerged_shape
from npu_emu.target.numerics import Numerics
from npu_emu.tiling.run.collectives import (
    REPLICATED,
    Shards,
    by_device,
    distribute,
    fetch,
    padded,
    replicate,
)
from npu_emu.tiling.run.local import fold, normalised, weighted
from npu_emu.tiling.run.tiles import as_blocks, as_tile
from npu_emu.tiling.schedule.axes import SUMS, Place, on_device
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.loops import Loop
from npu_emu.tiling.schedule.nest import accumulating
from npu_emu.tiling.schedule.partitions import (
    Partition,
    Sharding,
    input_shardings,
    output_shardings,
)
from npu_emu.tiling.schedule.pieces import Piece, equal_pieces, narrow, narrow_to
from npu_emu.tiling.schedule.spans import by_count

Placed = Tensor | Shards | None


class _Kind(NamedTuple):
    """What the devices with equal tiles run: one piece of each loop, its operator and inputs."""

    pieces: Sequence[Piece]
    tile: BoundOp
    operands: Callable[[], Tensors]


def place(tensor: Tensor, wanted: Sharding, mesh: Mesh) -> Tensor | Shards:
    """A whole tensor, put on the mesh for a reader of `wanted`. Each block gets one owner."""

    def without_halos(partition: Partition) -> Partition:
        blocks, ranges = unmerged_shape(tensor.desc)[partition.position], partition.ranges
        ends = [-1, *(last for _, last in ranges)]
        if ends[-1] == blocks - 1 and all(span[0] == end + 1 for span, end in zip(ranges, ends)):
            return partition
        return replace(partition, ranges=by_count(blocks, 1, len(ranges)))

    if not wanted:
        return replicate(tensor, mesh)
    return distribute(tensor, tuple(map(without_halos, wanted)), mesh)


@partial(jax.jit, static_argnums=(0, 1, 3, 4))
def run_sharded(
    bound: BoundOp,
    loops: tuple[Loop, ...],
    inputs: tuple[Placed, ...],
    mesh: Mesh,
    numerics: Numerics,
) -> tuple[Tensor | Shards, ...]:
    """An output stays sharded along each mesh axis that divides it, and is whole along the rest.

    Partial results meet in float32, and are rounded here, once.
    """
    shardings, rows = output_shardings(bound, loops), by_device(mesh)
    wide = accumulating(bound, (loop.axis for loop in loops))
    results = shard_map(
        partial(_run_on_one_device, wide, loops, numerics),
        mesh,
        in_specs=(tuple(rows if isinstance(x, Shards) else REPLICATED for x in inputs),),
        out_specs=[rows if i in shardings else REPLICATED for i in range(len(bound.outputs))],
    )(inputs)

    def finished(index: int, data: Array, desc: TensorDesc) -> Tensor | Shards:
        if index not in shardings:
            whole = Tensor.like(desc, data.reshape(desc.shape))
            return fill_padding(convert_dtype(whole, desc.dtype, numerics))
        is_wide = wide.outputs[index].dtype != desc.dtype
        return Shards(numerics.round(data, desc.dtype) if is_wide else data, desc, shardings[index])

    return tuple(map(finished, itertools.count(), results, bound.outputs))


def _run_on_one_device(
    bound: BoundOp, loops: tuple[Loop, ...], numerics: Numerics, inputs: tuple[Placed, ...]
) -> list[Array]:
    reads, writes = input_shardings(bound, loops), output_shardings(bound, loops)
    blocks = [
        fetch(x, reads.get(index, ())) if isinstance(x, Shards) else _blocks_of(x)
        for index, x in enumerate(inputs)
    ]
    groups = [equal_pieces(bound, loop) for loop in loops]
    kinds = [
        _kind(bound, loops, [group[0] for group in chosen], blocks)
        for chosen in itertools.product(*groups)
    ]
    switch = partial(_switch, _kind_of_this_device(loops, groups), kinds)

    def plain(kind: _Kind) -> Sequence[Tensor]:
        return kind.tile.run(kind.operands(), numerics)

    def statistics(kind: _Kind) -> Sequence[Array]:
        return kind.tile.statistics(kind.operands(), numerics)

    def finish(stacks: Sequence[Array], kind: _Kind) -> Sequence[Tensor]:
        own = jax.eval_shape(lambda: statistics(kind))
        total = bound.merged(tuple(x[:, *map(slice, like.shape)] for x, like in zip(stacks, own)))
        return kind.tile.finish(total, kind.operands(), numerics)

    compute: Callable[[_Kind], Sequence[Tensor]] = plain
    if loops[-1].axis.online:
        compute = partial(finish, [_all_rows(x, loops[-1]) for x in switch(statistics)])

    def results(kind: _Kind) -> list[Array]:
        found = list(map(as_blocks, compute(kind)))
        for loop, piece in zip(loops, kind.pieces):
            axis = loop.axis
            found = [
                weighted(x, axis, piece) if axis.combines(i) else x for i, x in enumerate(found)
            ]
        return found

    outputs = switch(results)
    for loop in loops:
        divided = on_device(bound, loop.axis.cut).writes
        outputs = [x if i in divided else _all_reduce(x, i, loop) for i, x in enumerate(outputs)]
    return [x[None] if index in writes else x for index, x in enumerate(outputs)]


def _blocks_of(whole: Tensor | None) -> Array | None:
    return None if whole is None else as_blocks(whole)


def _kind(
    bound: BoundOp, loops: Sequence[Loop], pieces: Sequence[Piece], blocks: Sequence[Array | None]
) -> _Kind:
    tile = narrow(bound, loops[0].axis, pieces[0])
    for loop, piece in zip(loops[1:], pieces[1:]):
        tile = narrow_to(tile, loop, piece.span)
    places = [on_device(bound, loop.axis.cut).reads for loop in loops]

    def operand(index: int) -> Tensor | None:
        whole, data = bound.inputs[index], blocks[index]
        if not (tile.inputs[index] and whole) or data is None:
            return None
        cuts = [(at[index], piece) for at, piece in zip(places, pieces) if index in at]
        return _input_tile(data, whole, index, cuts)

    return _Kind(pieces, tile, lambda: tuple(map(operand, range(len(tile.inputs)))))


def _input_tile(
    blocks: Array, whole: TensorDesc, index: int, cuts: Sequence[tuple[Place, Piece]]
) -> Tensor:
    """Input `index` of a tile, from the blocks that cover it on each axis that is cut."""
    for place, piece in cuts:
        blocks = lax.slice_in_dim(blocks, 0, length(piece.reads[index]), axis=place.position)
    for done, (place, piece) in enumerate(cuts, 1):
        covered = whole
        for (axis, _, _), later in cuts[done:]:
            lanes = lanes_of(whole, axis, "extended")
            covered = narrowed(covered, axis, lanes * length(later.reads[index]))
        span = piece.ranges[index]
        blocks = as_blocks(as_tile(blocks, covered, place.axis, span, piece.reads[index]))
        whole = narrowed(whole, place.axis, length(span))
    return Tensor(blocks.reshape(whole.shape), whole)


def _kind_of_this_device(loops: Sequence[Loop], groups: Sequence[list[list[Piece]]]) -> Array:
    """Its place in the product of the loops' groups; one past the last if it has no tile."""
    counts = list(map(len, groups))
    numbers = [
        [
            next(n for n, group in enumerate(own) if span in (p.span for p in group))
            for span in spans
        ]
        for spans, own in zip((loop.spans for loop in loops), groups)
    ]
    table = np.full([lax.axis_size(loop.mesh_axis) for loop in loops], np.prod(counts), np.int32)
    table[*(slice(len(own)) for own in numbers)] = np.ravel_multi_index(np.ix_(*numbers), counts)
    return jnp.asarray(table)[*(lax.axis_index(loop.mesh_axis) for loop in loops)]


def _switch(
    number: Array, kinds: Sequence[_Kind], step: Callable[[_Kind], Sequence[Array]]
) -> list[Array]:
    """`step` on this device's kind of tile, padded with zeros to the largest. No collectives."""
    results = list(zip(*(jax.eval_shape(partial(step, kind)) for kind in kinds)))
    shapes = [tuple(map(max, zip(*(x.shape for x in each)))) for each in results]

    def branch(kind: _Kind) -> list[Array]:
        return list(map(padded, step(kind), shapes))

    def idle() -> list[Array]:
        return [jnp.zeros(shape, each[0].dtype) for shape, each in zip(shapes, results)]

    return lax.switch(number, [*(partial(branch, kind) for kind in kinds), idle])


def _all_rows(own: Array, loop: Loop) -> Array:
    """What each device that has a trip of `loop` holds, stacked."""
    return lax.all_gather(own, loop.mesh_axis)[: len(loop.spans)]


def _all_reduce(own: Array, output: int, loop: Loop) -> Array:
    """Combine the partial results along one mesh axis, so that each device has the whole."""
    axis = loop.axis
    if axis.combines(output) and axis.reduction in SUMS:
        return normalised(lax.psum(own, loop.mesh_axis), axis)
    rows = _all_rows(own, loop)  # pmax and pmin have no gradient.
    return fold(rows, axis) if axis.reduction and axis.combines(output) else rows[0]
