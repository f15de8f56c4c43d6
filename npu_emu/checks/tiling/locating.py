"""From wrong elements to the tiles and cores that made them, and to the likely kind of fault."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal

import numpy as np

from npu_emu.checks.distances import as_wide, gap
from npu_emu.checks.tiling.kernels import HostRun, Overrun
from npu_emu.layout import TensorDesc
from npu_emu.layout.padding import origin_indices
from npu_emu.slicing.axes import length, unmerged_shape
from npu_emu.slicing.cuts import Range
from npu_emu.tiling import NodePlan, Tile
from npu_emu.tiling.schedule.axes import on_device
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.loops import Loop
from npu_emu.tiling.schedule.pieces import pieces

Place = Literal["seam", "tail", "padding", "interior"]

_PHRASES = {
    "seam": "at a seam",
    "tail": "in a tail",
    "padding": "in padding",
    "interior": "inside tiles, not only at seams or in tails",
}


@dataclass(frozen=True, eq=False)
class Mismatch:
    """What is wrong in one output of one node.

    Attributes:
        count: how many device elements are wrong.
        place: where all of them lie, or what they stem from.
        tiles, cores: all that made a wrong element. Of partial results, the ones that are wrong
            if they are known, and otherwise all that join there.
        tile: the first of those tiles. The remaining fields are about its first wrong element.
        origin_index: None in the padding, or past the end.
        device_index: its first entry may lie past the end, if the tile wrote there.
        wrong: which elements are wrong, in the device shape.
        cause: the pattern of the errors, if they show one.
        remark: that and the broken rules, in words.
    """

    node: str
    output: int
    count: int
    place: Place
    tiles: tuple[int, ...]
    cores: tuple[int, ...]
    tile: str
    origin_index: tuple[int, ...] | None
    device_index: tuple[int, ...]
    detail: str
    wrong: np.ndarray = field(repr=False)
    plan: NodePlan = field(repr=False)
    cause: str | None = None
    remark: str = ""

    def __str__(self) -> str:
        origin = (
            f"origin {list(self.origin_index)}"
            if self.origin_index is not None
            else "no origin element"
        )
        core = self.plan.core_numbers[self.tiles[0]]
        unit = "device" if self.plan.sharded else "core"
        return (
            f"node {self.node!r}, output {self.output}: {self.count:,} wrong "
            f"{_PHRASES[self.place]}. The first is in {self.tile} on {unit} {core}, at "
            f"{origin}, device {list(self.device_index)}: {self.detail}. "
            f"Wrong tiles: {_listed(self.tiles)}; on {unit}s {_listed(self.cores)}.{self.remark}"
        )


def locate(
    plan: NodePlan,
    output: int,
    wrong: np.ndarray,
    describe: Callable[[tuple[int, ...]], str],
    host: HostRun | None,
) -> Mismatch:
    """`wrong` marks device elements, and `describe` says what one of them holds."""
    desc = plan.whole.outputs[output]
    steps = math.prod(len(loop.spans) for loop in plan.splits if loop.axis.combines(output))
    owners, real = _owners(plan, output), origin_indices(desc) >= 0
    shown = wrong & real if (wrong & real).any() else wrong
    firsts = np.unique(owners[wrong]).tolist()
    first = int(owners[shown].min())
    position = int(np.argmax(shown & (owners == first)))
    tiles = [start + step for start in sorted(firsts, key=first.__ne__) for step in range(steps)]
    place = _place(plan, output, shown) if (wrong & real).any() else "padding"
    if host and steps > 1 and (culprits := _wrong_partials(host, tiles, output)):
        tiles = [tile.index for tile in culprits]
        if place == "interior" and all(_is_reduced_tail(plan, tile) for tile in culprits):
            place = "tail"
    detail = describe(_coordinates(desc, position)[1])
    return _mismatch(plan, output, wrong, int(wrong.sum()), place, tiles, position, detail)


def locate_overruns(plan: NodePlan, output: int, overruns: Sequence[Overrun]) -> Mismatch:
    desc, positions = (
        plan.whole.outputs[output],
        np.concatenate([run.positions for run in overruns]),
    )
    wrong = np.zeros(desc.shape, bool)
    wrong.flat[positions[positions < wrong.size]] = True
    past = int((positions >= wrong.size).sum())
    detail = (
        f"the tile writes {len(overruns[0].positions):,} elements beyond its range; of all such "
        f"writes, {len(positions) - past:,} land on other elements and {past:,} past the end"
    )
    tiles = [run.tile.index for run in overruns]
    return _mismatch(plan, output, wrong, len(positions), "tail", tiles, positions[0], detail)


def _mismatch(
    plan: NodePlan,
    output: int,
    wrong: np.ndarray,
    count: int,
    place: Place,
    tiles: list[int],
    position: int,
    detail: str,
) -> Mismatch:
    cores = tuple(np.unique(plan.core_numbers[tiles]).tolist())
    tile = str(next(islice(plan.tiles(), tiles[0], None)))
    origin, device = _coordinates(plan.whole.outputs[output], int(position))
    return Mismatch(
        plan.name,
        output,
        count,
        place,
        tuple(tiles),
        cores,
        tile,
        origin,
        device,
        detail,
        wrong,
        plan,
    )


def _coordinates(desc: TensorDesc, position: int) -> tuple[tuple[int, ...] | None, tuple[int, ...]]:
    """The origin and device index of a flat device position."""
    room = (position + 1, *desc.shape[1:])
    device = tuple(map(int, np.unravel_index(position, room)))[: len(desc.shape)]
    flat = origin_indices(desc).flat[position] if position < math.prod(desc.shape) else -1
    return tuple(map(int, np.unravel_index(flat, desc.origin_shape))) if flat >= 0 else None, device


def _owners(plan: NodePlan, output: int) -> np.ndarray:
    """For each device element of an output, the number of the first tile that makes it."""
    shape = unmerged_shape(plan.bound.outputs[output])
    owners = np.zeros(shape, int)
    for loop in plan.splits:
        owners *= len(loop.spans)
        if place := on_device(plan.bound, loop.axis.cut).writes.get(output):
            sizes = [length(piece.writes[output]) for piece in pieces(plan.bound, loop)]
            owners += _along(np.repeat(np.arange(len(sizes)), sizes), place.position, len(shape))
    return owners.reshape(plan.whole.outputs[output].shape)


def _place(plan: NodePlan, output: int, wrong: np.ndarray) -> Place:
    desc = plan.bound.outputs[output]
    seams, tails = np.zeros((2, *desc.origin_shape), bool)
    for loop in plan.splits:
        if place := on_device(plan.bound, loop.axis.cut).writes.get(output):
            seams |= _along(_seams(plan.bound, loop), place.axis, desc.rank)
            sizes = [*map(length, loop.spans)]
            tails |= _along(np.repeat(plan.tails(loop), sizes), place.axis, desc.rank)
    seams, tails = (desc.blocking.pack(mask).reshape(wrong.shape) for mask in (seams, tails))
    only_seams, only_tails = seams[wrong].all(), tails[wrong].all()
    if only_tails and (not only_seams or wrong[tails].all()):
        return "tail"
    return "seam" if only_seams else "interior"


def _seams(bound: BoundOp, loop: Loop) -> np.ndarray:
    """The positions beside a border between tiles, or whose windows a neighbour reads too."""
    seams = np.zeros(loop.axis.extent, bool)
    if loop.longest == 1 and not loop.axis.has_halo:  # Such as heads, which all lie at a border.
        return seams
    for first, _ in loop.spans[1:]:
        seams[first - 1 : first + 1] = True
    if loop.axis.has_halo:
        rows = pieces(bound, replace(loop, spans=tuple((at, at) for at in range(len(seams)))))
        for first, _ in loop.spans[1:]:
            for neighbour, side in (
                (first, range(first - 1, -1, -1)),
                (first - 1, range(first, len(seams))),
            ):
                for at in side:
                    if not _overlap(rows[at].ranges, rows[neighbour].ranges):
                        break
                    seams[at] = True
    return seams


def _overlap(first: Mapping[int, Range], second: Mapping[int, Range]) -> bool:
    return any(a[0] <= b[1] and b[0] <= a[1] for a, b in zip(first.values(), second.values()))


def _wrong_partials(host: HostRun, numbers: Sequence[int], output: int) -> list[Tile]:
    """The tiles whose own results are further off than a hundredth of the worst one's."""
    wanted, errors = set(numbers), []
    for tile in host.plan.tiles():
        if tile.index in wanted:
            given, right = host.result(tile), as_wide(host.right_result(tile)[output])
            error = gap(given[output], right).max() if given else np.inf
            noise = 2.0**-9 * np.abs(np.nan_to_num(right)).max()
            errors.append((tile, error if error > noise else 0))
    worst = max(error for _, error in errors)
    return [tile for tile, error in errors if error and error >= worst / 100]


def _is_reduced_tail(plan: NodePlan, tile: Tile) -> bool:
    reduced = (loop for loop in plan.splits if loop.axis.is_reduced)
    return any(plan.tails(s)[s.spans.index(tile.spans[s.axis.name])] for s in reduced)


def _along(values: np.ndarray, axis: int, rank: int) -> np.ndarray:
    return values.reshape([-1 if other == axis else 1 for other in range(rank)])


def _listed(numbers: Sequence[int]) -> str:
    shown = ", ".join(map(str, sorted(numbers)[:12]))
    return shown + (f" and {len(numbers) - 12:,} more" if len(numbers) > 12 else "")
