"""The flags of `npu-emu tile` that say how to cut, and for which buffers."""

import re
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Parameter

from npu_emu.errors import require, require_known
from npu_emu.target.chips import Chip

if TYPE_CHECKING:
    from npu_emu.tiling import Budget

_NO_DEFAULT = Parameter(show_default=False)
_HARDWARE = ("ai_cores", "vector_cores", "ub", "l1", "l0a", "l0b", "l0c")


@Parameter(name="*", group=Group.create_ordered("How to cut (by default, the planner chooses)"))
@dataclass(frozen=True, kw_only=True)
class CutFlags:
    tiles: str | None = None
    "A count for each node, as in 3, or counts by axis, as in H=4,K=2."
    sizes: str | None = None
    "Elements in a tile, by axis, as in H=8,C=32."
    ranges: Annotated[list[str], _NO_DEFAULT] = field(default_factory=list)
    "Each tile's range on one axis, ends included, as in H=0..3,4..9. May be repeated."
    tile_length: int | None = None
    "The flat form of an elementwise operator: elements at a time. It needs --cores."
    level: Annotated[list[str], _NO_DEFAULT] = field(default_factory=list)
    """The sizes in one level (core, L1, L0 or UB), as in L1:M=128,N=256,K=256. May be repeated.
    Or Ascend C's names, as in baseM=128,baseN=256,baseK=64,stepKa=4,stepKb=4."""
    swizzle: str | None = None
    "The offset and direction of the order of the blocks, as in 3,0."
    split_k: int | None = None
    "How many cores share each sum."
    minimise: Literal["bytes", "time"] = "bytes"
    "What the planner chooses by."
    cores: int | None = None
    "How many cores share the tiles; by default, all that the chip has."
    devices: int | None = None
    "Shard over this many devices. The CPU stands in for them."
    mesh: str | None = None
    "Shard over a mesh of these sizes, as in data=2,model=4. It needs --shards."
    shards: Annotated[list[str], _NO_DEFAULT] = field(default_factory=list)
    """The axis to cut along a mesh axis, as in data=M,model=K; or that of one node, as in
    model=N@NODE. May be repeated."""
    node: Annotated[list[str], _NO_DEFAULT] = field(default_factory=list)
    "Cut only this node. May be repeated."
    chain: Annotated[list[tuple[str, str]], _NO_DEFAULT] = field(default_factory=list)
    "Two node names: tile the nodes from the first to the last depth first."

    @property
    def mesh_sizes(self) -> dict[str, int] | int | None:
        """What `make_plan` takes as `devices`."""
        require(self.mesh is None or self.devices is None, "give --devices or --mesh, not both")
        require(bool(self.mesh) == bool(self.shards), "--mesh and --shards go together")
        return _by_axis("--mesh", self.mesh) or self.devices

    def arguments(self) -> dict[str, Any]:
        """For `make_plan`."""
        from npu_emu.tiling import Flat

        flat = None
        if self.tile_length is not None:
            require(self.cores is not None, "--tile_length also needs --cores")
            flat = Flat(self.cores or 0, self.tile_length)
        by_axis = "=" in (self.tiles or "")
        tiles = _by_axis("--tiles", self.tiles) if by_axis else _number("--tiles", self.tiles)
        return {
            "tiles": tiles,
            "sizes": _by_axis("--sizes", self.sizes),
            "ranges": {a: list(map(_range, v)) for a, v in _lists("--ranges", self.ranges).items()}
            or None,
            "flat": flat,
            "levels": _levels(self.level) or None,
            "swizzle": self.swizzle and [_number("--swizzle", n) for n in self.swizzle.split(",")],
            "split_k": self.split_k,
            "minimise": self.minimise,
            "cores": None if flat else self.cores,
            "devices": self.mesh_sizes,
            "shards": _shards(self.shards) or None,
            "nodes": self.node or None,
            "chains": self.chain,
        }

    def sweep_arguments(self, entries: list[str]) -> dict[str, Any]:
        """For `tiling.sweep`, from entries such as "H=4,8" or "L1:M=64,128"."""
        others = replace(self, cores=None, node=self.node[1:], level=[], swizzle=None, split_k=None)
        require(
            others == CutFlags(),
            "--sweep goes with --cores, one --node, and the flags of levels, "
            "but no other way to cut",
        )
        swept = {
            name: [_number("--sweep", value) for value in values]
            for name, values in _lists("--sweep", entries).items()
        }
        own = {name: self.arguments()[name] for name in ("cores", "swizzle", "split_k")}
        own["node"] = self.node[0] if self.node else None
        if not (self.level or any(":" in name for name in swept)):
            return own | {"sizes": swept}
        levels = _levels(self.level)
        for name, sizes in swept.items():
            level, colon, axis = map(str.strip, name.partition(":"))
            require(colon, f"with levels, --sweep names one, as in L1:M=64,128, not {name!r}")
            levels.setdefault(level, {})[axis] = sizes
        return own | {"levels": levels}


