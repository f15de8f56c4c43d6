"""Everything that npu_emu needs of JAX and XLA beyond their stable interface.

When a release of JAX renames something, this is the package to change.
"""

from npu_emu._base.jax_internals.jaxprs import (
    Equation,
    apply_control_flow,
    apply_equation,
    called_jaxpr,
    contains,
    equations,
    first_types,
    hides_arithmetic,
    inner_jaxpr,
    interpret,
    is_broadcast,
    is_control_flow,
    is_literal,
    scope_of,
)
from npu_emu._base.jax_internals.jit import (
    CPU_OPTIONS,
    Options,
    config_value,
    eval_context,
    is_traced,
    outermost_jit,
    shard_map,
    tuned_jit,
)
from npu_emu._base.jax_internals.primitives import (
    LinearFunction,
    after,
    linear_cast,
    linear_map,
    materialised,
    never_inlined,
)

__all__ = [
    "CPU_OPTIONS",
    "Equation",
    "LinearFunction",
    "Options",
    "after",
    "apply_control_flow",
    "apply_equation",
    "called_jaxpr",
    "config_value",
    "contains",
    "equations",
    "eval_context",
    "first_types",
    "hides_arithmetic",
    "inner_jaxpr",
    "interpret",
    "is_broadcast",
    "is_control_flow",
    "is_literal",
    "is_traced",
    "linear_cast",
    "linear_map",
    "materialised",
    "never_inlined",
    "outermost_jit",
    "scope_of",
    "shard_map",
    "tuned_jit",
]
