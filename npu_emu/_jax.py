"""Everything that npu_emu needs of JAX and XLA beyond their stable interface.

When a release of JAX renames something, this is the file to change.
"""

import functools
import math
import os
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jax import Array
from jax._src.config import persistent_cache_min_compile_time_secs
from jax.experimental import serialize_executable
from jax.extend.core import (
    JaxprEqn,
    Literal,
    Primitive,
    Var,
    get_opaque_trace_state,
    jaxprs_in_params,
    new_jaxpr_eqn,
    no_effects,
)
from jax.interpreters import ad, batching, mlir
from jax.sharding import Mesh
from jaxlib import xla_client

Function = TypeVar("Function", bound=Callable[..., Any])
Options = Mapping[str, Any]
T = TypeVar("T")

CPU_OPTIONS: Options = {
    # Eigen's convolutions take half the time of those in XLA's default library.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
    # jax 0.10 would remove optimization barriers before it fuses.
    "xla_disable_hlo_passes": "cse_barrier_expander",
}

# The primitives that only call another jaxpr, each with the parameter that holds it.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def accepted_options(options: Options) -> Options:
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
    options = dict(accepted_options(CPU_OPTIONS)) if jax.default_backend() == "cpu" else None
    return jax.jit(function, static_argnums=static_argnums, compiler_options=options)


def tuned_jit(function: Function, static_argnums: tuple[int, ...] = ()) -> Function:
    """`outermost_jit` where that is allowed, and a plain `jax.jit` elsewhere."""
    plain = jax.jit(function, static_argnums=static_argnums)
    outermost = functools.cache(lambda: outermost_jit(function, static_argnums))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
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


def equations(program: Any, repeats: int = 1) -> Iterator[tuple[JaxprEqn, int]]:
    """Each equation of a jaxpr and of those inside it, with how often scans repeat it."""
    for equation in program.eqns:
        yield equation, repeats
        times = repeats * (equation.params["length"] if equation.primitive.name == "scan" else 1)
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from equations(inner, times)


def config_value(name: str) -> Any:
    return jax.config.values[name]


def shard_map(function: Function, mesh: Mesh, in_specs: Any, out_specs: Any) -> Function:
    """`jax.shard_map` without its replication check, which refuses branches by device."""
    return jax.shard_map(
        function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )


# Primitives with transposes of their own.


def linear_cast(
    name: str, forward: Callable[..., Any], transpose: Callable[..., Any]
) -> Callable[..., Any]:
    """A cast of tangents that JAX takes to be linear, and that has a transpose of its own.

    The result, `forward` and `transpose` are all called as `f(x, source=dtype, target=dtype)`.
    A `custom_vjp` could state the transpose too, but would rule out `jax.jvp`.
    """
    primitive = Primitive(name)
    primitive.def_impl(forward)
    primitive.def_abstract_eval(lambda x, source, target: x.update(dtype=target, weak_type=False))
    mlir.register_lowering(primitive, mlir.lower_fun(forward, multiple_results=False))
    batching.defvectorized(primitive)
    ad.deflinear2(primitive, lambda cotangent, _, **dtypes: [transpose(cotangent, **dtypes)])
    return primitive.bind


def after(x: Array, anchor: Array) -> Array:
    """`x`, but what is computed from it is scheduled only once the float array `anchor` exists.

    An optimization barrier would do, but jax 0.10 drops those unless it is given `CPU_OPTIONS`.
    """
    return _AFTER.bind(x, anchor[(0,) * anchor.ndim])


def _after_impl(x: Array, anchor: Array) -> Array:
    return jnp.where(anchor > np.inf, jnp.zeros_like(x), x)


def _after_batch(operands: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int | None]:
    """A batch of anchors does not make a batch of `x`."""
    x, anchor = operands
    return (after(x, anchor) if anchor.size else x), axes[0]


def _after_jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Any]:
    return _AFTER.bind(*primals), tangents[0]


_AFTER = Primitive("after")
_AFTER.def_impl(lambda x, anchor: x)
_AFTER.def_abstract_eval(lambda x, anchor: x)
mlir.register_lowering(_AFTER, mlir.lower_fun(_after_impl, multiple_results=False))
ad.primitive_jvps[_AFTER] = _after_jvp
batching.primitive_batchers[_AFTER] = _after_batch