@Parameter(name="*", group=Group.create_ordered("Buffers"))
@dataclass(frozen=True, kw_only=True)
class BufferFlags:
    single_buffer: Annotated[bool, _NO_DEFAULT] = False
    "Plan without double buffering."
    double_l0c: Annotated[bool, _NO_DEFAULT] = False
    "Give L0C a second slot too."
    scratch: int | None = None
    "A vector kernel's working memory in UB, in output tiles. By default, the operator's own."
    reserved: int = 0
    "Bytes of UB that are taken whatever the tile."
    hardware: str | None = None
    "Changes to the chip, as in ai_cores=4,ub=131072. Also vector_cores, l1, l0a, l0b and l0c."

    def budget(self, chip: Chip) -> "Budget | None":
        """Give None if no flag is set, so that the slices of a model need not fit."""
        from npu_emu.tiling import Budget

        if self == BufferFlags():
            return None
        changes: dict[str, Any] = _by_axis("--hardware", self.hardware) or {}
        require_known("part of a chip", changes, _HARDWARE)
        chip = replace(chip, name=f"{chip.name}, changed", **changes) if changes else chip
        return Budget(
            chip,
            double_buffer=not self.single_buffer,
            scratch=self.scratch,
            reserved=self.reserved,
            double_l0c=self.double_l0c,
        )


def _number(flag: str, text: str | None) -> Any:
    if text is None:
        return None
    require(re.fullmatch(r"\s*[0-9]{1,18}\s*", text), f"{flag} takes whole numbers, not {text!r}")
    return int(text)


def _lists(flag: str, entries: list[str]) -> dict[str, list[str]]:
    """Read entries such as "H=4,8"."""
    found: dict[str, list[str]] = {}
    for entry in entries:
        name, equals, values = map(str.strip, entry.partition("="))
        require(name and equals, f"{flag} takes a name, '=' and its value, not {entry!r}")
        require(name not in found, f"{flag} gives {name} twice")
        found[name] = values.split(",")
    return found


def _by_axis(flag: str, text: str | None) -> dict[str, int] | None:
    """Read text such as "H=4,K=2"."""
    if text is None:
        return None
    return {name: _number(flag, value) for name, [value] in _lists(flag, text.split(",")).items()}


def _levels(entries: list[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for entry in entries:
        level, colon, sizes = map(str.strip, entry.rpartition(":"))
        given: Any = _by_axis("--level", sizes)
        for name, value in ({level: given} if colon else given).items():
            require(name not in found, f"--level gives {name} twice")
            found[name] = value
    return found


def _shards(entries: list[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for entry in entries:
        pairs, at, node = entry.partition("@")
        for name, [axis] in _lists("--shards", pairs.split(",")).items():
            is_new = name not in found or (at and isinstance(found[name], dict))
            require(is_new, f"--shards gives {name} twice")
            found[name] = found.get(name, {}) | {node: axis} if at else axis
    return found


def _range(text: str) -> tuple[int, int]:
    first, dots, last = text.partition("..")
    require(dots, f"--ranges takes FIRST..LAST, with both ends included, not {text!r}")
    return _number("--ranges", first), _number("--ranges", last)
