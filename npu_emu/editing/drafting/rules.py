"""The form of a rewrite, and the sweep that applies a list of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from npu_emu._base import limits
from npu_emu.editing.drafting.draft import Draft, Kind
from npu_emu.editing.drafting.site import Results, Site
from npu_emu.errors import NpuEmuError, require
from npu_emu.frontend.onnx_io.inference import infer, schema_of
from npu_emu.frontend.onnx_io.values import Unsettled, subgraphs

Rewrite = Callable[[Site], Results | None]
"""Builds what stands for the outputs of a node, or gives None to leave the node alone."""


@dataclass(frozen=True)
class Rule:
    """A rewrite that keeps the meaning of a node.

    Attributes:
        op_types: those that it takes, with spaces between; "*" is any standard one. A custom
            type is written with its domain, as in "com.microsoft::FastGelu".
        message: what it does, for the list of changes.
    """

    op_types: str
    kind: Kind
    message: str
    rewrite: Rewrite

    def takes(self, node: ir.Node) -> bool:
        if schema_of(node) is None:
            return f"{node.domain}::{node.op_type}" in self.op_types.split()
        return self.op_types == "*" or node.op_type in self.op_types.split()


def sweep(draft: Draft, rules: Sequence[Rule]) -> None:
    """Apply the first rule that fits each node. The nodes that it builds have their turn next."""
    visits = 0

    def visit(graph: ir.Graph) -> None:
        nonlocal visits
        for node in graph:
            visits += 1
            require(visits <= limits.NODES, f"the model grows past {limits.NODES:,} nodes")
            for inner in subgraphs(node):
                visit(inner)
            infer(node)
            any(_apply(rule, Site(draft, node)) for rule in rules if rule.takes(node))

    visit(draft.graph)


def _apply(rule: Rule, site: Site) -> bool:
    try:
        results = rule.rewrite(site)
    except Unsettled:
        results = None
    except (TypeError, ValueError, AttributeError, IndexError, KeyError, ArithmeticError) as error:
        subject = f"node {site.node.name!r} ({site.node.op_type})"
        raise NpuEmuError(f"{subject}: its attributes do not fit its inputs: {error}") from error
    if results is None:
        site.abandon()
        return False
    if site.draft.is_the_users(site.node):
        site.draft.note(rule.kind, site.node, rule.message)
    site.replace_with(results)
    return True
