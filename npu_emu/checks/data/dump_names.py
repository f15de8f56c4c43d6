"""The ONNX nodes behind the names that a device gives its operators."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

_EXPANDED = "PartitionedCall_"
_EXPANSION = re.compile(r"(_[A-Za-z][A-Za-z0-9]*)?_(?=\d)")
_PARSER_SUFFIXES = """
    ArgMaxV2 AvgPoolV2 ClipByValue Conv2D Conv2DTranspose Conv3D LayerNorm MatMulV2 MaxPoolV3 Resize
    ResizeNearestNeighborV2 Transpose add gatherv2 roialign
"""
_FUSION_SUFFIXES = "Gelu LayerNorm Muls Square"
_SUFFIXES = (
    "",
    *(f"_{op}" for op in _PARSER_SUFFIXES.split()),
    # A file's name has an underscore for the slash.
    *(f"{separator}{op}" for op in _FUSION_SUFFIXES.split() for separator in "/_"),
)
_CONVERSION = re.compile(r"trans_[A-Za-z][A-Za-z0-9]*_(?=\d)")
_SHORTENED = "_ub_fusion"
# A pass names the tanh form of Gelu after its Pow, which is not the last of its nodes.
_TANH_GELU = re.compile(r"pow[^/]*[/_]Gelu$", re.IGNORECASE)
_GEAR = re.compile(r"_ascend_mbatch_batch_\d+")
_LONGEST_NAME = 2048


@dataclass(frozen=True)
class Members:
    """The nodes that a device op does work of, in order.

    `gives_last` is false where the name does not tell whose output the op gives.
    `is_expanded` says that the op may be one of several that a node became.
    """

    nodes: tuple[str, ...] = ()
    gives_last: bool = False
    is_expanded: bool = False


def dump_name(node: str) -> str:
    """A node's name as it stands in the name of a file."""
    return re.sub(r"[ ./\\]", "_", node)


class NodeNames:
    """Finds the names of a model's `nodes` inside those of device ops."""

    def __init__(self, nodes: Collection[str]) -> None:
        spellings = Counter(map(dump_name, set(nodes)))
        self._nodes = {dump_name(name): name for name in nodes if spellings[dump_name(name)] == 1}
        self._nodes |= {name: name for name in nodes}
        self._lengths = sorted({len(name) for name in nodes if name}, reverse=True)

    def node(self, name: str) -> str | None:
        """The node of just this name, in either spelling and in any gear."""
        return self._nodes.get(name) or self._nodes.get(_without_gear(name))

    def members(self, name: str) -> Members:
        """A fused op joins the names of its members, each of which may be decorated."""
        if node := self.node(name):
            return Members((node,), gives_last=True)
        if len(name) > _LONGEST_NAME:
            return Members()
        name = _without_gear(name)
        joined = name.removesuffix(_SHORTENED)
        readings = self._readings(joined)
        parts = readings.get(0) or self._across_a_gap(joined, readings)
        nodes = tuple(filter(None, parts))
        gives_last = bool(nodes) and joined == name and not _TANH_GELU.search(name)
        return Members(nodes, gives_last, _EXPANDED in name)

    def _readings(self, name: str) -> dict[int, tuple[str | None, ...]]:
        """For each position from which the rest is all members, the fewest that spell it."""
        readings: dict[int, tuple[str | None, ...]] = {len(name): ()}
        for start in reversed(range(len(name))):
            found = [
                (node, *readings[end]) for node, end in self._at(name, start) if end in readings
            ]
            if found:
                readings[start] = min(found, key=len)
        return readings

    def _across_a_gap(
        self, name: str, readings: dict[int, tuple[str | None, ...]]
    ) -> tuple[str | None, ...]:
        """The first node and the last ones, where members of unknown names lie between them."""
        # A digit there is more likely the end of an unknown name than the start of a node's.
        starts = [at for at, parts in readings.items() if any(parts) and not name[at].isdigit()]
        for first, end in self._at(name, 0):
            tails = [start for start in starts if start > end]
            if first and tails:
                return first, *readings[min(tails)]
        return ()

    def _at(self, name: str, start: int) -> Iterator[tuple[str | None, int]]:
        """Each member that can start there, with its end. An inserted conversion is None."""
        for node, end in self._nodes_at(name, start):
            yield from ((node, end + len(s)) for s in _SUFFIXES if name.startswith(s, end))
        if name.startswith(_EXPANDED, start):
            for node, end in self._nodes_at(name, start + len(_EXPANDED)):
                if expansion := _EXPANSION.match(name, end):
                    yield from ((node, at) for at in _number_ends(name, expansion.end()))
        if conversion := _CONVERSION.match(name, start):
            yield from ((None, at) for at in _number_ends(name, conversion.end()))

    def _nodes_at(self, name: str, start: int) -> Iterator[tuple[str, int]]:
        for end in (start + length for length in self._lengths):
            if end <= len(name) and name[start:end] in self._nodes:
                yield self._nodes[name[start:end]], end


def _without_gear(name: str) -> str:
    """Each member has the same gear, whose number the next member's name may seem to go on."""
    return name.replace(min(_GEAR.findall(name), key=len, default=""), "")


def _number_ends(name: str, start: int) -> range:
    """The next member's name may start with a digit, so a number may end after any of its own."""
    return range(len(name) - len(name[start:].lstrip("0123456789")), start, -1)
