"""Axis types, and cuts: the axes of an operator's tensors that move together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from types import MappingProxyType

from npu_emu.errors import unknown

Range = tuple[int, int]
"""(first, last), with both ends included."""


class AxisType(Enum):
    """How an operator treats an axis. The values are the graph engine's."""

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


def as_axis_type(type: AxisType | str) -> AxisType:
    if isinstance(type, AxisType):
        return type
    try:
        return AxisType[str(type).upper()]
    except KeyError:
        raise unknown("axis type", type, AxisType.__members__) from None


@dataclass(frozen=True, init=False)
class Cut:
    """One way to cut an operator: for each related input and output, by position, its axes.

    An output with no axis, as in `outputs={0: ()}`, combines the results of all tiles.
    """

    type: AxisType
    inputs: Mapping[int, tuple[int, ...]]
    outputs: Mapping[int, tuple[int, ...]]
    types: tuple[AxisType, ...]

    def __init__(
        self,
        type: AxisType | str,
        inputs: Mapping[int, Iterable[int]],
        outputs: Mapping[int, Iterable[int]],
        types: Iterable[AxisType | str] = (),
    ) -> None:
        vars(self).update(
            type=as_axis_type(type),
            inputs=MappingProxyType({index: tuple(axes) for index, axes in inputs.items()}),
            outputs=MappingProxyType({index: tuple(axes) for index, axes in outputs.items()}),
            types=tuple(map(as_axis_type, types)),
        )

    def __hash__(self) -> int:
        related = frozenset(self.inputs.items()), frozenset(self.outputs.items())
        return hash((self.type, related, self.types))
