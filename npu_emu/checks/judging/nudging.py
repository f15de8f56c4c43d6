"""Evaluates a traced formula as another kernel might: with its intermediates rounded otherwise.

A nudge stands for one rounding. It is a hash of the value and of a key, so equal values move alike,
as they do when they are rounded. The same program can leave out a term or shift its masks, which
shows what those faults would look like.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import Array, lax

from npu_emu._base import jax_internals
from npu_emu._base.jax_internals import Equation
from npu_emu.target.numerics.dtypes import FLOAT32, is_float

_ADDITIONS = {"add", "add_any", "sub"}
_STEPS = _ADDITIONS | {"mul", "div", "pow", "integer_pow", "square", "sqrt", "rsqrt", "cbrt"}
_STEPS |= {"exp", "exp2", "expm1", "log", "log1p", "logistic", "erf", "erfc", "erf_inv"}
_STEPS |= {"sin", "cos", "tan", "asin", "acos", "atan", "atan2"}
_STEPS |= {"sinh", "cosh", "tanh", "asinh", "acosh", "atanh"}
_PRODUCTS = {"dot_general", "conv_general_dilated"}
_SUMS = {"reduce_sum", "reduce_window_sum", "cumsum", "scatter-add"}
_VIEWS = {"transpose", "reshape", "squeeze", "broadcast_in_dim", "convert_element_type"}

_TREE_ROUNDINGS = 4
"""A short or tree-shaped sum in 16 bits loses about as much as this many roundings of its terms."""
_SHORT_SUM = 32


class Opaque(Exception):
    """The formula has a part whose roundings cannot be seen."""


class Nudge(NamedTuple):
    """How one run departs from the formula.

    Attributes:
        key: chooses the nudges.
        gains: the relative size of a nudge, for each kind of intermediate and for "stated", the
            share of their own roundoff by which the formula's own casts move. Without "sums",
            accumulators are not modelled.
        underflow: the absolute size of a nudge to a product's operand.
        dropped: the number of the term to leave out, or -1.
        shift: by how many columns the masks move: -1, 0 or 1.
    """

    key: Any
    gains: Mapping[str, Any]
    underflow: Any
    dropped: Any
    shift: Any


class Outcome(NamedTuple):
    """`term_is_sum` has an entry for each term that can be left out."""

    results: Any
    term_is_sum: Any
    has_mask: Any


class _Stage(IntEnum):
    """The furthest that a value has come. Constants and geometry are held, and never nudged."""

    HELD, GIVEN, VECTOR, PRODUCT = range(4)


class _Value(NamedTuple):
    """`twin` computes it again, with an operand of the product that it stems from rounded."""

    array: Any
    stage: _Stage = _Stage.HELD
    from_dy: bool = False
    twin: Callable[[], Array] | None = None


def changed_run(
    function: Callable[..., Any], variables: Any, held: Any, dy: Any, change: Nudge
) -> Outcome:
    """`function(variables, held, dy)` with `change`. All three are pytrees of arrays."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(variables, held, dy)
    values = [
        *(_Value(x, _Stage.GIVEN) for x in jax.tree.leaves(variables)),
        *map(_Value, jax.tree.leaves(held)),
        *(_Value(x, _Stage.GIVEN, True) for x in jax.tree.leaves(dy)),
    ]
    run = _Run(change)
    arrays = _arrays(run.evaluate(traced, values))
    results = jax.tree.unflatten(jax.tree.structure(shapes), arrays)
    return Outcome(results, np.array(run.term_is_sum, bool), {"mask", "exp"} <= run.seen)


