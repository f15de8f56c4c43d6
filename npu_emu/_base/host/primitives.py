"""JAX's primitives in NumPy, with XLA's meaning. Any that is not here runs in XLA."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from npu_emu._base.host.halves import astype
from npu_emu._base.jax_internals import Equation, apply_equation

Array = np.ndarray

_PLAIN_DTYPES = frozenset(map(np.dtype, (*"?bBhHiIlLqQefd", jnp.bfloat16)))


def apply_in_numpy(equation: Equation, operands: Sequence[Any]) -> Sequence[Any]:
    inputs: list[Any] = [variable.aval for variable in equation.invars]
    outputs: list[Any] = [variable.aval for variable in equation.outvars]
    if not _has_rule(equation):
        return apply_equation(equation, operands)
    rule = _RULES[equation.primitive.name]
    found = rule(
        *(np.asarray(x, aval.dtype) for x, aval in zip(operands, inputs)), **equation.params
    )
    results = found if equation.primitive.multiple_results else [found]
    return [np.asarray(x, aval.dtype).reshape(aval.shape) for x, aval in zip(results, outputs)]


def rounds_as_xla(equations: Sequence[Any]) -> bool:
    """XLA may fuse two float operations into one rounding, and has its own order and functions."""
    on_floats = [
        equation.primitive.name
        for equation in equations
        if any(jnp.issubdtype(x.aval.dtype, jnp.floating) for x in equation.invars)
    ]
    unlike = {"div", "rem", "square", "reduce_sum", "reduce_prod", *_TRANSCENDENTAL}
    roundings = sum(name in ("add", "sub", "mul", "sqrt") for name in on_floats)
    return all(map(_has_rule, equations)) and roundings <= 1 and unlike.isdisjoint(on_floats)


def _has_rule(equation: Any) -> bool:
    dtypes = (variable.aval.dtype for variable in (*equation.invars, *equation.outvars))
    return equation.primitive.name in _RULES and _PLAIN_DTYPES.issuperset(dtypes)


def _elementwise(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *operands, **_: function(*operands)


def _in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    """The result is then rounded once, to the operands' dtype."""
    return lambda *operands, **_: function(*(x.astype(np.float64) for x in operands))


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, *, axes, **_: function(x, tuple(axes))


def _extreme(function: Callable[..., Array], *, is_max: bool) -> Callable[..., Array]:
    def reduce(x: Array, axes: tuple[int, ...]) -> Array:
        ends: Any = (False, True) if x.dtype == bool else (-np.inf, np.inf)
        if x.dtype.kind in "iu":
            ends = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        return function(x, axes, initial=ends[not is_max])

    return _reduction(reduce)


def _convert(x: Array, *, new_dtype: np.dtype, **_: Any) -> Array:
    """A float that no integer holds saturates, and NaN gives 0."""
    if np.dtype(new_dtype).kind not in "iu" or x.dtype.kind in "biu":
        return astype(x, new_dtype)
    wide, limits = np.nan_to_num(x.astype(np.float64)), np.iinfo(new_dtype)
    within = np.maximum(wide, limits.min).astype(new_dtype)
    return np.where(wide >= limits.max, np.array(limits.max, new_dtype), within)


