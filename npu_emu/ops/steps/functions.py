"""The forms of division, roots, powers, the logarithm, erf, sine and cosine."""

import math
from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array

from npu_emu.ops.core.forms import Forms
from npu_emu.ops.core.vector_unit import VectorUnit
from npu_emu.target.numerics import exact

LEAST_ARGUMENT = 2.0**-23
"""To this the kernels raise what must not be 0."""

Power = Callable[[Array], Array]


def div_by_reciprocal(unit: VectorUnit, x: Array, y: Array) -> Array:
    return unit.mul(x, unit.refined(y.astype(x.dtype)))


def sqrt_by_estimate(unit: VectorUnit, x: Array) -> Array:
    return 1 / unit.wide.estimate_rsqrt(x)


def log_floored(unit: VectorUnit, x: Array) -> Array:
    return jnp.log(jnp.maximum(x, LEAST_ARGUMENT))


def _with_sign(x: Array, y: Array | float, magnitude: Array) -> Array:
    """The sign of a negative base is a line through +1 at even powers and -1 at odd ones."""
    signed = jnp.where(x < 0, (1 - 2 * (jnp.abs(y) % 2)) * magnitude, magnitude)
    return jnp.where(x == 0, jnp.asarray(y == 0, x.dtype), signed)


def pow_signed(unit: VectorUnit, x: Array, y: Array | float, power: Power) -> Array:
    """`power` raises a positive base to y."""
    return _with_sign(x, y, power(jnp.abs(x)))


def pow_in_fp16(unit: VectorUnit, x: Array, y: Array | float, power: Power) -> Array:
    return _with_sign(x, y, unit.exp(unit.mul(y, unit.log(jnp.abs(x)))))


def _three_terms(x: Array, bell: Array) -> Array:
    """Formula 7.1.25 of Abramowitz and Stegun, where `bell` is exp(-x^2)."""
    t = 1 / (1 + 0.47047 * jnp.abs(x))
    return jnp.sign(x) * (1 - t * (0.3480242 + t * (-0.0958798 + t * 0.7478556)) * bell)


def erf_by_three_terms(unit: VectorUnit, x: Array) -> Array:
    return _three_terms(x, jnp.exp(-x * x))


def erf_by_fp16_exp(unit: VectorUnit, x: Array) -> Array:
    return _three_terms(x, unit.exp(unit.mul(-x, x)))


def _reduced(unit: VectorUnit, x: Array, period: float) -> tuple[Array, Array]:
    """The nearest count of periods, which passes through the unit's dtype, and what is left."""
    count = jnp.rint(unit.round(exact.multiply(x, 1 / period)))
    return count, x - exact.multiply(count, period)


def _taylor(x: Array, powers: range) -> Array:
    """The terms of the sine's or the cosine's series that have these powers."""
    total = jnp.zeros_like(x)
    for power in reversed(powers):
        total = 1 / math.factorial(power) - x * x * total
    return total * x if powers.start else total


def sine(unit: VectorUnit, x: Array) -> Array:
    count, rest = _reduced(unit, x, math.pi)
    return (1 - 2 * (count % 2)) * _taylor(rest, range(1, 13, 2))


def cosine(unit: VectorUnit, x: Array) -> Array:
    return _taylor(_reduced(unit, x, 2 * math.pi)[1], range(0, 16, 2))


def _in_float32(form: Callable[[VectorUnit, Array], Array], unit: VectorUnit, x: Array) -> Array:
    return form(unit.wide, x)


REAL_DIV = Forms("real_div", {"reciprocal": div_by_reciprocal})
SQRT = Forms("sqrt", {"estimate": sqrt_by_estimate}, in_float32=["estimate"])
LOG = Forms("log_in_nz", {"floored": log_floored})
POW = Forms("pow", {"signed": pow_signed, "fp16": pow_in_fp16}, in_float32=["signed", "fp16"])
ERF = Forms("erf", {"three_terms": erf_by_three_terms, "fp16_exp": erf_by_fp16_exp})
SIN, COS = (
    Forms(
        "sin_cos",
        {"fp16_periods": form, "float32_periods": partial(_in_float32, form)},
        in_float32=["fp16_periods", "float32_periods"],
    )
    for form in (sine, cosine)
)
