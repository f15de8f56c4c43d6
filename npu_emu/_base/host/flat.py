"""A traced function as one list of primitives, of which any part can be evaluated."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from npu_emu._base.host.primitives import apply_in_numpy, rounds_as_xla
from npu_emu._base.jax_internals import (
    Equation,
    apply_equation,
    called_jaxpr,
    eval_context,
    is_literal,
    scope_of,
)


class FlatEquation(NamedTuple):
    """A primitive on numbered slots, and the `jax.named_scope` in which it was traced."""

    source: Equation
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    scope: str


def _apply_in_scope(step: FlatEquation, operands: Sequence[Any]) -> Sequence[Any]:
    with jax.named_scope(step.scope) if step.scope else nullcontext():
        return apply_equation(step.source, operands)


def _apply_in_numpy(step: FlatEquation, operands: Sequence[Any]) -> Sequence[Any]:
    return apply_in_numpy(step.source, operands)


@dataclass(frozen=True, eq=False)
class FlatProgram:
    """A traced function with its calls inlined. `flatten` makes one.

    Attributes:
        inputs: the abstract array of each leaf of its arguments, by slot.
        constants: what the slots hold that no step writes.
        outputs: the slots of the leaves of its results, whose structure is `result_tree`.
    """

    inputs: Mapping[int, Any]
    constants: Mapping[int, Any]
    steps: Sequence[FlatEquation]
    outputs: Sequence[int]
    result_tree: Any

    def part(self, wanted: Sequence[int]) -> "FlatProgram":
        """The program that gives only the slots `wanted`, in a list."""
        steps, tree = self.needed_for(wanted), jax.tree.structure(list(wanted))
        read = {*wanted, *(slot for step in steps for slot in step.reads)}
        constants = {slot: np.asarray(x) for slot, x in self.constants.items() if slot in read}
        return replace(self, constants=constants, steps=steps, outputs=wanted, result_tree=tree)

    def needed_for(self, wanted: Iterable[int], given: Iterable[int] = ()) -> list[FlatEquation]:
        given = set(given)
        pending, needed = set(wanted) - given, []
        for step in reversed(self.steps):
            if not pending.isdisjoint(step.writes):
                needed.append(step)
                pending.update(slot for slot in step.reads if slot not in given)
        return needed[::-1]

    def in_jax(self, given: Mapping[int, Any], wanted: Sequence[int]) -> list[Any]:
        """The slots `wanted`, from those that are `given`. It can be traced."""
        return self._evaluate(_apply_in_scope, given, wanted)

    @cached_property
    def in_xla(self) -> Callable[[Mapping[int, Any], tuple[int, ...]], list[Any]]:
        """`in_jax`, compiled."""
        return jax.jit(self.in_jax, static_argnums=1)

    def in_numpy(self, given: Mapping[int, Any], wanted: Sequence[int]) -> list[np.ndarray]:
        """The same from known arrays. Only a primitive that NumPy lacks is compiled."""
        with eval_context(), np.errstate(all="ignore"):
            return list(map(np.asarray, self._evaluate(_apply_in_numpy, given, wanted)))

    def call_in_numpy(self, leaves: Iterable[Any]) -> Any:
        """What the function gives, from the leaves of its arguments."""
        results = self.in_numpy(dict(zip(self.inputs, leaves, strict=True)), self.outputs)
        return jax.tree.unflatten(self.result_tree, results)

    @cached_property
    def shapes(self) -> dict[int, jax.ShapeDtypeStruct]:
        """Those of the inputs, and of the slots that steps write."""
        written = (
            (s, x.aval) for step in self.steps for s, x in zip(step.writes, step.source.outvars)
        )
        avals: Any = (*self.inputs.items(), *written)
        return {slot: jax.ShapeDtypeStruct(aval.shape, aval.dtype) for slot, aval in avals}

    @property
    def is_exact_in_numpy(self) -> bool:
        """Whether NumPy has all its steps, and XLA cannot round them in another way."""
        return rounds_as_xla([step.source for step in self.steps])

    @cached_property
    def elements_written(self) -> int:
        """A measure of its work."""
        variables: Any = (x for step in self.steps for x in step.source.outvars)
        return sum(variable.aval.size for variable in variables)

    def _evaluate(
        self, apply: Callable[..., Sequence[Any]], given: Mapping[int, Any], wanted: Sequence[int]
    ) -> list[Any]:
        env, steps = {**self.constants, **given}, self.needed_for(wanted, given)
        last_reader = {slot: step for step in steps for slot in step.reads}
        last_reader |= dict.fromkeys(wanted)  # type: ignore[arg-type]
        for step in steps:
            env |= zip(step.writes, apply(step, [env[slot] for slot in step.reads]))
            for slot in {slot for slot in step.reads if last_reader[slot] is step}:
                del env[slot]
        return [env[slot] for slot in wanted]


def flatten(function: Callable[..., Any], *arguments: Any) -> FlatProgram:
    """Trace `function` on `arguments`, which may be abstract."""
    numbers = itertools.count()
    constants: dict[int, Any] = {}
    steps: list[FlatEquation] = []

    def constant(value: Any) -> int:
        constants[slot := next(numbers)] = value
        return slot

    def inline(closed: Any, operands: Iterable[int], outer: str = "") -> list[int]:
        """Append the equations of a jaxpr and of the calls in it; gives its output slots."""
        jaxpr = closed.jaxpr
        slots = dict(zip(jaxpr.invars, operands))
        slots |= zip(jaxpr.constvars, map(constant, closed.consts))

        def slot_of(atom: Any) -> int:
            if is_literal(atom):
                return constant(np.asarray(atom.val, atom.aval.dtype))
            return slots[atom]

        for source in jaxpr.eqns:
            reads = tuple(map(slot_of, source.invars))
            scope = outer or scope_of(source)
            if (called := called_jaxpr(source)) is not None:
                writes = inline(called, reads, scope)
            else:
                writes = [next(numbers) for _ in source.outvars]
                steps.append(FlatEquation(source, reads, tuple(writes), scope))
            slots |= zip(source.outvars, writes)
        return list(map(slot_of, jaxpr.outvars))

    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    inputs = {next(numbers): aval for aval in traced.in_avals}
    outputs = inline(traced, inputs)
    return FlatProgram(inputs, constants, steps, outputs, jax.tree.structure(shapes))


def on_host(function: Callable[..., Any], static: Any, arrays: Sequence[np.ndarray | None]) -> Any:
    """`function(static, *arrays)` with NumPy arrays for its results, in 64 bits where they ask.

    It is traced once for each `static`, which is hashable, and each set of shapes and dtypes.
    """
    shapes = tuple(None if x is None else jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays)
    with eval_context(), jax.enable_x64(True):
        return _traced(function, static, shapes).call_in_numpy(jax.tree.leaves(arrays))


@lru_cache(maxsize=1024)
def _traced(function: Callable[..., Any], static: Any, shapes: tuple[Any, ...]) -> FlatProgram:
    return flatten(lambda *arrays: function(static, *arrays), *shapes)