def materialised(x: Array) -> Array:
    """`x`, written to memory. XLA would compute a small array again for each element that reads it.

    Its tangent is not held back.
    """
    return _MATERIALISED.bind(x)


def _by_gather(x: Array) -> Array:
    """XLA holds a gather to be costly, and so never repeats one."""
    places = jnp.arange(x.size, dtype=jnp.int32)
    found = x.reshape(-1).at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return found.reshape(x.shape)


_MATERIALISED = Primitive("materialised")
_MATERIALISED.def_impl(lambda x: x)
_MATERIALISED.def_abstract_eval(lambda x: x)
mlir.register_lowering(_MATERIALISED, mlir.lower_fun(_by_gather, multiple_results=False))
ad.defjvp(_MATERIALISED, lambda tangent, x: tangent)
batching.defvectorized(_MATERIALISED)


class LinearFunction(NamedTuple):
    """`apply(x, *parameters)` is linear in x, and gives an array of `shape` in x's dtype."""

    apply: Callable[..., Array]
    shape: tuple[int, ...]


def linear_map(
    forward: LinearFunction, transpose: LinearFunction, x: Array, parameters: Any
) -> Array:
    """`forward.apply(x, parameters)`, whose cotangent is `transpose.apply(dy, parameters)`.

    `parameters` is a pytree of arrays, which get no gradient. JAX cannot itself transpose a loop
    whose length depends on data, and its `linear_call` has no rule for `jax.vmap`.
    """
    leaves, tree = jax.tree.flatten(parameters)

    def on_leaves(function: LinearFunction) -> LinearFunction:
        return function._replace(
            apply=lambda x, *leaves: function.apply(x, jax.tree.unflatten(tree, leaves))
        )

    return _LINEAR_MAP.bind(x, *leaves, pair=(on_leaves(forward), on_leaves(transpose)))


_Pair = tuple[LinearFunction, ...]


def _linear_map_impl(*operands: Array, pair: _Pair) -> Array:
    return pair[0].apply(*operands)


def _linear_map_aval(x: Any, *_: Any, pair: _Pair) -> Any:
    return jax.core.ShapedArray(pair[0].shape, x.dtype)


def _linear_map_jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, pair: _Pair
) -> tuple[Array, Array]:
    tangent = _LINEAR_MAP.bind(ad.instantiate_zeros(tangents[0]), *primals[1:], pair=pair)
    return _LINEAR_MAP.bind(*primals, pair=pair), tangent


def _linear_map_transpose(
    cotangent: Any, _: Any, *leaves: Array, pair: _Pair
) -> list[Array | None]:
    dx = _LINEAR_MAP.bind(ad.instantiate_zeros(cotangent), *leaves, pair=pair[::-1])
    return [dx, *(None for _ in leaves)]


def _linear_map_batch(
    operands: Sequence[Array], axes: Sequence[int | None], *, pair: _Pair
) -> tuple[Array, int]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes) if axis is not None)
    x, axis = operands[0], axes[0]
    x = jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
    batched = tuple(
        LinearFunction(jax.vmap(function.apply, (0, *axes[1:])), (size, *function.shape))
        for function in pair
    )
    return _LINEAR_MAP.bind(x, *operands[1:], pair=batched), 0


_LINEAR_MAP = Primitive("linear_map")
_LINEAR_MAP.def_impl(_linear_map_impl)
_LINEAR_MAP.def_abstract_eval(_linear_map_aval)
mlir.register_lowering(_LINEAR_MAP, mlir.lower_fun(_linear_map_impl, multiple_results=False))
ad.primitive_jvps[_LINEAR_MAP] = _linear_map_jvp
ad.primitive_transposes[_LINEAR_MAP] = _linear_map_transpose
batching.primitive_batchers[_LINEAR_MAP] = _linear_map_batch


# Jaxprs, for the partial evaluation that prepares weights.

Equation = JaxprEqn


def is_literal(atom: Any) -> bool:
    return isinstance(atom, Literal)


def called_jaxpr(equation: Equation) -> Any | None:
    """The closed jaxpr that `equation` calls, if calling it is all that the equation does."""
    parameter = _CALLS.get(equation.primitive.name)
    return equation.params[parameter] if parameter else None


