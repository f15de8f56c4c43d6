"""What passes between the devices of a mesh for one node."""

import math
from collections.abc import Iterator, Mapping, Sequence

from npu_emu.layout import TensorDesc
from npu_emu.slicing.axes import length, unmerged_shape
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.loops import Loop
from npu_emu.tiling.schedule.nest import accumulating
from npu_emu.tiling.schedule.partitions import (
    Partition,
    Sharding,
    input_shardings,
    output_shardings,
)
from npu_emu.tiling.timing.collectives import Collective

_STATISTIC_BYTES = 2 * 4


def collectives_of(
    bound: BoundOp, loops: Sequence[Loop], arriving: Mapping[int, Sharding]
) -> Iterator[Collective]:
    """`arriving` says how its producers left the inputs. Weights and feeds are in place."""
    reads, writes = input_shardings(bound, loops), output_shardings(bound, loops)
    for index, sharding in arriving.items():
        desc = bound.inputs[index]
        assert desc
        for held in sharding:
            nbytes = _bytes_along(held.mesh_axis, desc, sharding)
            wanted = next(filter(held.lies_as, reads.get(index, ())), None)
            if wanted is None:
                yield Collective("all_gather", held.mesh_axis, len(held.ranges), nbytes)
            elif halo := _largest_halo(held, wanted):
                share = halo / unmerged_shape(desc)[held.position]
                yield Collective("halo", held.mesh_axis, len(held.ranges), round(nbytes * share))
    for loop in (loop for loop in loops if loop.axis.is_reduced):
        wide = accumulating(bound, [loop.axis]).outputs
        sizes = [_bytes_along(loop.mesh_axis, d, writes.get(at, ())) for at, d in enumerate(wide)]
        nbytes = sum(size for at, size in enumerate(sizes) if loop.axis.combines(at))
        rows = sizes[0] // wide[0].dtype.itemsize // loop.axis.extent
        yield Collective(
            "all_reduce", loop.mesh_axis, len(loop.spans), nbytes or _STATISTIC_BYTES * rows
        )


def _bytes_along(mesh_axis: str, desc: TensorDesc, sharding: Sharding) -> int:
    """What the devices along one mesh axis hold together."""
    shape = unmerged_shape(desc)
    others = (each for each in sharding if each.mesh_axis != mesh_axis)
    return round(desc.nbytes * math.prod(each.longest / shape[each.position] for each in others))


def _largest_halo(held: Partition, wanted: Partition) -> int:
    """The most blocks that one device must fetch from the others."""
    own = (*held.ranges, *[(0, -1)] * len(wanted.ranges))
    return max(
        length(need) - max(min(have[1], need[1]) - max(have[0], need[0]) + 1, 0)
        for have, need in zip(own, wanted.ranges)
    )
