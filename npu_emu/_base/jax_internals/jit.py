"""XLA's options, the jit that passes them, and the state of tracing."""

import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jax.sharding import Mesh

Function = TypeVar("Function", bound=Callable[..., Any])
Options = Mapping[str, Any]

CPU_OPTIONS: Options = {
    # Eigen's convolutions take half the time of those in XLA's default library.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
}
TRACES_KEPT = 2048


def accepted_options(options: Options) -> dict[str, Any]:
    """Those of `options` that this XLA takes. It treats any other as an error."""
    return dict(_accepted(tuple(options.items())))


@functools.cache
def _accepted(options: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
    try:
        with eval_context():
            jax.jit(lambda x: x).lower(np.float32(0)).compile(dict(options))
    except (jax.errors.JaxRuntimeError, ValueError, TypeError):
        if len(options) <= 1:
            return ()
        return tuple(option for option in options if _accepted((option,)))
    return options


def outermost_jit(function: Callable[..., Any], static_argnums: tuple[int, ...] = ()) -> Any:
    """`jax.jit` with `CPU_OPTIONS`, which JAX allows only outside every transformation."""
    options = accepted_options(CPU_OPTIONS) if jax.default_backend() == "cpu" else None
    return jax.jit(function, static_argnums=static_argnums, compiler_options=options)


def tuned_jit(function: Function, static_argnums: tuple[int, ...] = ()) -> Function:
    """`outermost_jit` where that is allowed, and a plain `jax.jit` elsewhere.

    JAX keeps every trace of a function, and its code, for as long as the function lives. So it is
    given a stand-in, which is replaced after `TRACES_KEPT` traces.
    """
    traces = 0

    @functools.lru_cache(maxsize=1)
    def jits(generation: int) -> tuple[Any, Callable[[], Any]]:
        @functools.wraps(function)
        def stand_in(*arguments: Any) -> Any:
            nonlocal traces
            traces += 1
            return function(*arguments)

        outermost = functools.cache(lambda: outermost_jit(stand_in, static_argnums))
        return jax.jit(stand_in, static_argnums=static_argnums), outermost

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        plain, outermost = jits(traces // TRACES_KEPT)
        return (outermost() if _is_outermost() else plain)(*arguments)

    return cast(Function, call)


def eval_context() -> AbstractContextManager[Any]:
    """A scope in which operations on known arrays run at once, even inside a caller's jit."""
    return jax.core.eval_context()


def _is_outermost() -> bool:
    current = get_opaque_trace_state()
    with eval_context():
        return current == get_opaque_trace_state()


def is_traced(tree: Any) -> bool:
    """Whether any leaf of `tree` belongs to a transformation such as jit, grad or vmap."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def config_value(name: str) -> Any:
    return jax.config.values[name]


def shard_map(function: Function, mesh: Mesh, in_specs: Any, out_specs: Any) -> Function:
    """`jax.shard_map` without its replication check, which refuses branches by device."""
    return jax.shard_map(
        function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )
