"""The axes on which an operator can be cut, and where the slice adapter puts them on the device."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from npu_emu import slicing
from npu_emu.errors import NpuEmuError, blame, nearest_hint, require
from npu_emu.layout.blocking import ceil_div
from npu_emu.ops.core.online import OnlineReduction
from npu_emu.ops.core.operands import Descs
from npu_emu.slicing import AxisType, Cut
from npu_emu.slicing.axes import lanes_of, unmerged_shape
from npu_emu.target.chips import UB_BLOCK_BYTES
from npu_emu.tiling.schedule.bound_op import BoundOp

SUMS = (AxisType.REDUCESUM, AxisType.REDUCEMEAN)
_REDUCTIONS = (*SUMS, AxisType.REDUCEMAX, AxisType.REDUCEMIN, AxisType.REDUCEPROD)
_MATRIX_AXES = {"R": "M", "K": "N"}


@dataclass(frozen=True)
class Axis:
    """A cut that the tiler can run.

    Attributes:
        name: the letter or number of the output's axis. A reduced axis is K, or where there
            are several, K and the input's letter or number.
        extent: the origin elements that its tiles share out.
        grain: tiles start at multiples of it.
        online: whether its tiles meet through running statistics.
    """

    name: str
    cut: Cut
    extent: int
    grain: int
    online: bool = False

    @property
    def units(self) -> int:
        """The most tiles that it can have."""
        return ceil_div(self.extent, self.grain)

    @property
    def reduction(self) -> AxisType | None:
        """How the outputs that have no axis in the cut combine."""
        if self.online or all(self.cut.outputs.values()):
            return None
        return next(
            (kind for kind in (self.cut.type, *self.cut.types) if kind in _REDUCTIONS), None
        )

    @property
    def is_reduced(self) -> bool:
        """Whether each result depends on all its tiles."""
        return self.online or self.reduction is not None

    @property
    def has_halo(self) -> bool:
        """Whether neighbouring tiles may read the same elements."""
        sliding = (AxisType.SLIDINGWINDOW, AxisType.SLIDINGWINDOWGRAD)
        return not {self.cut.type, *self.cut.types}.isdisjoint(sliding)

    def combines(self, output: int) -> bool:
        """Whether that output is made of the partial results of all tiles."""
        return self.cut.outputs.get(output) == ()


class Place(NamedTuple):
    """A tensor is cut on origin `axis`, which is `position` of its unmerged device shape."""

    axis: int
    position: int
    lanes: int


class DeviceCut(NamedTuple):
    """A cut as the adapter translates it, and the place of each input and output that it slices."""

    cut: Cut
    reads: Mapping[int, Place]
    writes: Mapping[int, Place]


def on_device(bound: BoundOp, cut: Cut) -> DeviceCut:
    """Translate `cut` under the extended rules. Raises if the adapter drops it."""
    origin = _first_axes(bound, cut)
    translated = slicing.translate_cut(origin, bound.inputs, bound.outputs, rules="extended")
    if translated is None:
        raise NpuEmuError(
            slicing.why_dropped(origin, bound.inputs, bound.outputs, rules="extended")
        )
    return DeviceCut(
        translated,
        _places(origin.inputs, translated.inputs, bound.inputs),
        _places(origin.outputs, translated.outputs, bound.outputs),
    )


def _first_axes(bound: BoundOp, cut: Cut) -> Cut:
    """`cut` with at most one axis for each tensor, and without a bias that this tile lacks."""
    inputs = {i: axes[:1] for i, axes in cut.inputs.items() if any(bound.inputs[i : i + 1])}
    outputs = {i: axes[:1] for i, axes in cut.outputs.items()}
    return Cut(cut.type, inputs, outputs, cut.types)


def _places(
    origin: Mapping[int, tuple[int, ...]], device: Mapping[int, tuple[int, ...]], descs: Descs
) -> dict[int, Place]:
    return {
        index: Place(axes[0] % desc.rank, device[index][0], lanes_of(desc, axes[0], "extended"))
        for index, axes in origin.items()
        if axes and (desc := descs[index])
    }


@lru_cache(maxsize=4096)
def axes_of(bound: BoundOp) -> tuple[Axis, ...]:
    """The axes among which the planner chooses: first those that the outputs keep."""
    axes = _by_name(bound, bound.cuts())
    kept = [axis for axis in axes.values() if not axis.name.startswith("K")]
    reduced = [axis for axis in axes.values() if axis.name.startswith("K")]
    return *kept, *(reduced if len(reduced) != 1 else [replace(reduced[0], name="K")])


@lru_cache(maxsize=4096)
def all_axes(bound: BoundOp) -> tuple[Axis, ...]:
    """`axes_of`, and after them those that are cut only on request, such as an online one."""
    op, usual = bound.op, axes_of(bound)
    further = _by_name(bound, op.further_cuts(*bound.inputs))
    if isinstance(op, OnlineReduction):
        further |= _by_name(bound, op.online_cuts(*bound.inputs), online=True)
    taken = {axis.name for axis in usual}
    return *usual, *(axis for name, axis in further.items() if name not in taken)


def _by_name(bound: BoundOp, cuts: Sequence[Cut], online: bool = False) -> dict[str, Axis]:
    if not all(desc.size for desc in (*bound.inputs, *bound.outputs) if desc):
        return {}
    axes: dict[str, Axis] = {}
    for cut in cuts:
        with blame(f"the cut {cut} of {bound.op.op_type}"):
            dropped = slicing.why_dropped(cut, bound.inputs, bound.outputs, rules="extended")
        if not dropped and (axis := _as_axis(bound, cut, online)):
            axes.setdefault(axis.name, axis)
    return axes


def _as_axis(bound: BoundOp, cut: Cut, online: bool) -> Axis | None:
    _, reads, writes = on_device(bound, cut)
    descs, leading = (bound.outputs, writes) if writes else (bound.inputs, reads)
    if not leading:
        return None
    index, place = next(iter(leading.items()))
    desc = descs[index]
    assert desc
    extent, letter = desc.origin_shape[place.axis], desc.blocking.names[place.axis]
    name = ("" if writes else "K") + _MATRIX_AXES.get(letter, letter).lstrip("#")
    name = "K" if online else bound.op.axis_name(cut) or name
    in_step = [
        place.lanes
        for index, place in reads.items()
        if (read := bound.inputs[index]) and read.origin_shape[place.axis] == extent
    ]
    lanes = (place.lanes for place in writes.values())
    axis = Axis(name, cut, extent, math.lcm(bound.grain(cut), *lanes, *in_step), online)
    return axis if axis.is_reduced or all(cut.outputs.values()) else None


def find_axis(bound: BoundOp, name: str | int, axes: Sequence[Axis]) -> Axis | None:
    """One of `axes`, by its name, or by the number of its axis in the first output."""
    text, rank = str(name).strip().upper().removeprefix("AXIS"), bound.outputs[0].rank
    for axis in axes:
        numbers = [f"{n}" for a in axis.cut.outputs.get(0, ()) for n in (a % rank, a % rank - rank)]
        if text in (axis.name.upper(), *numbers):
            return axis
    return None


def are_independent(bound: BoundOp, first: Axis, second: Axis) -> bool:
    """Whether no axis of a tensor belongs to both."""

    def used(axis: Axis) -> Iterator[tuple[str, int, int]]:
        for role, related, descs in (
            ("input", axis.cut.inputs, bound.inputs),
            ("output", axis.cut.outputs, bound.outputs),
        ):
            for index, axes in related.items():
                if axes and (desc := descs[index]):
                    yield role, index, axes[0] % desc.rank

    return max(Counter([*used(first), *used(second)]).values()) == 1


def require_independent(bound: BoundOp, axes: Sequence[Axis]) -> None:
    for first, second in combinations(axes, 2):
        require(first != second, f"axis {first.name} is given twice")
        require(
            are_independent(bound, first, second),
            f"axes {first.name} and {second.name} cut the same axis of one tensor; choose one",
        )


def why_no_axis(name: object, axes: Sequence[Axis]) -> str:
    names = [axis.name for axis in axes]
    reason = f"it cannot be cut on the axis {name}, only on {', '.join(names)}"
    return reason + nearest_hint(str(name).upper(), names)


def why_ge_would_not_cut(bound: BoundOp, axis: Axis) -> str | None:
    """Why Huawei's graph engine would not run this cut; None if it would."""
    cut = axis.cut
    if axis.online:
        return "it has no running statistics"
    return slicing.why_dropped(cut, bound.inputs, bound.outputs) or slicing.why_refused(cut)


def alignment(bound: BoundOp, axis: Axis) -> int:
    """The least tile size at which the runs of bytes that `axis` cuts are multiples of 32."""
    _, reads, writes = on_device(bound, axis.cut)
    block_bits, sizes = 8 * UB_BLOCK_BYTES, [axis.grain]
    for related, descs in (reads, bound.inputs), (writes, bound.outputs):
        for index, place in related.items():
            desc = descs[index]
            if desc and desc.origin_shape[place.axis] == axis.extent:
                bits = 8 * desc.nbytes // math.prod(unmerged_shape(desc)[: place.position + 1])
                sizes.append(place.lanes * block_bits // math.gcd(block_bits, bits))
    return math.lcm(*sizes)
