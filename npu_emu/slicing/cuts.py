"""Axis types, and cuts: the axes of an operator's tensors that move together."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from types import MappingProxyType
from typing import Any, Literal

from npu_emu._base.frozen import set_fields
from npu_emu.errors import NpuEmuError, unknown

Range = tuple[int, int]
"""(first, last), with both ends included."""

Rules = Literal["ge", "extended"]
"""What the adapter translates: what Huawei's graph engine does, or all that can be sliced."""


class AxisType(Enum):
    """An `AxisType` says how an operator treats an axis. The values are the graph engine's."""

    UNSPLIT = 0
    ELEMENTWISE = 1
    REDUCESUM = 2
    REDUCEMAX = 3
    REDUCEMIN = 4
    REDUCEMEAN = 5
    TRANSPOSE = 6
    SLIDINGWINDOW = 7
    REDUCEGATHER = 8
    SLIDINGWINDOWGRAD = 9
    ELEMENTWITHSHAPEVALUE = 10
    REDUCEPROD = 11
    ELEMENTWISEWITHFACTOR = 12

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__


def as_axis_type(type: AxisType | str) -> AxisType:
    if isinstance(type, AxisType):
        return type
    try:
        return AxisType[str(type).upper()]
    except KeyError:
        raise unknown("axis type", type, AxisType.__members__) from None


@dataclass(frozen=True, init=False)
class Cut:
    """A `Cut` is one way to split an operator. It gives the axes of each related input and output.

    An output with no axis, as in `outputs={0: ()}`, combines the results of all tiles.
    A cut that `translate_cut` made is on device axes, and remembers its `origin` and `rules`.
    """

    type: AxisType
    inputs: Mapping[int, tuple[int, ...]]
    outputs: Mapping[int, tuple[int, ...]]
    types: tuple[AxisType, ...]
    origin: "Cut | None" = field(compare=False)
    rules: Rules = field(compare=False)

    def __init__(
        self,
        type: AxisType | str,
        inputs: Mapping[int, Iterable[int]],
        outputs: Mapping[int, Iterable[int]],
        types: Iterable[AxisType | str] = (),
        *,
        origin: "Cut | None" = None,
        rules: Rules = "ge",
    ) -> None:
        set_fields(
            self,
            type=as_axis_type(type),
            inputs=_related("inputs", inputs),
            outputs=_related("outputs", outputs),
            types=tuple(map(as_axis_type, types)),
            origin=origin,
            rules=rules,
        )

    def __hash__(self) -> int:
        related = frozenset(self.inputs.items()), frozenset(self.outputs.items())
        return hash((self.type, related, self.types))

    def __reduce__(self) -> tuple[Any, ...]:
        """Read-only mappings cannot be pickled or copied as they are."""
        rebuild = partial(Cut, origin=self.origin, rules=self.rules)
        return rebuild, (self.type, dict(self.inputs), dict(self.outputs), self.types)

    def __repr__(self) -> str:
        types = f", types={self.types}" if self.types else ""
        return f"Cut({self.type}, inputs={dict(self.inputs)}, outputs={dict(self.outputs)}{types})"

    def __str__(self) -> str:
        """Such as "REDUCESUM x0[1], x1[0] -> y0[]": inputs x and outputs y, with their axes."""
        inputs, outputs = (
            ", ".join(f"{letter}{index}{list(axes)}" for index, axes in related.items())
            for letter, related in (("x", self.inputs), ("y", self.outputs))
        )
        types = f" ({' + '.join(map(str, self.types))})" if self.types else ""
        origin = f", from {self.origin}" if self.origin else ""
        return f"{self.type}{types} {inputs} -> {outputs}{origin}"


def _related(role: str, given: Mapping[int, Iterable[int]]) -> Mapping[int, tuple[int, ...]]:
    try:
        pairs = [(operator.index(i), tuple(map(operator.index, axes))) for i, axes in given.items()]
    except (TypeError, AttributeError):
        raise NpuEmuError(
            f"a cut's {role} are axes by position, such as {{0: (1,)}}, not {given!r}"
        ) from None
    return MappingProxyType(dict(pairs))
