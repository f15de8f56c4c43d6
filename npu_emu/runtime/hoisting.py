"""Splits a traced function into the work on its weights, done once, and the rest.

A kernel takes its filter in FRACTAL_Z and fp16, and then widens and rearranges it for the host's
GEMM; batch norm works out a scale and a shift. None of that depends on the inputs. Partial
evaluation moves it out of the call for every operator alike, a user's own included.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import jax
import numpy as np
from jax import Array

from npu_emu._base.host import FlatProgram, flatten
from npu_emu._base.jax_internals import eval_context, is_broadcast

_RECIPES_KEPT = 1 << 17
_SMALL, _LARGE, _HUGE = 1 << 16, 1 << 18, 1 << 22


class WeightStore:
    """Prepared weights by the way they were made, so that all shape bindings share one copy."""

    def __init__(self) -> None:
        self.arrays: WeakValueDictionary[int, Array] = WeakValueDictionary()
        numbers = itertools.count()
        # A recipe that is forgotten gets a new number, and its weights are prepared again.
        self.number = lru_cache(maxsize=_RECIPES_KEPT)(lambda recipe: next(numbers))


@dataclass(frozen=True)
class Preparation:
    """The work on weights alone. The first inputs of `program` are the weights."""

    program: FlatProgram

    def __call__(self, weights: Sequence[np.ndarray], store: WeightStore) -> list[Array]:
        """The caller keeps `weights` alive with the result, since they are known by identity.

        NumPy does most of the work, in less time than compiling it would take.
        """
        program, given = self.program, dict(zip(self.program.inputs, weights))
        numbers = {slot: store.number(id(array)) for slot, array in given.items()}
        numbers |= {slot: store.number(_identity(x)) for slot, x in program.constants.items()}
        for step in program.steps:
            operands = tuple(numbers[slot] for slot in step.reads)
            recipe = step.source.primitive, tuple(step.source.params.items()), operands
            numbers |= {s: store.number((recipe, i)) for i, s in enumerate(step.writes)}
        found = {slot: store.arrays.get(numbers[slot]) for slot in program.outputs}
        with eval_context():  # Inside a caller's jit, what is kept must not become a tracer.
            for slot, array in self._computed([s for s, x in found.items() if x is None], given):
                found[slot] = store.arrays[numbers[slot]] = jax.device_put(array)
        return list(found.values())  # type: ignore[arg-type]

    def _computed(self, slots: list[int], weights: dict[int, Any]) -> Iterator[tuple[int, Any]]:
        """NumPy makes a copy at each step, so it takes large weights singly, and no huge ones."""
        program = self.program
        sizes = {slot: program.shapes[slot].size for slot in slots}
        small = [slot for slot in slots if sizes[slot] < _LARGE]
        yield from zip(small, program.in_numpy(weights, small))
        for slot in (slot for slot in slots if _LARGE <= sizes[slot] < _HUGE):
            yield slot, program.in_numpy(weights, [slot])[0]
        if huge := tuple(slot for slot in slots if sizes[slot] >= _HUGE):
            yield from zip(huge, program.in_xla(weights, huge))


class Hoisted:
    """`function(weights, inputs)`, a list of arrays, as `run(preparation(weights), inputs)`."""

    def __init__(
        self, function: Callable[..., list[Array]], weights: Sequence[Any], inputs: Sequence[Any]
    ) -> None:
        self._program = program = flatten(function, weights, inputs)
        slots, count = list(program.inputs), len(weights)
        self._inputs, worth_storing = slots[count:], _storable(program, slots[:count])
        per_call = program.needed_for(program.outputs, given=worth_storing)
        read = [*(slot for step in per_call for slot in step.reads), *program.outputs]
        self._prepared = [slot for slot in dict.fromkeys(read) if slot in worth_storing]
        self.preparation = Preparation(program.part(self._prepared))

    @property
    def abstract_arguments(self) -> tuple[list[Any], list[Any]]:
        """Those of `run`."""
        shapes = self._program.shapes
        return [shapes[slot] for slot in self._prepared], [shapes[slot] for slot in self._inputs]

    def run(self, prepared: Sequence[Array], inputs: Sequence[Array]) -> list[Array]:
        given = dict(zip(self._prepared + self._inputs, (*prepared, *inputs)))
        return self._program.in_jax(given, self._program.outputs)


def _storable(program: FlatProgram, weights: Sequence[int]) -> set[int]:
    """The slots that weights alone decide, less those that fuse for free in a call.

    Such are broadcasts, and the parts of a small array, each of which would be one more argument.
    """
    storable, from_weights = set(weights), set(weights)
    fixed = from_weights | program.constants.keys()
    for step in program.steps:
        source: Any = step.source
        if source.effects or not fixed.issuperset(step.reads):
            continue
        fixed.update(step.writes)
        if from_weights.isdisjoint(step.reads):
            continue
        from_weights.update(step.writes)
        result, operands = source.outvars[0].aval, [atom.aval for atom in source.invars]
        grows = is_broadcast(source) and result.size > operands[0].size
        splinters = len(step.writes) > 1 and operands[0].size < _SMALL
        if grows or splinters:
            continue
        same_size = [s for s, x in zip(step.reads, operands) if x.shape == result.shape]
        if not same_size or not storable.isdisjoint(same_size):
            storable.update(step.writes)
    return storable


def _identity(constant: Any) -> Hashable:
    array = np.asarray(constant)
    return array.dtype, array.shape, array.tobytes()
