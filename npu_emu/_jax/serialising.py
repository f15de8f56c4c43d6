"""Pickles compiled code and equations, for the cache that outlives a process."""

import functools
import math
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax._src.config import persistent_cache_min_compile_time_secs
from jax.experimental import serialize_executable
from jax.extend.core import JaxprEqn, Var, new_jaxpr_eqn, no_effects
from jaxlib import xla_client

from npu_emu._jax.jaxprs import Equation
from npu_emu._jax.jit import outermost_jit

# With any of these set, a call does more than run the code for the default device.
_UNUSUAL_MODES = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs", "jax_default_device")


def local_cache_folder() -> Path | None:
    """That of JAX's persistent cache, if it is on, is on this machine, and may stand in for jit."""
    settings = jax.config.values
    folder = settings["jax_compilation_cache_dir"]
    if not folder or "://" in str(folder) or not settings["jax_enable_compilation_cache"]:
        return None
    is_usual = jax.process_count() == 1 and not any(map(settings.get, _UNUSUAL_MODES))
    return Path(folder) if is_usual else None


def compiler_identity() -> tuple[Any, ...]:
    """What, beside a function and its arguments, decides the code that jit makes of it."""
    device = jax.devices()[0]
    # For a CPU, this covers the instruction set.
    machine = xla_client.get_topology_for_devices([device]).fingerprint()
    versions = jax.__version__, jaxlib.__version__, device.client.platform_version
    return versions, machine, os.environ.get("XLA_FLAGS"), sorted(jax.config.values.items())


def lower_for_storage(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any] | None:
    """Lower `function`, and give the call that compiles it, past JAX's persistent cache.

    Code that came from that cache serialises without its kernels, and fails only when it runs. No
    entry there has the new name that the function gets here. It gives None for a function with a
    custom call, which crashes unless lowering has loaded its library, such as LAPACK.
    """
    renamed: Any = functools.partial(function)
    renamed.__name__ = f"segment_{uuid.uuid4().hex}"
    lowered = outermost_jit(renamed).lower(*arguments)

    def compile_lowered() -> jax.stages.Compiled:
        with persistent_cache_min_compile_time_secs(math.inf):
            return lowered.compile()

    return None if "custom_call" in lowered.as_text() else compile_lowered


def _reduce_compiled(compiled: jax.stages.Compiled) -> tuple[Any, ...]:
    return _load_compiled, serialize_executable.serialize(compiled)


def _load_compiled(code: bytes, arguments: Any, results: Any) -> jax.stages.Compiled:
    load = serialize_executable.deserialize_and_load
    return load(code, arguments, results, execution_devices=jax.devices()[:1])


def _reduce_equation(equation: Any) -> tuple[Any, ...]:
    """Keep its primitive, parameters and types. Which variables it links is left to the caller."""
    name = f"{equation.primitive.name.replace('-', '_')}_p"
    if getattr(jax.lax, name, None) is not equation.primitive or equation.effects:
        raise TypeError(f"{equation.primitive} cannot be found again by its name")
    operands, results = (
        [(x.aval.shape, x.aval.dtype) for x in atoms]
        for atoms in (equation.invars, equation.outvars)
    )
    return _load_equation, (name, dict(equation.params), operands, results)


def _load_equation(name: str, params: Any, operands: Any, results: Any) -> Equation:
    reads, writes = ([_variable(*each) for each in types] for types in (operands, results))
    return new_jaxpr_eqn(reads, writes, getattr(jax.lax, name), params, no_effects)


def _variable(shape: tuple[int, ...], dtype: np.dtype) -> Any:
    return Var(jax.core.ShapedArray(shape, dtype))


REDUCERS: dict[type, Any] = {jax.stages.Compiled: _reduce_compiled, JaxprEqn: _reduce_equation}
"""A pickler's `dispatch_table`."""
