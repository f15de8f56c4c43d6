"""Whole cuts and their ranges, translated by axis type as Huawei's graph engine does it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from npu_emu.errors import require
from npu_emu.layout import TensorDesc
from npu_emu.slicing.axes import device_axes, device_range, origin_range, why_no_axes
from npu_emu.slicing.cuts import AxisType, Cut, Range

Descs = Sequence[TensorDesc | None]
Ranges = Mapping[int, Mapping[int, Range]]
"""For each tensor, by position, its ranges by axis. An axis without one is whole."""

_AxisRule = Literal["dropped", "outer", "unblocked", "all"]
_RangeRule = Literal["refused", "scaled", "unchanged"]

_RULES: dict[AxisType, tuple[_AxisRule, _RangeRule]] = {
    AxisType.UNSPLIT: ("dropped", "refused"),
    AxisType.ELEMENTWISE: ("outer", "scaled"),
    AxisType.REDUCESUM: ("outer", "scaled"),
    AxisType.REDUCEMAX: ("outer", "scaled"),
    AxisType.REDUCEMIN: ("outer", "scaled"),
    AxisType.REDUCEMEAN: ("unblocked", "scaled"),
    AxisType.TRANSPOSE: ("outer", "refused"),
    AxisType.SLIDINGWINDOW: ("all", "unchanged"),
    AxisType.REDUCEGATHER: ("unblocked", "refused"),
    AxisType.SLIDINGWINDOWGRAD: ("all", "unchanged"),
    AxisType.ELEMENTWITHSHAPEVALUE: ("unblocked", "unchanged"),
    AxisType.REDUCEPROD: ("dropped", "refused"),
    AxisType.ELEMENTWISEWITHFACTOR: ("dropped", "refused"),
}
_MAY_VANISH = (AxisType.REDUCESUM, AxisType.REDUCEMAX, AxisType.REDUCEMIN)


def translate_cut(cut: Cut, inputs: Descs, outputs: Descs) -> Cut | None:
    """`cut` on device axes, or None if it is dropped; `why_dropped` then gives the reason."""
    if why_dropped(cut, inputs, outputs):
        return None
    kept = slice(1 if _axis_rule(cut) == "outer" else None)
    reads, writes = (
        {index: _on_device(desc, axes)[kept] for index, desc, axes in _each(role, related, descs)}
        for role, related, descs in _sides(cut, inputs, outputs)
    )
    return Cut(cut.type, reads, writes, cut.types, origin=cut)


def why_dropped(cut: Cut, inputs: Descs, outputs: Descs) -> str | None:
    """Why `translate_cut` drops this cut; None if it keeps it."""
    rule, counts = _axis_rule(cut), {}
    tensors = [
        (role, f"{role} {index}", desc, axes)
        for role, related, descs in _sides(cut, inputs, outputs)
        for index, desc, axes in _each(role, related, descs)
    ]
    for role, name, desc, axes in tensors:
        for axis in axes:
            if reason := why_no_axes(desc, axis):
                return f"axis {axis} of {name} does not translate: {reason}"
            if rule == "unblocked" and len(device_axes(desc, axis)) > 1:
                return f"{_effective_type(cut)} takes no blocked axis, such as {axis} of {name}"
        if axes or role == "input" or cut.type not in _MAY_VANISH:
            counts[name] = len(_on_device(desc, axes))
    if len(set(cut.types)) > 2:
        return "it has more than two types"
    if rule == "dropped":
        return f"the adapter drops every {_effective_type(cut)} cut"
    if not cut.inputs or not cut.outputs:
        return "it needs a related input and a related output"
    if rule == "outer" and (len(set(counts.values())) > 1 or 0 in counts.values()):
        found = ", ".join(f"{count} in {name}" for name, count in counts.items())
        return f"its tensors need equally many device axes, and one at least, but have {found}"
    return None


def why_refused(cut: Cut) -> str | None:
    """Why the ranges of this cut do not translate; None if they do."""
    if len(set(cut.types)) > 1:
        return "the adapter translates no ranges of a cut with several types"
    if _RULES[_effective_type(cut)][1] == "refused":
        return f"the adapter translates no ranges of a {_effective_type(cut)} cut"
    return None


def ranges_to_origin(cut: Cut, outputs: Descs, ranges: Ranges) -> Ranges:
    """The outputs' ranges on device axes, on origin axes. `cut` is from `translate_cut`."""
    origin = _scaled_origin(cut)
    if origin is None:
        return ranges
    found = {}
    for index, desc, axes in _each("output", origin.outputs, outputs):
        found[index] = {
            axis: origin_range(desc, axis, _range_on(ranges, index, outer))
            for axis, outer in zip(axes, cut.outputs[index])
        }
    return found


def ranges_to_device(cut: Cut, inputs: Descs, ranges: Ranges) -> Ranges:
    """The inputs' ranges on origin axes, on device axes. `cut` is from `translate_cut`."""
    origin = _scaled_origin(cut)
    if origin is None:
        return ranges
    found = {}
    for index, desc, axes in _each("input", origin.inputs, inputs):
        found[index] = {
            outer: device_range(desc, axis, _range_on(ranges, index, axis))
            for axis, outer in zip(axes, cut.inputs[index])
        }
    return found


def _effective_type(cut: Cut) -> AxisType:
    return cut.types[0] if len(set(cut.types)) == 1 else cut.type


def _axis_rule(cut: Cut) -> _AxisRule:
    if set(cut.types) == {AxisType.ELEMENTWISE, AxisType.REDUCESUM}:
        return "all"
    return _RULES[_effective_type(cut)][0]


def _scaled_origin(cut: Cut) -> Cut | None:
    """The cut on origin axes, or None if its ranges pass unchanged."""
    require(not why_refused(cut), str(why_refused(cut)))
    require(cut.origin, "ranges translate by a cut that translate_cut has returned")
    return cut.origin if _RULES[_effective_type(cut)][1] == "scaled" else None


def _sides(
    cut: Cut, inputs: Descs, outputs: Descs
) -> list[tuple[str, Mapping[int, tuple[int, ...]], Descs]]:
    return [("input", cut.inputs, inputs), ("output", cut.outputs, outputs)]


def _each(
    role: str, related: Mapping[int, tuple[int, ...]], descs: Descs
) -> Iterator[tuple[int, TensorDesc, tuple[int, ...]]]:
    """Each related tensor, with its origin axes counted from the front."""
    for index, axes in related.items():
        desc = descs[index] if 0 <= index < len(descs) else None
        require(desc, f"the cut names {role} {index}, which is not among the given {role}s")
        assert desc
        for axis in axes:
            why_no_axes(desc, axis)  # Raises past the rank.
        yield index, desc, tuple(axis % desc.rank for axis in axes)


def _on_device(desc: TensorDesc, axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(device for axis in axes for device in device_axes(desc, axis))


def _range_on(ranges: Ranges, index: int, axis: int) -> Range:
    require(axis in ranges.get(index, {}), f"tensor {index} needs a range on its cut axis, {axis}")
    return ranges[index][axis]
