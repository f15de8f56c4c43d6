"""The form of a limit, and the parts that conditions are made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from npu_emu.target.atc.node import NodeFacts
from npu_emu.target.atc.sources import MANUAL_5, MANUAL_8, SOURCE_9, USER_REPORT, Citation

Kind = Literal[
    "refused", "crash", "add_on", "dropped", "manual", "old_manual", "ai_cpu", "old_ai_cpu"
]

Condition = Callable[[NodeFacts], bool | None]
"""Whether a node breaks a limit. None says that the file does not settle it."""

_SOURCES: dict[Kind, Citation] = {
    "refused": SOURCE_9,
    "crash": USER_REPORT,
    "add_on": SOURCE_9,
    "dropped": SOURCE_9,
    "manual": MANUAL_8,
    "old_manual": MANUAL_5,
    "ai_cpu": MANUAL_8,
    "old_ai_cpu": MANUAL_5,
}


@dataclass(frozen=True)
class Limit:
    """One limit.

    Attributes:
        op_types: the ONNX types that have it, with spaces between.
        rule: what ATC demands or does.
        cure: the edit after which a node no longer breaks it.
        shown: the attributes to quote in a message, with spaces between.
    """

    op_types: str
    kind: Kind
    rule: str
    is_broken: Condition
    cure: str
    shown: str = ""

    @property
    def source(self) -> Citation:
        return _SOURCES[self.kind]

    @property
    def binds_the_parser(self) -> bool:
        """If so, it holds even for a node that constant folding removes."""
        return self.kind in ("refused", "crash", "add_on", "dropped")


@dataclass(frozen=True)
class LeftOut:
    """A limit that the sources state, and that is not checked, for this `reason`."""

    op_types: str
    kind: Kind
    rule: str
    reason: str


def any_of(*answers: bool | None) -> bool | None:
    """True if one is true, and otherwise unknown if one is unknown."""
    if any(answers):
        return True
    return None if None in answers else False


def outside(number: int | None, least: int, most: int) -> bool | None:
    return None if number is None else not least <= number <= most


def needs(op_types: str, name: str, kind: int, cure: str = "", below_opset: int = 0) -> Limit:
    """The parser refuses a node that lacks this attribute, whose AttributeProto type is `kind`."""

    def is_missing(node: NodeFacts) -> bool:
        return not node.has(name, kind) and (not below_opset or node.opset < below_opset)

    rule = f"the parser needs the attribute {name}"
    return Limit(op_types, "refused", rule, is_missing, cure or f"set {name}")