class _Run:
    def __init__(self, change: Nudge) -> None:
        self.change = change
        self.term_is_sum: list[bool] = []
        self.seen: set[str] = set()
        self._nudges = 0

    def evaluate(self, jaxpr: Any, operands: Sequence[_Value]) -> list[_Value]:
        return jax_internals.interpret(jaxpr, operands, _Value, self._apply)

    def _apply(self, equation: Equation, operands: Sequence[_Value]) -> list[_Value]:
        name, stage = equation.primitive.name, _furthest(operands)
        if stage is _Stage.HELD:
            return list(map(_Value, jax_internals.apply_equation(equation, _arrays(operands))))
        self.seen.add(name)
        if (called := jax_internals.inner_jaxpr(equation)) is not None:
            return self.evaluate(called, operands)
        if jax_internals.is_control_flow(equation):
            return self._control_flow(equation, operands)
        if jax_internals.hides_arithmetic(equation):
            raise Opaque(name)
        if len(equation.outvars) == 1 and is_float(jax_internals.first_types(equation)[1].dtype):
            if name in _PRODUCTS:
                return [self._product(equation, operands)]
            if name in _SUMS and not _only_drops_axes(equation):
                return [self._sum(equation, operands)]
            if name in _STEPS:
                return [self._step(equation, operands)]
            return [self._exact_step(equation, operands)]
        arrays = jax_internals.apply_equation(equation, _arrays(operands))
        return [_Value(array, stage, _any_from_dy(operands)) for array in arrays]

    def _product(self, equation: Equation, operands: Sequence[_Value]) -> _Value:
        gains, underflow = self.change.gains, self.change.underflow
        factors = [
            self._nudged(x.array, gains["operands"], underflow)
            if x.stage > _Stage.GIVEN
            else x.array
            for x in operands
        ]

        def twin() -> Array:
            again, at = list(factors), int(operands[1].from_dy)
            again[at] = self._nudged(again[at], gains["operands"])
            return _bind(equation, again)

        result = _bind(equation, factors)
        if "sums" in gains:
            result = self._accumulated(equation, factors, result, gains["sums"], math.inf)
        result = self._nudged(result, gains["products"])
        return _Value(result, _Stage.PRODUCT, _any_from_dy(operands), twin)

    def _sum(self, equation: Equation, operands: Sequence[_Value]) -> _Value:
        gains, arrays, [first, *_] = self.change.gains, _arrays(operands), operands
        stage, is_reduction = _furthest(operands), equation.primitive.name == "reduce_sum"
        if is_reduction and first.from_dy and first.twin:
            # A backward kernel may take this sum from its saved 16-bit output instead, as flash
            # attention does with rowsum(dy * y). Its error then no longer cancels with the terms'.
            arrays = [self._nudged(first.twin(), gains["operands"])]
        result, gain = _bind(equation, arrays), self._gain(stage)
        count = arrays[0].size // max(result.size, 1)
        if "sums" in gains:
            result = self._accumulated(equation, arrays, result, gains["sums"], math.inf)
        elif (
            not is_reduction or count <= _SHORT_SUM or arrays[0].ndim - 1 in equation.params["axes"]
        ):
            result = self._accumulated(equation, arrays, result, gain, _TREE_ROUNDINGS)
        if is_reduction and first.from_dy:
            result = self._term(result, is_sum=True)
        return _Value(result, max(stage, _Stage.VECTOR), _any_from_dy(operands))

    def _step(self, equation: Equation, operands: Sequence[_Value]) -> _Value:
        name, stage, arrays = equation.primitive.name, _furthest(operands), _arrays(operands)
        if name in _ADDITIONS:
            arrays = [self._term(x, is_sum=False) for x in arrays]
        for at, x in enumerate(operands if name in ("mul", "div") else ()):
            if x.twin and not x.from_dy and np.size(factor := arrays[1 - at]) == 1:
                # A kernel may scale an operand, and round it, in place of the product.
                is_power_of_two = jnp.abs(jnp.frexp(factor)[0]).reshape(()) == 0.5
                arrays[at] = lax.select(is_power_of_two, x.array, x.twin())
        result = self._nudged(_bind(equation, arrays), self._gain(stage))
        twin = _twin(equation, [x._replace(twin=x.twin if x.from_dy else None) for x in operands])
        return _Value(result, max(stage, _Stage.VECTOR), _any_from_dy(operands), twin)

    def _exact_step(self, equation: Equation, operands: Sequence[_Value]) -> _Value:
        """One that moves, picks or casts. Only a cast that narrows loses anything."""
        name, stage, arrays = equation.primitive.name, _furthest(operands), _arrays(operands)
        if name == "select_n" and operands[0].stage is _Stage.HELD and np.ndim(arrays[0]) > 1:
            self.seen.add("mask")
            arrays[0] = _shifted(arrays[0], self.change.shift)
        if stage > _Stage.GIVEN and (roundoff := _roundoff_of_cast(equation)):
            arrays[0] = self._nudged(arrays[0], self.change.gains["stated"] * roundoff)
        from_dy = _any_from_dy(operands)
        twin = _twin(equation, operands) if from_dy or name in _VIEWS else None
        return _Value(_bind(equation, arrays), stage, from_dy, twin)

    def _control_flow(self, equation: Equation, operands: Sequence[_Value]) -> list[_Value]:
        """What a loop carries starts as constants, but has come as far as its body takes it."""
        stage, from_dy = max(_furthest(operands), _Stage.VECTOR), _any_from_dy(operands)
        stage = _Stage.PRODUCT if jax_internals.contains(equation, _PRODUCTS) else stage

        def computed(array: Array) -> _Value:
            return _Value(array, stage, from_dy) if is_float(array.dtype) else _Value(array)

        def body(jaxpr: Any, arrays: Sequence[Array], origins: Sequence[int | None]) -> list[Array]:
            values = [
                computed(x) if at is None else operands[at]._replace(array=x, twin=None)
                for x, at in zip(arrays, origins, strict=True)
            ]
            return _arrays(self.evaluate(jaxpr, values))

        return list(
            map(computed, jax_internals.apply_control_flow(equation, _arrays(operands), body))
        )

    def _gain(self, stage: _Stage) -> Array:
        return self.change.gains["products" if stage is _Stage.PRODUCT else "steps"]

    def _term(self, x: Array, is_sum: bool) -> Array:
        self.term_is_sum.append(is_sum)
        x = jnp.asarray(x)
        return lax.select(self.change.dropped == len(self.term_is_sum) - 1, jnp.zeros_like(x), x)

    def _accumulated(
        self, equation: Equation, arrays: Sequence[Array], total: Array, gain: Array, most: float
    ) -> Array:
        """`total` with the errors of its partial sums, of which at most `most` count.

        Partial sum k of n holds a share k / n of the terms' squares, and of the total.
        """
        if total.dtype != FLOAT32:
            return self._nudged(total, gain)

        def over(term: Callable[[Array], Array]) -> Array:
            return _bind(equation, [term(x) if is_float(x.dtype) else x for x in arrays])

        count = over(lambda x: (x != 0).astype(x.dtype))
        roundings = jnp.clip((count - 1) / 2, 0, most)
        size = jnp.sqrt(roundings * over(jnp.square) + jnp.maximum(roundings / 2, 1) * total**2)
        return jnp.where(jnp.isfinite(size), total + gain * size * self._noise(total), total)

    def _nudged(self, x: Array, gain: Any, underflow: Any = None) -> Array:
        """A 16-bit value is already rounded, so it moves at least by its own roundoff."""
        if not is_float(x.dtype) or x.dtype.itemsize > 4:
            return x
        if x.dtype != FLOAT32:
            gain = jnp.maximum(gain, self.change.gains["stated"] * _roundoff(x.dtype))
        wide = jnp.asarray(x, FLOAT32)
        size = gain * jnp.abs(wide)
        if underflow is not None:
            size = jnp.maximum(size, jnp.minimum(underflow, jnp.abs(wide)))
        moved = (wide + size * self._noise(wide)).astype(x.dtype)
        return lax.select(jnp.isfinite(moved), moved, x)

    def _noise(self, x: Array) -> Array:
        """Uniform in [-1, 1). The last bits of `x` do not count, as they vary with XLA's fusion."""
        self._nudges += 1
        salt = self.change.key + np.uint32(self._nudges * 0x9E3779B9 % 2**32)
        bits = (lax.bitcast_convert_type(x, np.uint32) >> 6 ^ salt) * np.uint32(0x85EBCA6B)
        bits = (bits ^ bits >> 15) * np.uint32(0xC2B2AE35)
        return lax.bitcast_convert_type(bits, np.int32).astype(FLOAT32) * 2.0**-31


