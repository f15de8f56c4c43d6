"""A graph as a table: each tensor's layouts, and the memory that padding costs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from npu_emu._base.reporting.reports import Block, Report, Table, byte_size
from npu_emu.compiler.graph.ir import Graph
from npu_emu.layout import TensorDesc

_COLUMNS = (
    "node",
    "op",
    "tensor",
    "origin shape",
    "device shape",
    "format",
    "dtype",
    "bytes",
    "padding",
)


class LoweredGraph(Graph, Report):
    """A graph that prints as a table, and saves as JSON."""

    _kind = "graph"

    @classmethod
    def of(cls, graph: Graph) -> "LoweredGraph":
        return cls(*(getattr(graph, field.name) for field in fields(graph)))

    def _blocks(self) -> Iterator[Block]:
        return _blocks(self)

    def _content(self) -> Mapping[str, Any]:
        fusions = [note._asdict() for note in self.fusions]
        return {"tensors": list(_records(self)), "fusions": fusions}


def _records(graph: Graph) -> Iterator[dict[str, Any]]:
    """The inputs, and for each node its weights and outputs; subgraphs follow their node."""
    for value in graph.inputs:
        yield _record(value.name, "", "input", value.desc)
    yield from _node_records(graph)


def _node_records(graph: Graph) -> Iterator[dict[str, Any]]:
    for node in graph.nodes:
        for index, value in enumerate(node.sources):
            if value and value.is_weight:
                yield _record(node.name, node.op_type, f"weight {index}", value.desc)
        for index, desc in enumerate(node.outputs):
            yield _record(node.name, node.op_type, f"output {index}", desc)
        for inner in node.subgraphs:
            yield from _node_records(inner)


def _record(node: str, op_type: str, role: str, desc: TensorDesc) -> dict[str, Any]:
    return {
        "node": node,
        "op_type": op_type,
        "tensor": role,
        "origin_shape": list(desc.origin_shape),
        "shape": list(desc.shape),
        "format": desc.format.name,
        "dtype": str(desc.dtype),
        "bytes": desc.nbytes,
        "padding_bytes": desc.nbytes - desc.plain().nbytes,
    }


def _blocks(graph: Graph) -> Iterator[Block]:
    rows = list(_records(graph))
    yield Table("", _COLUMNS, [[*list(row.values())[:-1], _share([row])] for row in rows])
    kinds = [node.op_type for node in graph.nodes]
    yield (
        f"{len(kinds):,} nodes, with {kinds.count('TransData')} TransData "
        f"and {kinds.count('Cast')} Cast."
    )
    for title, is_weight in (("Activations", False), ("Weights", True)):
        own = [row for row in rows if row["tensor"].startswith("weight") == is_weight]
        total, padding = (sum(row[key] for row in own) for key in ("bytes", "padding_bytes"))
        wasted = f"{byte_size(padding)} ({_share(own) or '0%'})"
        yield f"{title} take {byte_size(total)} in all; padding is {wasted}."
    if made := Counter(note.name for note in graph.fusions if not note.obstacle):
        yield Table("Fusions", ("pass", "times"), made.most_common())
    if missed := [(n.name, ", ".join(n.nodes), n.obstacle) for n in graph.fusions if n.obstacle]:
        yield Table("Fusions that just fail to match", ("pass", "nodes", "why"), missed)


def _share(rows: Sequence[dict[str, Any]]) -> str:
    total, padding = (sum(row[key] for row in rows) for key in ("bytes", "padding_bytes"))
    return f"{padding / total:.1%}" if padding else ""
