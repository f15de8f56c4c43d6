"""Arithmetic that XLA cannot rewrite into something that rounds differently.

Each function hides an operand behind a select on NaN. The select never changes a result, still
fuses with its neighbours, and is opaque to the simplifier.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def divide(x: Array, divisor: ArrayLike) -> Array:
    """IEEE division. XLA would multiply by the reciprocal of a constant or broadcast divisor."""
    if isinstance(divisor, int) and divisor.bit_count() == 1:  # Its reciprocal is exact.
        return x / divisor
    return x / jnp.where(jnp.isnan(x), x, divisor)


def reciprocal(x: Array) -> Array:
    """IEEE 1 / x. XLA would merge it with a root or a quotient that makes `x`."""
    return divide(jnp.where(jnp.isnan(x), x, 1), x)


def multiply(x: Array, factor: ArrayLike) -> Array:
    """A product that is rounded before a following addition. XLA would fuse the two."""
    product = x * factor
    # A select on `x` would be lifted out of the loop where that is broadcast.
    return jnp.where(jnp.isnan(product), jnp.nan, product)
