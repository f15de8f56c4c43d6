"""Integer reductions whose result fits the dtype of x although their intermediate sums do not.

None of them uses a wider integer type, since int32 graphs run without x64. Each reduces `axes`,
which hold `count` elements besides any padding, and keeps those axes with extent 1.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Pair = tuple[Array, Array]


def mean(x: Array, axes: tuple[int, ...], count: int) -> Array:
    """sum(x) / count, truncated towards zero. The padding must hold zeros."""
    quotient, remainder = _divided_sum(x, axes, count)
    return jnp.where((quotient < 0) & (remainder > 0), quotient + 1, quotient)


def float_sum(x: Array, axes: tuple[int, ...], count: int) -> Array:
    """sum(x) as a float. The padding must hold zeros."""
    quotient, remainder = _divided_sum(x, axes, count)
    real = _float_for(quotient)
    return quotient.astype(real) * count + remainder.astype(real)


def norm(x: Array, axes: tuple[int, ...]) -> Array:
    """floor(sqrt(sum(x^2))), exactly. The padding must hold zeros."""
    magnitudes = _unsigned(jnp.abs(_widened(x)))
    zero = np.zeros((), magnitudes.dtype)
    high, low = lax.reduce(_square(magnitudes), (zero, zero), _add, axes)

    def try_bit(root: Array, bit: Array) -> tuple[Array, None]:
        upper, lower = _square(root | bit)
        fits = (upper < high) | ((upper == high) & (lower <= low))
        return jnp.where(fits, root | bit, root), None

    bits = jnp.asarray(np.array([1 << at for at in range(8 * zero.itemsize)], zero.dtype))
    return jnp.expand_dims(lax.scan(try_bit, jnp.zeros_like(low), bits, reverse=True)[0], axes)


def log_sum_exp(x: Array, axes: tuple[int, ...], count: int) -> Array:
    """log(sum(exp(x))), truncated towards zero. The padding must hold the dtype's least value."""
    least, x = jnp.iinfo(x.dtype).min, _widened(x)
    top = x.max(axes, keepdims=True, initial=least)

    def term(value: Array) -> Array:
        return jnp.exp(-_unsigned(top - value).astype(_float_for(x)))

    padding = math.prod(x.shape[axis] for axis in axes) - count
    total = term(x).sum(axes, keepdims=True) - padding * term(jnp.full_like(top, least))
    excess = jnp.log(jnp.maximum(total, 1))
    floor = top + excess.astype(x.dtype)
    return jnp.where((floor < 0) & (excess > jnp.floor(excess)), floor + 1, floor)


def with_same_extremes(x: Array, axis: int) -> Array:
    """`x`, or for 64-bit integers a narrow array that is greatest and least at the same places.

    JAX lowers an argmax under the caller's x64 setting, without which it fails on those.
    """
    if x.dtype not in (np.int64, np.uint64):
        return x
    is_top, is_bottom = (x == find(x, axis, keepdims=True) for find in (jnp.max, jnp.min))
    return is_top.astype(np.int8) - is_bottom.astype(np.int8)


def _divided_sum(x: Array, axes: tuple[int, ...], count: int) -> Pair:
    """divmod(sum(x), count), by adding up the quotients and remainders of the elements."""
    x = _widened(x)
    divisor, zero = np.array(max(count, 1), x.dtype), np.zeros((), x.dtype)

    def add(a: Pair, b: Pair) -> Pair:
        room = divisor - b[1]
        carries = a[1] >= room
        return a[0] + b[0] + carries.astype(x.dtype), jnp.where(carries, a[1] - room, a[1] + b[1])

    quotient, remainder = lax.reduce(jnp.divmod(x, divisor), (zero, zero), add, axes)
    return jnp.expand_dims(quotient, axes), jnp.expand_dims(remainder, axes)


def _square(x: Array) -> Pair:
    """The high and the low word of the square of an unsigned x."""
    half = 4 * x.dtype.itemsize
    upper, lower = x >> half, x & ((1 << half) - 1)
    mixed = upper * lower
    return _add((upper * upper, lower * lower), (mixed >> (half - 1), mixed << (half + 1)))


def _add(a: Pair, b: Pair) -> Pair:
    """The sum of two unsigned numbers, each a high and a low word."""
    low = a[1] + b[1]
    return a[0] + b[0] + (low < a[1]).astype(low.dtype), low


def _widened(x: Array) -> Array:
    return x.astype(np.int32) if x.dtype.itemsize < 4 else x


def _unsigned(x: Array) -> Array:
    return x.astype(f"uint{8 * x.dtype.itemsize}")


def _float_for(x: Array) -> np.dtype:
    return np.dtype(f"float{8 * x.dtype.itemsize}")
