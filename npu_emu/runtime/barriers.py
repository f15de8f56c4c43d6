"""Places optimization barriers, so that XLA does not recompute long residual chains.

XLA fuses a shared tensor into each of its readers. Along a residual stream, every block would so
repeat the additions of all the blocks before it.
"""

from collections import Counter

from npu_emu.compiler.graph import Graph
from npu_emu.compiler.graph.analysis import UseIndex
from npu_emu.ops import Op

_MOST_REPEATS = 6


def barrier_nodes(graph: Graph) -> set[str]:
    """The names of the nodes whose results are to stand behind an optimization barrier."""
    index = UseIndex(graph)
    repeats: Counter[str] = Counter()
    stored = set()
    for node in graph.nodes:
        if isinstance(node.op, Op) and node.op.unit == "vector":
            inherited = max((repeats[value.name] for value in node.reads), default=0)
            counts = {v.name: inherited + int(len(index.users(v)) > 1) for v in node.results}
            if max(counts.values()) > _MOST_REPEATS:
                stored.add(node.name)
            else:
                repeats.update(counts)
    return stored
