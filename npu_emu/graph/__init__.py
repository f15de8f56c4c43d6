"""Graphs of device operators, as plain data."""

from npu_emu.graph.names import Names
from npu_emu.graph.structure import Control, Graph, If, Node, Scan, Value, While

__all__ = ["Control", "Graph", "If", "Names", "Node", "Scan", "Value", "While"]
