"""Everything that npu_emu needs of JAX and XLA beyond their stable interface.

When a release of JAX renames something, this is the package to change.
"""

from npu_emu._jax.jaxprs import (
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
)
from npu_emu._jax.jit import (
    CPU_OPTIONS,
    Options,
    config_value,
    eval_context,
    is_traced,
    outermost_jit,
    shard_map,
    tuned_jit,
)
from npu_emu._jax.primitives import LinearFunction, after, linear_cast, linear_map, materialised
from npu_emu._jax.serialising import (
    REDUCERS,
    compiler_identity,
    local_cache_folder,
    lower_for_storage,
)

__all__ = [
    "CPU_OPTIONS",
    "REDUCERS",
    "Equation",
    "LinearFunction",
    "Options",
    "after",
    "apply_control_flow",
    "apply_equation",
    "called_jaxpr",
    "compiler_identity",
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
    "local_cache_folder",
    "lower_for_storage",
    "materialised",
    "outermost_jit",
    "shard_map",
    "tuned_jit",
]