def _divide(x: Array, y: Array) -> Array:
    """Integers round towards zero, and a division by zero sets every bit."""
    if x.dtype.kind not in "iu":
        return x / y
    return np.where(y == 0, ~np.zeros((), x.dtype), (x - np.fmod(x, y)) // y)


def _remainder(x: Array, y: Array) -> Array:
    return np.where(y == 0, x, np.fmod(x, y)) if x.dtype.kind in "iu" else np.fmod(x, y)


def _select(which: Array, *cases: Array, **_: Any) -> Array:
    if not which.any():  # As when a weight is clipped. It saves a copy.
        return cases[0]
    return np.where(which, cases[1], cases[0]) if which.dtype == bool else np.choose(which, cases)


def _broadcast(x: Array, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Array:
    sizes = dict(zip(broadcast_dimensions, x.shape))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _iota(*, dtype: np.dtype, shape: Any, dimension: int, **_: Any) -> Array:
    counts = np.arange(shape[dimension]).astype(dtype)
    return _broadcast(counts, shape=shape, broadcast_dimensions=(dimension,))


def _slice(x: Array, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Array:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _dynamic_slice(x: Array, *starts: Array, slice_sizes: Any, **_: Any) -> Array:
    firsts = [min(max(int(at), 0), n - size) for at, n, size in zip(starts, x.shape, slice_sizes)]
    return x[tuple(slice(first, first + size) for first, size in zip(firsts, slice_sizes))]


def _pad(x: Array, value: Array, *, padding_config: Any, **_: Any) -> Array:
    """Each axis has (before, after, between). A negative amount crops."""
    if not any(map(any, padding_config)):
        return x
    shape, filled, kept = [], [], []
    for size, (before, after, between) in zip(x.shape, padding_config):
        start, spread = max(before, 0), size + max(size - 1, 0) * between
        shape.append(start + spread + max(after, 0))
        filled.append(slice(start, start + spread, between + 1))
        kept.append(slice(start - before, start + spread + after))
    padded = np.full(shape, value, x.dtype)
    padded[tuple(filled)] = x
    return padded[tuple(kept)]


def _gather(
    x: Array,
    indices: Array,
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Any,
    mode: Any,
    fill_value: Any,
    **_: Any,
) -> Array:
    """Each result's index into `x` is a start from `indices`, plus its place within the slice."""
    numbers, batch = dimension_numbers, indices.shape[:-1]
    dropped = {*numbers.collapsed_slice_dims, *numbers.operand_batching_dims}
    sliced = dict(zip((axis for axis in range(x.ndim) if axis not in dropped), numbers.offset_dims))
    rank = len(batch) + len(sliced)
    batch_axes = [axis for axis in range(rank) if axis not in numbers.offset_dims]

    def along(values: Array, axes: Sequence[int]) -> Array:
        return np.expand_dims(values, [axis for axis in range(rank) if axis not in axes])

    index, is_inside = [np.zeros([1] * rank, int)] * x.ndim, np.ones([1] * rank, bool)
    for axis, at in sliced.items():
        index[axis] = along(np.arange(slice_sizes[axis]), [at])
    for axis, at in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims):
        index[axis] = along(np.arange(batch[at]), [batch_axes[at]])
    for at, axis in enumerate(numbers.start_index_map):
        starts = along(indices[..., at].astype(int), batch_axes)
        clamped = np.clip(starts, 0, x.shape[axis] - slice_sizes[axis])
        index[axis], is_inside = index[axis] + clamped, is_inside & (starts == clamped)
    found = x[tuple(index)]
    fills = mode == lax.GatherScatterMode.FILL_OR_DROP
    return np.where(is_inside, found, np.array(fill_value).astype(x.dtype)) if fills else found


def _round(x: Array, *, rounding_method: Any, **_: Any) -> Array:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return np.rint(x)
    return np.where(np.abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "abs", "floor", "ceil", "sqrt", "square")},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": _remainder,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "is_finite": np.isfinite,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "not": np.invert,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    **dict.fromkeys(("copy", "stop_gradient", "squeeze"), np.asarray),
    "sign": lambda x: np.where(x == 0, x, np.sign(x)),
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
}
_TRANSCENDENTAL: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh")},
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
_RULES: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(function) for name, function in _ELEMENTWISE.items()},
    **{name: _in_float64(function) for name, function in _TRANSCENDENTAL.items()},
    "reduce_sum": _reduction(np.add.reduce),
    "reduce_prod": _reduction(np.multiply.reduce),
    "reduce_and": _reduction(np.bitwise_and.reduce),
    "reduce_or": _reduction(np.bitwise_or.reduce),
    "reduce_max": _extreme(np.max, is_max=True),
    "reduce_min": _extreme(np.min, is_max=False),
    "convert_element_type": _convert,
    "round": _round,
    "select_n": _select,
    "broadcast_in_dim": _broadcast,
    "iota": _iota,
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "pad": _pad,
    "gather": _gather,
    "materialised": np.asarray,
    "reshape": lambda x, *, dimensions, **_: x if dimensions is None else x.transpose(dimensions),
    "transpose": lambda x, *, permutation, **_: x.transpose(permutation),
    "rev": lambda x, *, dimensions, **_: np.flip(x, tuple(dimensions)),
    "concatenate": lambda *parts, dimension, **_: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis, **_: np.stack(parts, axis),
    "unstack": lambda x, *, axis, **_: np.unstack(x, axis=axis),
    "split": lambda x, *, sizes, axis, **_: np.split(x, np.cumsum(sizes)[:-1], axis),
    "tile": lambda x, *, reps, **_: np.tile(x, reps),
}