def _arrays(values: Sequence[_Value]) -> list[Any]:
    return [value.array for value in values]


def _furthest(values: Sequence[_Value]) -> _Stage:
    return max((value.stage for value in values), default=_Stage.HELD)


def _any_from_dy(values: Sequence[_Value]) -> bool:
    return any(value.from_dy for value in values)


def _bind(equation: Equation, arrays: Sequence[Any]) -> Array:
    return jax_internals.apply_equation(equation, arrays)[0]


def _twin(equation: Equation, operands: Sequence[_Value]) -> Callable[[], Array] | None:
    if not any(x.twin for x in operands):
        return None
    known: list[Array] = []

    def twin() -> Array:
        if not known:
            known.append(_bind(equation, [x.twin() if x.twin else x.array for x in operands]))
        return known[0]

    return twin


def _only_drops_axes(equation: Equation) -> bool:
    """The transpose of adding an axis is a sum of one term."""
    terms, total = jax_internals.first_types(equation)
    return equation.primitive.name == "reduce_sum" and terms.size == total.size


def _roundoff(dtype: np.dtype) -> float:
    return float(ml_dtypes.finfo(dtype).eps) / 2


def _roundoff_of_cast(equation: Equation) -> float:
    """0 unless it rounds float32 to fewer bits."""
    source, target = (each.dtype for each in jax_internals.first_types(equation))
    if equation.primitive.name == "reduce_precision":
        return 2.0 ** -(equation.params["mantissa_bits"] + 1)
    narrows = equation.primitive.name == "convert_element_type" and target.itemsize < 4
    return _roundoff(target) if narrows and source == FLOAT32 else 0.0


def _shifted(mask: Array, shift: Array) -> Array:
    columns = jnp.arange(mask.shape[-1], dtype=np.int32)
    return jnp.take(mask, jnp.maximum(columns - shift, 0), axis=-1, mode="clip")
