"""A schedule as kernel writers state it: the sizes of a tile in each level of memory."""

import math
from collections.abc import Mapping
from typing import Any

from npu_emu._base.arguments import as_integer
from npu_emu.errors import NpuEmuError, blame, nearest_hint, require
from npu_emu.layout.blocking import TILE_ROWS, ceil_div
from npu_emu.ops.cube.conv_base import Convolution
from npu_emu.slicing.axes import length
from npu_emu.tiling.schedule.axes import (
    Axis,
    alignment,
    all_axes,
    find_axis,
    require_independent,
    why_no_axis,
)
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.cores import is_batch, is_column
from npu_emu.tiling.schedule.loops import Level, Loop, buffer_level
from npu_emu.tiling.schedule.nest import Schedule, Staging
from npu_emu.tiling.schedule.spans import by_size, check_count, nearest_legal

LevelSizes = Mapping[Level, Mapping[Any, int]]
"""For each level, the size of its tiles by axis."""

NAMES = {"core": Level.CORE, "L1": Level.L1, "L0": Level.L0, "UB": Level.UB}
DEPTHS = ("Ka", "Kb")
"""In L1, these give each factor its own share of K."""

_USUAL_SWIZZLE_OFFSET = 3


class TileTooLarge(NpuEmuError):
    """A level's tile does not lie within that of the level before it."""


def read_levels(levels: Any) -> LevelSizes:
    """What a user gives as `levels`, checked as far as it can be without an operator."""
    example = "{'L1': {'M': 128, 'N': 256, 'K': 256}, 'L0': {'K': 64}}"
    require(isinstance(levels, Mapping) and levels, f"levels goes by level, as in {example}")
    known = {name.upper(): level for name, level in NAMES.items()}
    found: dict[Level, Mapping[Any, int]] = {}
    for name, sizes in levels.items():
        level = known.get(str(name).strip().upper())
        if level is None:
            hint = nearest_hint(str(name).upper(), NAMES)
            raise NpuEmuError(f"unknown level {name!r}; choose from {', '.join(NAMES)}{hint}")
        require(level not in found, f"the level {name} is given twice")
        require(
            isinstance(sizes, Mapping), f"the level {name} takes sizes by axis, as in {example}"
        )
        found[level] = {
            axis: as_integer(f"{axis} in the level {name}", size) for axis, size in sizes.items()
        }
    return dict(sorted(found.items()))


def levels_of(bound: BoundOp) -> tuple[Level, ...]:
    """The levels through which its data passes. Attention uses the cube and the vector unit."""
    if buffer_level(bound) is Level.UB:
        return Level.CORE, Level.UB
    uses_both = any(axis.online for axis in all_axes(bound))
    return Level.CORE, Level.L1, Level.L0, *([Level.UB] if uses_both else [])


def why_not_in_levels(bound: BoundOp, sizes: LevelSizes) -> str | None:
    """Why `sizes` do not apply to `bound`; None if they do."""
    own, first = levels_of(bound), buffer_level(bound)
    if first not in sizes or not sizes.keys() <= set(own):
        given = " and ".join(_name(level) for level in sizes if level not in own)
        fault = f"has no level {given}" if given else "needs the size of its tiles"
        return f"{bound.op.op_type} {fault}; it loads them into the level {_name(first)}"
    for level, by_axis in sizes.items():
        for name in by_axis:
            if not find_axis(bound, "K" if _is_depth(level, name) else name, all_axes(bound)):
                return why_no_axis(name, all_axes(bound))
    return None


def schedule_in_levels(
    bound: BoundOp,
    sizes: LevelSizes,
    swizzle: tuple[int, int] | None = None,
    split_k: int | None = None,
) -> Schedule:
    """An axis that a level leaves out stays as the level before has it.

    The cube takes one matrix, image or head at a time unless a size says otherwise, or as few as
    fill whole 32-byte blocks.
    """
    sizes, depths = _without_depths(sizes)
    stated = {level: _by_axis(bound, by_name) for level, by_name in sizes.items()}
    if split_k is not None and split_k > 1:
        stated[Level.CORE] = _with_split(bound, stated.get(Level.CORE, {}), split_k)
    if Level.L1 in stated:
        least = {axis: least_size(bound, axis, Level.L1) for axis in taken_one_by_one(bound)}
        stated[Level.L1] = least | stated[Level.L1]
    axes = [axis for axis in all_axes(bound) if any(axis in level for level in stated.values())]
    require_independent(bound, axes)
    loops: list[Loop] = []
    for level in sorted(stated):
        for axis in (axis for axis in axes if axis in stated[level]):
            outer = [loop for loop in loops if loop.axis == axis]
            with blame(f"axis {axis.name} in the level {_name(level)}"):
                loops.append(_loop(bound, axis, stated[level][axis], level, outer))
    if depths:
        _check_depths(bound, depths, loops)
    has_regions = any(x.level is Level.CORE and not x.axis.is_reduced for x in loops)
    is_product = levels_of(bound)[-1] is Level.L0
    require(
        not swizzle or (is_product and not has_regions),
        "swizzle orders the blocks of a product whose cores have no regions; leave it out",
    )
    if is_product and not has_regions:
        swizzle = swizzle or usual_swizzle(bound)
    return Schedule(bound, tuple(loops), Staging(swizzle, depths))


def sizes_of(schedule: Schedule) -> dict[str, dict[str, int]]:
    """The `levels` that give `schedule` again."""
    found = {
        name: {loop.axis.name: loop.longest for loop in schedule.at(level)}
        for name, level in NAMES.items()
        if schedule.at(level) or level is buffer_level(schedule.bound)
    }
    if schedule.staging and schedule.staging.depths:
        del found["L1"]["K"]
        found["L1"] |= zip(DEPTHS, schedule.staging.depths)
    return found


