"""A tensor that is sharded over a mesh, and the ways its blocks travel between devices."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from npu_emu._base.jax_internals import is_traced, shard_map
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.slicing.axes import length, unmerged_shape
from npu_emu.target.numerics.dtypes import held_as
from npu_emu.tiling.schedule.partitions import Partition, Sharding

REPLICATED = PartitionSpec()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shards:
    """`data` has one row on each device: its blocks, and zeros up to the longest shard."""

    data: Array
    desc: TensorDesc = field(metadata={"static": True})
    sharding: Sharding = field(metadata={"static": True})


def by_device(mesh: Mesh) -> PartitionSpec:
    """One row for each device."""
    return PartitionSpec(mesh.axis_names)


def distribute(tensor: Tensor, sharding: Sharding, mesh: Mesh) -> Shards:
    """Known data is cut on the host, so that no device ever holds it whole."""
    xp: Any = jnp if is_traced(tensor) else np
    blocks = xp.asarray(tensor.data).reshape(unmerged_shape(tensor.desc))

    def row(place: dict[str, int]) -> Any:
        own, shape = blocks, list(blocks.shape)
        for partition in sharding:
            at, device = partition.position, place[partition.mesh_axis]
            first, last = (*partition.ranges[device : device + 1], (0, -1))[0]
            own, shape[at] = own[(slice(None),) * at + (slice(first, last + 1),)], partition.longest
        return padded(own, shape, xp)

    rows = [row(dict(zip(mesh.axis_names, place))) for place in np.ndindex(mesh.devices.shape)]
    return Shards(_put(xp.stack(rows), NamedSharding(mesh, by_device(mesh))), tensor.desc, sharding)


def replicate(tensor: Tensor, mesh: Mesh) -> Tensor:
    return Tensor(_put(tensor.data, NamedSharding(mesh, REPLICATED)), tensor.desc)


def _put(data: Any, sharding: NamedSharding) -> Array:
    if is_traced(data) or getattr(data, "sharding", None) == sharding:
        return jax.device_put(data, sharding)
    # Each host has the same data, so it fills its own devices and sends nothing.
    host = np.asarray(data, held_as(data.dtype))
    return jax.make_array_from_callback(host.shape, sharding, lambda index: host[index])


@partial(jax.jit, static_argnums=1)
def collect(shards: Shards, mesh: Mesh) -> Tensor:
    """The whole tensor, on every device."""
    blocks = shard_map(partial(fetch, wanted=()), mesh, by_device(mesh), REPLICATED)(shards)
    return Tensor(blocks.reshape(shards.desc.shape), shards.desc)


def padded(blocks: Any, shape: Any, xp: Any = jnp) -> Any:
    widths = [(0, size - held) for size, held in zip(shape, blocks.shape)]
    return xp.pad(blocks, widths, constant_values=np.zeros((), blocks.dtype)) if widths else blocks


# The rest runs inside shard_map, where `Shards.data` is one device's row.


def fetch(own: Shards, wanted: Sharding) -> Array:
    """This device's blocks of `wanted`. Halos come from the devices that have them, by ppermute.

    The tensor is gathered only along the mesh axes on which it lies otherwise than is wanted.
    """
    blocks = own.data[0]
    for held in own.sharding:
        if not any(map(held.lies_as, wanted)):
            blocks = _gathered(blocks, held)
    for partition in wanted:
        near = next(filter(partition.lies_as, own.sharding), None)
        if near is None:
            start = _mine(dict(enumerate(first for first, _ in partition.ranges)), partition)
            blocks = _window(blocks, start, partition.longest, partition.position)
        elif near != partition:
            blocks = _exchanged(blocks, near, partition)
    return blocks


def _gathered(blocks: Array, held: Partition) -> Array:
    rows = lax.all_gather(blocks, held.mesh_axis)
    parts = [
        lax.slice_in_dim(rows[device], 0, length(span), axis=held.position)
        for device, span in enumerate(held.ranges)
    ]
    return jnp.concatenate(parts, held.position)


def _exchanged(blocks: Array, held: Partition, wanted: Partition) -> Array:
    at = wanted.position
    overlaps = {
        (source, target): (max(have[0], need[0]), min(have[1], need[1]))
        for source, have in enumerate(held.ranges)
        for target, need in enumerate(wanted.ranges)
        if have[0] <= need[1] and need[0] <= have[1]
    }
    shape = (*blocks.shape[:at], wanted.longest, *blocks.shape[at + 1 :])
    result, row = jnp.zeros(shape, blocks.dtype), lax.broadcasted_iota(np.int32, shape, at)
    for distance in sorted({target - source for source, target in overlaps}):
        moves = {pair: span for pair, span in overlaps.items() if pair[1] - pair[0] == distance}
        leaves = _mine({s: span[0] - held.ranges[s][0] for (s, _), span in moves.items()}, held)
        lands = _mine({t: span[0] - wanted.ranges[t][0] for (_, t), span in moves.items()}, held)
        count = _mine({t: length(span) for (_, t), span in moves.items()}, held)
        parcel = _window(blocks, leaves, max(map(length, moves.values())), at)
        if distance:
            parcel = lax.ppermute(parcel, held.mesh_axis, list(moves))
        arrived = (row >= lands) & (row < lands + count)
        result = jnp.where(arrived, _window(parcel, -lands, wanted.longest, at), result)
    return result


def _mine(entries: dict[int, int], along: Partition) -> Array:
    """This device's entry, or 0."""
    table = [entries.get(device, 0) for device in range(lax.axis_size(along.mesh_axis))]
    return jnp.asarray(table, np.int32)[lax.axis_index(along.mesh_axis)]


def _window(blocks: Array, start: Array, size: int, at: int) -> Array:
    return jnp.take(blocks, start + jnp.arange(size, dtype=np.int32), at, mode="clip")
