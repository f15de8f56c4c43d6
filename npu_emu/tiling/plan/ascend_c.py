"""The names that Ascend C gives to a matmul's tiling, in its TCubeTiling."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from npu_emu._base.arguments import as_integer
from npu_emu.errors import NpuEmuError, nearest_hint, require
from npu_emu.layout.blocking import ceil_div
from npu_emu.tiling.cost.budget import Budget
from npu_emu.tiling.schedule.axes import axes_of
from npu_emu.tiling.schedule.levels import NAMES
from npu_emu.tiling.schedule.loops import Level
from npu_emu.tiling.schedule.nest import Schedule

FIELDS = (
    *("usedCoreNum", "singleCoreM", "singleCoreN", "singleCoreK", "baseM", "baseN", "baseK"),
    *("stepM", "stepN", "stepKa", "stepKb", "depthA1", "depthB1", "dbL0C"),
)
_FACTORS = ("stepKa", "stepM", "depthA1"), ("stepKb", "stepN", "depthB1")


class Translated(NamedTuple):
    """`make_plan`'s own arguments. `buffering` has arguments of `Budget`."""

    levels: Any
    cores: int | None
    buffering: Mapping[str, bool]


def from_ascend_c(given: Any) -> Translated:
    """Translate `levels` from Ascend C's names. Any other value is passed on as it is."""
    is_nested = not isinstance(given, Mapping) or all(
        isinstance(value, Mapping) or str(name).upper() in map(str.upper, NAMES)
        for name, value in given.items()
    )
    if is_nested:
        return Translated(given, None, {})
    spellings = {name.lower(): name for name in FIELDS}
    fields = {}
    for name, value in given.items():
        if str(name).lower() not in spellings:
            raise NpuEmuError(
                f"levels takes levels such as L1, or else Ascend C's {', '.join(FIELDS)}, "
                f"but not {name!r} beside those{nearest_hint(name, FIELDS)}"
            )
        fields[spellings[str(name).lower()]] = as_integer(str(name), value)
    missing = [name for name in ("baseM", "baseN", "baseK") if name not in fields]
    require(not missing, f"levels in Ascend C's names also needs {' and '.join(missing)}")
    require(fields.get("dbL0C", 1) <= 2, "dbL0C is 1, or 2 for double buffering")
    (steps_a, stages), (steps_b, same) = (_steps_and_stages(fields, *names) for names in _FACTORS)
    require(
        stages == same or None in (stages, same),
        "depthA1 and depthB1 must both be double buffered, or neither",
    )
    base = {axis: fields[f"base{axis}"] for axis in "MNK"}
    staged = {axis: base[axis] * fields.get(f"step{axis}", 1) for axis in "MN"}
    levels = {
        "core": {a: fields[f"singleCore{a}"] for a in "MNK" if f"singleCore{a}" in fields},
        "L1": staged | {"Ka": steps_a * base["K"], "Kb": steps_b * base["K"]},
        "L0": {axis: size for axis, size in base.items() if size != staged.get(axis)},
    }
    buffering = {"double_buffer": (stages or same) == 2} if stages or same else {}
    buffering |= {"double_l0c": fields["dbL0C"] == 2} if "dbL0C" in fields else {}
    return Translated(levels, fields.get("usedCoreNum"), buffering)


def _steps_and_stages(
    fields: Mapping[str, int], step: str, across: str, depth: str
) -> tuple[int, int | None]:
    """depth = stages * across * step, in base blocks. Without a step, two stages are meant."""
    if depth not in fields:
        return fields.get(step, 1), None
    width = fields.get(across, 1)
    steps = fields.get(step, max(fields[depth] // width // 2, 1))
    one = steps * width
    require(
        fields[depth] in (one, 2 * one),
        f"{depth}={fields[depth]} must be {across} * {step}, or twice that for double buffering; "
        f"the nearest valid choice is {2 * one if 2 * fields[depth] > 3 * one else one}",
    )
    return steps, fields[depth] // one


def to_ascend_c(schedule: Schedule, budget: Budget, cores: int) -> dict[str, int]:
    """Name a schedule's sizes as Ascend C does, if it has levels and the axes M, N and K."""
    extents = {axis.name: axis.extent for axis in axes_of(schedule.bound)}
    if not (schedule.staging and extents.keys() >= set("MNK")):
        return {}
    region, staged, base = (
        extents | {loop.axis.name: loop.longest for loop in schedule.down_to(level)}
        for level in (Level.CORE, Level.L1, Level.L0)
    )
    if schedule.staging.swizzle:  # A core then takes one block at a time.
        region |= {axis: staged[axis] for axis in "MN"}
    fields = {"usedCoreNum": cores}
    fields |= {f"singleCore{axis}": region[axis] for axis in "MNK"}
    fields |= {f"base{axis}": base[axis] for axis in "MNK"}
    fields |= {f"step{axis}": ceil_div(staged[axis], base[axis]) for axis in "MN"}
    for (step, across, depth), own in zip(_FACTORS, schedule.staging.depths or [staged["K"]] * 2):
        fields[step] = ceil_div(own, base["K"])
        fields[depth] = budget.slots * fields[across] * fields[step]
    return {name: fields.get(name, 1 + budget.double_l0c) for name in FIELDS}
