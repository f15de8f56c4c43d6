"""If."""

from typing import Any

from npu_emu.compiler.graph import If, Value
from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.registry import parser
from npu_emu.frontend.source import OnnxGraph


@parser("If")
def branch(
    node: Emitter, condition: Value, *, then_branch: OnnxGraph, else_branch: OnnxGraph
) -> tuple[Any, ...]:
    """Only the branch that is taken is parsed, unless the condition is traced."""
    require(condition.desc.size == 1, f"its condition has shape {condition.shape}, not one value")
    if (taken := node.context.peek(condition)) is not None:
        return tuple(node.context.inline(then_branch if taken.item() else else_branch, []))

    builder = node.context.builder
    start = len(builder.nodes)
    results = [node.context.inline(graph, []) for graph in (then_branch, else_branch)]
    first, second = ([x.desc if isinstance(x, Value) else None for x in xs] for xs in results)
    require(
        first == second and all(first),
        "its branches differ in shape, and its condition is not known under jax.jit or vmap, or "
        "from shapes alone; call the model on arrays",
    )
    graphs, captured = builder.bodies(start, [], *results)
    descs = [x.desc for x in results[0]]
    return tuple(node.context.record(If(*graphs), [condition, *captured], descs))
