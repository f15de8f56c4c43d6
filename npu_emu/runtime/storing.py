"""Chooses the results that are written to memory, so that XLA does not compute them again.

XLA fuses a shared tensor into each of its readers. Along a residual stream, every block would so
repeat the additions of all the blocks before it.
"""

from collections import Counter

from npu_emu.compiler.graph import Graph
from npu_emu.compiler.graph.analysis import UseIndex
from npu_emu.ops import Op

_MOST_REPEATED = 8


def stored_nodes(graph: Graph) -> set[str]:
    """The names of the nodes whose results have several readers, and stand for much fused work."""
    index = UseIndex(graph)
    fused: Counter[str] = Counter()  # By value, the operators that each of its readers repeats.
    stored = set()
    for node in graph.nodes:
        if not isinstance(node.op, Op):
            continue
        if node.op.unit == "vector":
            work = 1 + sum(fused[value.name] for value in node.reads)
        else:  # XLA stores a plain product, but fuses the taps or the moves of a grouped one.
            work = _MOST_REPEATED + 1 if getattr(node.op, "groups", 1) > 1 else 0
        if work > _MOST_REPEATED and any(len(index.users(value)) > 1 for value in node.results):
            stored.add(node.name)
        else:
            fused.update({value.name: work for value in node.results})
    return stored
