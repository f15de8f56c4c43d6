"""The candidates among which the planner chooses: for each axis, a list of possible loops."""

import math

from npu_emu.layout.blocking import ceil_div
from npu_emu.tiling.schedule.axes import Axis, alignment, all_axes, are_independent, axes_of
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.levels import least_size, taken_one_by_one
from npu_emu.tiling.schedule.loops import Level, Loop, buffer_level
from npu_emu.tiling.schedule.spans import by_count, by_size

_MOST_CANDIDATES = 200_000
_MOST_TRIPS = 1024


def cuttable_axes(bound: BoundOp) -> list[Axis]:
    """The axes that can have two tiles or more, and that can all be cut at once."""
    found: list[Axis] = []
    for axis in axes_of(bound):
        if axis.units > 1 and all(are_independent(bound, axis, other) for other in found):
            found.append(axis)
    return found


def loops_for_count(bound: BoundOp, count: int) -> list[list[Loop]]:
    """For each axis, loops whose trips divide `count`, from the finest."""
    divisors = {
        d for n in range(1, math.isqrt(count) + 1) if count % n == 0 for d in (n, count // n)
    }
    level = buffer_level(bound)

    def options(axis: Axis) -> list[Loop]:
        counts = sorted({min(divisor, axis.units) for divisor in divisors}, reverse=True)
        return [Loop(axis, by_count(axis.extent, axis.grain, n), level) for n in counts]

    return _thinned(list(map(options, cuttable_axes(bound))))


def loops_for_mesh(bound: BoundOp, mesh_axis: str, devices: int) -> list[Loop]:
    """For each axis, the loop that shares it out among `devices`."""
    return [
        Loop(axis, by_count(axis.extent, axis.grain, devices), Level.MESH, mesh_axis)
        for axis in axes_of(bound)
    ]


def loops_by_size(
    bound: BoundOp, cores: int, most_tiles: int, *, online: bool = False
) -> list[list[Loop]]:
    """For each axis, from the finest: sizes that give 1, 2, 3, 4, 6... tiles, or one per core.

    With `online`, the axis that the operator normalises is among them.
    """
    counts = {base << shift for base in (1, 3) for shift in range(most_tiles.bit_length())}
    counts = {n for n in (*counts, cores, most_tiles) if n <= most_tiles}
    level = buffer_level(bound)

    def options(axis: Axis) -> list[Loop]:
        steps = axis.grain, alignment(bound, axis)
        sizes = {ceil_div(ceil_div(axis.extent, step), n) * step for n in counts for step in steps}
        sizes = {min(size, axis.extent) for size in sizes}
        return [Loop(axis, by_size(axis.extent, axis.grain, size), level) for size in sorted(sizes)]

    further = [axis for axis in all_axes(bound) if online and axis.online]
    return _thinned(list(map(options, [*cuttable_axes(bound), *further])))


def loops_for_levels(bound: BoundOp) -> list[list[Loop]]:
    """For each axis that a cube kernel steps along, from the finest: 1, 2, 3, 4, 6... fractals."""
    alone = taken_one_by_one(bound)

    def options(axis: Axis) -> list[Loop]:
        step = least_size(bound, axis, Level.L1)
        multiples = [1] if axis in alone else (b << n for b in (1, 3) for n in range(8))
        usual = {min(step * multiple, axis.extent) for multiple in multiples}
        # As many tiles as each of those gives, but of even sizes.
        even = (ceil_div(ceil_div(axis.extent, ceil_div(axis.extent, n)), step) for n in usual)
        sizes = sorted(usual | {min(step * count, axis.extent) for count in even})
        sizes = [size for size in sizes if axis.extent <= size * _MOST_TRIPS] or sizes[-1:]
        return [Loop(axis, by_size(axis.extent, step, size), Level.L1) for size in sizes]

    online = [axis for axis in all_axes(bound) if axis.online]
    return _thinned(list(map(options, [*cuttable_axes(bound), *online])))


def _thinned(options: list[list[Loop]]) -> list[list[Loop]]:
    """Drop every second option while there are too many. The finest and coarsest stay."""
    while math.prod(map(len, options)) > _MOST_CANDIDATES:
        at = max(reversed(range(len(options))), key=lambda at: len(options[at]))
        row = options[at]
        options[at] = [*row[:-1:2], row[-1]] if len(row) > 2 else row[-1:]
    return options
