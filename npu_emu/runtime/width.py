"""Whether a graph needs JAX's 64-bit mode."""

from collections.abc import Mapping
from typing import Any

from npu_emu.compiler.graph import Graph
from npu_emu.compiler.graph.analysis import all_values
from npu_emu.errors import require
from npu_emu.target.numerics.dtypes import FLOAT64, held_as, needs_x64


def uses_x64(graph: Graph) -> bool:
    return any(needs_x64(value.dtype) for value in all_values(graph))


def at_full_width(graph: Graph, env: Mapping[str, Any]) -> dict[str, Any]:
    """The graph's inputs. A caller's transformation without x64 hands over int32 for int64."""
    pairs = ((value, env[value.name]) for value in graph.inputs)
    return {v.name: x if x.dtype == v.dtype else x.astype(v.dtype) for v, x in pairs}


def require_no_float64(graph: Graph) -> None:
    """JAX differentiates after our x64 scope has closed. Integers survive that, and floats not."""
    require(
        held_as(FLOAT64) == FLOAT64 or all(value.dtype != FLOAT64 for value in all_values(graph)),
        "the model computes in float64, which needs x64 under jax.jit, grad or vmap; "
        "make the call inside `with jax.enable_x64(True):`",
    )