def is_broadcast(equation: Equation) -> bool:
    return equation.primitive is jax.lax.broadcast_in_dim_p


def apply_equation(equation: Equation, operands: Sequence[Any]) -> Sequence[Any]:
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


# Compiled code and equations, for the cache that outlives a process.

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


# Jaxprs, for the checks that run a formula with other roundings.

Body = Callable[[Any, Sequence[Array], Sequence[int | None]], list[Array]]
"""Runs a jaxpr on arrays. Each is, or is a slice of, the operand at its position in the last
argument, which has None for what a loop carries."""


def interpret(
    jaxpr: Any,
    operands: Sequence[T],
    constant: Callable[[Any], T],
    apply: Callable[[Equation, Sequence[T]], Sequence[T]],
) -> list[T]:
    """Evaluate an open or closed jaxpr over values of the caller's kind."""
    consts, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
    env = dict(zip(jaxpr.constvars, map(constant, consts))) | dict(zip(jaxpr.invars, operands))

    def read(atom: Any) -> T:
        return constant(np.asarray(atom.val, atom.aval.dtype)) if is_literal(atom) else env[atom]

    for equation in jaxpr.eqns:
        env.update(zip(equation.outvars, apply(equation, list(map(read, equation.invars)))))
    return list(map(read, jaxpr.outvars))


def inner_jaxpr(equation: Equation) -> Any | None:
    """`called_jaxpr`, and also that of a checkpoint or of a call that a derivative left."""
    name, params = equation.primitive.name, equation.params
    if name in ("remat2", "checkpoint", "closed_call"):
        return params.get("jaxpr", params.get("call_jaxpr"))
    return called_jaxpr(equation)


def first_types(equation: Equation) -> tuple[Any, Any]:
    """The abstract arrays of its first operand and its first result."""
    return equation.invars[0].aval, equation.outvars[0].aval


def is_control_flow(equation: Equation) -> bool:
    return equation.primitive.name in ("cond", "scan", "while")


def hides_arithmetic(equation: Equation) -> bool:
    """Whether it computes by code that the jaxpr does not show."""
    name = equation.primitive.name
    if equation.primitive is _LINEAR_MAP:
        return len(equation.invars) > 1
    return name.endswith(("callback", "_call", "linear_solve")) or name == "shard_map"


def contains(equation: Equation, names: Collection[str]) -> bool:
    """Whether it, or an equation at any depth in it, has a primitive of these names."""
    inner = (each for jaxpr in jaxprs_in_params(equation.params) for each in jaxpr.eqns)
    return equation.primitive.name in names or any(contains(each, names) for each in inner)


def apply_control_flow(equation: Equation, operands: Sequence[Array], body: Body) -> list[Array]:
    """A cond, a scan or a while loop, with `body` running the jaxprs in it."""
    params, places = equation.params, list(range(len(operands)))

    def run(jaxpr: Any, fixed: slice, carry: Sequence[Array] = (), xs: Any = ()) -> list[Array]:
        origins = [*places[fixed], *[None] * len(carry), *places[len(places) - len(xs) :]]
        return body(jaxpr, [*operands[fixed], *carry, *xs], origins)

    if equation.primitive.name == "cond":
        branches = [functools.partial(run, jaxpr, slice(1, None)) for jaxpr in params["branches"]]
        return jax.lax.switch(operands[0], branches)
    if equation.primitive.name == "while":
        tests, consts = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        return jax.lax.while_loop(
            lambda carry: run(params["cond_jaxpr"], slice(tests), carry)[0],
            lambda carry: run(params["body_jaxpr"], slice(tests, consts), carry),
            list(operands[consts:]),
        )
    if "ft_in" in params:  # As in jax 0.12.
        consts, carried, _ = (len(list(part)) for part in params["ft_in"].update(places).unpack())
    else:
        consts, carried = params["num_consts"], params["num_carry"]

    def step(carry: list[Array], xs: list[Array]) -> tuple[list[Array], list[Array]]:
        results = run(params["jaxpr"], slice(consts), carry, xs)
        return results[:carried], results[carried:]

    start, xs = list(operands[consts : consts + carried]), list(operands[consts + carried :])
    carry, ys = jax.lax.scan(step, start, xs, params["length"], params["reverse"])
    return [*carry, *ys]
