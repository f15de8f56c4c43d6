"""Reads and evaluates jaxprs, to prepare weights and to run a formula with other roundings."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn, Literal, jaxprs_in_params

from npu_emu._base.jax_internals.primitives import LINEAR_MAP

T = TypeVar("T")

Equation = JaxprEqn

# The primitives that only call another jaxpr, each with the parameter that holds it.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def equations(program: Any, repeats: int = 1) -> Iterator[tuple[Equation, int]]:
    """Each equation of a jaxpr and of those inside it, with how often scans repeat it."""
    for equation in program.eqns:
        yield equation, repeats
        times = repeats * (equation.params["length"] if equation.primitive.name == "scan" else 1)
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from equations(inner, times)


def is_literal(atom: Any) -> bool:
    return isinstance(atom, Literal)


def called_jaxpr(equation: Equation) -> Any | None:
    """The closed jaxpr that `equation` calls, if calling it is all that the equation does."""
    parameter = _CALLS.get(equation.primitive.name)
    return equation.params[parameter] if parameter else None


def is_broadcast(equation: Equation) -> bool:
    return equation.primitive is jax.lax.broadcast_in_dim_p


def scope_of(equation: Equation) -> str:
    return str(equation.source_info.name_stack)


def apply_equation(equation: Equation, operands: Sequence[Any]) -> Sequence[Any]:
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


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
    if equation.primitive is LINEAR_MAP:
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
