"""Graphs of device operators: the IR, and the tools that passes are written with."""

from npu_emu.compiler.graph.ir import (
    Control,
    FusionNote,
    Graph,
    If,
    Node,
    OnnxOutput,
    Scan,
    Value,
    While,
)
from npu_emu.compiler.graph.names import Names
from npu_emu.compiler.graph.region import Region

__all__ = [
    "Control",
    "FusionNote",
    "Graph",
    "If",
    "Names",
    "Node",
    "OnnxOutput",
    "Region",
    "Scan",
    "Value",
    "While",
]
