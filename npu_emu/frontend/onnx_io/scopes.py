"""The parts of a proto that hold nodes."""

from collections.abc import Iterator

import onnx

Scope = onnx.GraphProto | onnx.FunctionProto


def scopes(proto: onnx.ModelProto) -> Iterator[Scope]:
    """The main graph, the functions, and every subgraph of theirs."""
    pending: list[Scope] = [proto.graph, *proto.functions]
    while pending:
        yield (scope := pending.pop())
        pending += (a.g for node in scope.node for a in node.attribute if a.HasField("g"))