def usual_swizzle(bound: BoundOp) -> tuple[int, int]:
    """Bands run across the longer side of the result."""
    kept = [axis for axis in all_axes(bound) if not (axis.is_reduced or is_batch(axis))]
    rows = math.prod(axis.extent for axis in kept if not is_column(axis))
    columns = math.prod(axis.extent for axis in kept if is_column(axis))
    return _USUAL_SWIZZLE_OFFSET, int(rows <= columns)


def least_size(bound: BoundOp, axis: Axis, level: Level) -> int:
    """The cube takes whole 32-byte blocks, and whole fractals of a matrix. UB pads a short run."""
    if level not in (Level.L1, Level.L0):
        return axis.grain
    in_fractals = not isinstance(bound.op, Convolution)
    # A batch axis on which the first factor broadcasts also cuts the second factor alone.
    counts_matrices = axis in taken_one_by_one(bound)
    on_matrix = axis.name in ("M", "K", "S") or (is_column(axis) and not counts_matrices)
    return math.lcm(alignment(bound, axis), TILE_ROWS if in_fractals and on_matrix else 1)


def _name(level: Level) -> str:
    return next(name for name, named in NAMES.items() if named is level)


def _is_depth(level: Level, name: Any) -> bool:
    return level is Level.L1 and str(name).strip().capitalize() in DEPTHS


def _without_depths(sizes: LevelSizes) -> tuple[LevelSizes, tuple[int, int] | None]:
    """The loop on K takes the shorter depth, so the other factor stays for several of its trips."""
    l1 = dict(sizes.get(Level.L1, {}))
    given = {str(n).strip().capitalize(): l1.pop(n) for n in list(l1) if _is_depth(Level.L1, n)}
    if not given:
        return sizes, None
    both = next((l1.pop(name) for name in list(l1) if str(name).strip().upper() == "K"), None)
    first, second = (given.get(name, both) for name in DEPTHS)
    if first is None or second is None:
        raise NpuEmuError("the level L1 needs both Ka and Kb, or K for the one that is left out")
    return {**sizes, Level.L1: l1 | {"K": min(first, second)}}, (
        (first, second) if first != second else None
    )


def _check_depths(bound: BoundOp, depths: tuple[int, int], loops: list[Loop]) -> None:
    short, long = sorted(depths)
    axis = next(loop.axis for loop in loops if loop.axis.name == "K")
    require(not axis.online, f"{bound.op.op_type} takes one K in the level L1, not Ka and Kb")
    require(
        long % short == 0 or long >= axis.extent,
        f"of Ka and Kb one must be a multiple of the other, unlike {long} of {short}; "
        f"the nearest legal size is {nearest_legal(long, short, axis.extent)}",
    )


def _by_axis(bound: BoundOp, sizes: Mapping[Any, int]) -> dict[Axis, int]:
    axes = [axis for name in sizes if (axis := find_axis(bound, name, all_axes(bound)))]
    require_independent(bound, axes)
    return dict(zip(axes, sizes.values(), strict=True))


def _with_split(bound: BoundOp, regions: dict[Axis, int], parts: int) -> dict[Axis, int]:
    axis = find_axis(bound, "K", all_axes(bound))
    if axis is None or axis.online:
        raise NpuEmuError(f"split_k needs a sum over an axis K, which {bound.op.op_type} lacks")
    require(axis not in regions, "give split_k or a core's share of K, not both")
    require(
        nearest_split(bound, axis, parts) == parts,
        f"split_k={parts} cannot share out the {axis.extent} of K in whole blocks; "
        f"the nearest valid choice is {nearest_split(bound, axis, parts)}",
    )
    return regions | {axis: _share(bound, axis, parts)}


def nearest_split(bound: BoundOp, axis: Axis, parts: int) -> int:
    """How many cores get work when equal shares of `axis` are meant for `parts`."""
    return ceil_div(axis.extent, _share(bound, axis, parts))


def _share(bound: BoundOp, axis: Axis, parts: int) -> int:
    step = least_size(bound, axis, buffer_level(bound))
    return ceil_div(ceil_div(axis.extent, step), parts) * step


def taken_one_by_one(bound: BoundOp) -> list[Axis]:
    """The axes that count the matrices, images or heads of a cube operator."""
    axes = all_axes(bound)
    if isinstance(bound.op, Convolution):
        return [axis for axis in axes if axis.name == "N" and axis.extent > 1]
    last = bound.outputs[0].rank - 2
    return [
        axis
        for axis in axes
        if axis.extent > 1 and (is_batch(axis) or (axis.name.isdigit() and int(axis.name) < last))
    ]


def _parts(loops: list[Loop]) -> int:
    return len(loops[-1].spans) if loops else 1


def _loop(bound: BoundOp, axis: Axis, size: int, level: Level, outer: list[Loop]) -> Loop:
    enclosing = outer[-1].spans if outer else ((0, axis.extent - 1),)
    longest, step = max(map(length, enclosing)), least_size(bound, axis, level)
    is_stepped = outer and outer[-1].level > Level.CORE and len(enclosing) > _parts(outer[:-1])
    if is_stepped and size > longest:
        raise TileTooLarge(
            f"a tile of {size} is larger than the one in {_name(outer[-1].level)}; "
            f"the nearest legal size is {longest}"
        )
    spans = tuple(
        (start + first, start + last)
        for start, end in enclosing
        for first, last in by_size(end - start + 1, step, size)
    )
    check_count(len(spans))
    return Loop(axis, spans, level)
