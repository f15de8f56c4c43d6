"""Elementwise arithmetic and activations."""

import functools
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from npu_emu.numerics import exact
from npu_emu.numerics.dtypes import is_float
from npu_emu.ops.broadcasting import Elementwise, elementwise


def _divide(x: Array, y: Array) -> Array:
    """Integers truncate towards zero."""
    return exact.divide(x, y) if is_float(x.dtype) else lax.div(*jnp.broadcast_arrays(x, y))


Add = elementwise("Add", jnp.add)
Sub = elementwise("Sub", jnp.subtract)
Mul = elementwise("Mul", jnp.multiply)
RealDiv = elementwise("RealDiv", _divide)
AddN = elementwise("AddN", lambda *terms: functools.reduce(jnp.add, terms))
Sqrt = elementwise("Sqrt", jnp.sqrt)
Exp = elementwise("Exp", jnp.exp)
Log = elementwise("Log", jnp.log)
Erf = elementwise("Erf", lax.erf)
Tanh = elementwise("Tanh", jnp.tanh)
Sigmoid = elementwise("Sigmoid", jax.nn.sigmoid)
Relu = elementwise("Relu", jax.nn.relu)


@dataclass(frozen=True)
class Gelu(Elementwise):
    """x * Phi(x), or its tanh approximation."""

    approximate: bool = False

    def compute(self, x: Array) -> Array:
        if self.approximate:
            return jax.nn.gelu(x, approximate=True)
        return 0.5 * x * (1 + lax.erf(x * math.sqrt(0.5)))


@dataclass(frozen=True)
class Pow(Elementwise):
    """x^y, in the dtype of x. A constant y is the attribute `exponent`, and no input."""

    exponent: float | None = None

    def compute(self, x: Array, y: Array | None = None) -> Array:
        if y is None:
            assert self.exponent is not None, "it needs an exponent"
            if float(self.exponent).is_integer() and 0 <= self.exponent <= 4:
                return lax.integer_pow(x, int(self.exponent))
            y = jnp.asarray(self.exponent)
        if is_float(x.dtype):
            return _power(x, y.astype(x.dtype))
        if is_float(y.dtype):
            return jnp.power(x.astype(float), y.astype(float)).astype(x.dtype)
        # Only 1 and -1 have integer reciprocals.
        return jnp.where((y < 0) & (jnp.abs(x) != 1), 0, x ** jnp.abs(y).astype(x.dtype))


@jax.custom_jvp
def _power(x: Array, y: Array) -> Array:
    return jnp.where(y == 2, x * x, x**y)


@_power.defjvp
def _power_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (x, y), (dx, dy) = primals, tangents
    result = _power(x, y)
    # The slope in y is undefined unless x > 0; zero there keeps a squared term trainable.
    by_y = jnp.where(x > 0, result * jnp.log(jnp.where(x > 0, x, 1)), 0)
    return result, jnp.where(y == 0, 0, y * x ** (y - 1)) * dx + by_y * dy
