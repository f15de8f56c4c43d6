"""Whether a graph needs JAX's 64-bit mode."""

from typing import Any

from npu_emu.errors import require
from npu_emu.graph import Graph
from npu_emu.graph.analysis import all_values
from npu_emu.numerics.dtypes import FLOAT64, check_integers_fit, held_as, needs_x64


def uses_x64(graph: Graph) -> bool:
    return any(needs_x64(value.dtype) for value in all_values(graph))


def check_width(graph: Graph, arguments: Any) -> None:
    """Under a caller's transformation, x64 is the caller's to switch on."""
    if held_as(FLOAT64) == FLOAT64:
        return
    require(
        all(value.dtype != FLOAT64 for value in all_values(graph)),
        "the model computes in float64, which needs x64 under jax.jit, grad or vmap; "
        "make the call inside `with jax.enable_x64(True):`",
    )
    check_integers_fit((arguments, dict(graph.arrays)))
