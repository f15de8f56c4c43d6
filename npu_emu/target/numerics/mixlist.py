"""The lists that decide which operators the mixed precision modes narrow."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from npu_emu.errors import require, unknown
from npu_emu.target.chips import Chip
from npu_emu.target.kernels import Colour

_SECTIONS = ("black-list", "white-list", "gray-list")
_ACTIONS = ("to-add", "to-remove")


@dataclass(frozen=True)
class MixList:
    """A user's changes to the built-in lists, as (section, action, op type) triples."""

    changes: frozenset[tuple[str, str, str]] = frozenset()

    @classmethod
    def from_mapping(cls, content: Any) -> Self:
        """Read the content of a --modify_mixlist file: {"black-list": {"to-add": ["Exp"]}}."""
        shape = 'a mix list looks like {"black-list": {"to-add": ["Exp"]}}'
        require(isinstance(content, Mapping), shape)
        changes = set()
        for section, actions in content.items():
            if section not in _SECTIONS:
                raise unknown("mix list section", section, _SECTIONS)
            require(isinstance(actions, Mapping), shape)
            for action, op_types in actions.items():
                if action not in _ACTIONS:
                    raise unknown("mix list action", action, _ACTIONS)
                require(isinstance(op_types, list | tuple), shape)
                require(all(isinstance(op_type, str) for op_type in op_types), shape)
                changes |= {(section, action, op_type.strip()) for op_type in op_types}
        for op_type in sorted({op_type for _, _, op_type in changes}):
            _check_edits(op_type, changes)
        return cls(frozenset(changes))

    def to_mapping(self) -> dict[str, dict[str, list[str]]]:
        content: dict[str, dict[str, list[str]]] = {}
        for section, action, op_type in sorted(self.changes):
            content.setdefault(section, {}).setdefault(action, []).append(op_type)
        return content

    @property
    def op_types(self) -> set[str]:
        return {op_type for _, _, op_type in self.changes}

    def colour(self, op_types: tuple[str, ...], cube: bool, chip: Chip) -> Colour:
        """The list of an operator that goes by `op_types`: its device name and its ONNX name."""
        edits = {(section, action) for section, action, name in self.changes if name in op_types}
        if ("black-list", "to-add") in edits:
            return "black"
        if ("white-list", "to-add") in edits:
            return "white"
        if ("gray-list", "to-add") in edits:
            return "gray"
        listed = chip.kernels(op_types[0]).colour or ("white" if cube else "gray")
        return "gray" if (f"{listed}-list", "to-remove") in edits else listed


def _check_edits(op_type: str, changes: set[tuple[str, str, str]]) -> None:
    added, removed = (
        [section for section in _SECTIONS if (section, action, op_type) in changes]
        for action in _ACTIONS
    )
    require(len(added) < 2, f"the mix list adds {op_type} to both the {' and the '.join(added)}")
    require(
        len(removed) < 2 and removed != (added or ["gray-list"]),
        f"the mix list removes {op_type} from the {' and the '.join(removed)}, but a type may "
        "leave only the black or the white list, or one list for another",
    )
