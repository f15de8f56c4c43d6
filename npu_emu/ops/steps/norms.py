"""The forms of the normalisations."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from npu_emu._base.jax_internals import materialised
from npu_emu.ops.core.forms import Forms
from npu_emu.ops.core.vector_unit import VectorUnit
from npu_emu.ops.steps.sums import Rows
from npu_emu.target.numerics import exact

Normalised = tuple[Array, Array, Array]
"""y, and the mean and the variance that gave it."""


class LayerNormOperands(NamedTuple):
    """Device data. `mean` and `variance` are the formula's, and of whole rows even in a tile."""

    x: Array
    mean: Array
    variance: Array
    gamma: Array
    beta: Array | None

    def affine(self, standard: Array) -> Array:
        return standard * self.gamma if self.beta is None else standard * self.gamma + self.beta

    def about_fp16_mean(self, unit: VectorUnit) -> tuple[Array, Array]:
        """The rounded mean, and the mean square of the distances from that."""
        mean = unit.round(self.mean)
        return mean, self.variance + jnp.square(self.mean - mean)


def layer_norm_by_fp16_variance(
    unit: VectorUnit, rows: Rows, epsilon: float, given: LayerNormOperands
) -> Normalised:
    mean, variance = given.about_fp16_mean(unit)
    variance = unit.round(variance)
    return given.affine((given.x - mean) * lax.rsqrt(variance + epsilon)), mean, variance


def layer_norm_by_fp16_scale(
    unit: VectorUnit, rows: Rows, epsilon: float, given: LayerNormOperands
) -> Normalised:
    """LayerNormV3 narrows the reciprocal of the deviation, and not the variance."""
    mean, variance = given.about_fp16_mean(unit)
    scale = unit.round(lax.rsqrt(variance + epsilon))
    return given.affine((given.x - mean) * scale), mean, variance


def layer_norm_by_raw_moments(
    unit: VectorUnit, rows: Rows, epsilon: float, given: LayerNormOperands
) -> Normalised:
    variance = given.variance
    if rows.own_length == rows.length:
        variance = variance_of_raw_moments(unit, lambda x: rows.sum(x) / rows.length, given.x)
    standard = (given.x - given.mean) * lax.rsqrt(variance + epsilon)
    return given.affine(standard), given.mean, variance


def layer_norm_in_fp16(
    unit: VectorUnit, rows: Rows, epsilon: float, given: LayerNormOperands
) -> Normalised:
    if rows.own_length == rows.length:
        mean = rows.fp16_sum(unit, unit.mul(given.x, 1 / rows.length))
        centred = unit.sub(given.x, mean)
        variance = rows.fp16_sum(unit, unit.mul(unit.mul(centred, centred), 1 / rows.length))
    else:  # The running statistics of tiles are float32 sums.
        mean, variance = map(unit.round, given.about_fp16_mean(unit))
        centred = unit.sub(given.x, mean)
    scale = unit.exp(unit.mul(unit.log(unit.add(variance, epsilon)), -0.5))
    y = unit.mul(unit.mul(centred, scale), given.gamma)
    return y if given.beta is None else y + given.beta, mean, variance


def variance_of_raw_moments(unit: VectorUnit, mean: Callable[[Array], Array], x: Array) -> Array:
    """E[x^2] - E[x]^2 in float32, which cancels where the mean is large."""
    first = mean(x)
    return jnp.maximum(mean(x * x) - exact.multiply(first, first), 0)


def rsqrt_by_estimate(unit: VectorUnit, x: Array) -> Array:
    return unit.wide.estimate_rsqrt(x)


def add_then_scale(
    unit: VectorUnit, spread: Callable[[Array], Array], x: Array, scale: Array, shift: Array
) -> Array:
    """x * scale + shift as (x + shift / scale) * scale. `spread` lays a vector out by channel."""
    addend = jnp.where(shift == 0, 0, exact.divide(shift, scale))
    addend, factor = (spread(materialised(unit.round(each))) for each in (addend, scale))
    return unit.add(x, addend) * factor


LAYER_NORM = Forms(
    "layer_norm",
    {
        "fp16_variance": layer_norm_by_fp16_variance,
        "fp16_scale": layer_norm_by_fp16_scale,
        "raw_moments": layer_norm_by_raw_moments,
        "fp16": layer_norm_in_fp16,
    },
)
GROUP_NORM = Forms("group_norm", {"raw_moments": variance_of_raw_moments})
INSTANCE_NORM = Forms("instance_norm", {"estimate": rsqrt_by_estimate}, in_float32=["estimate"])
BATCH_NORM = Forms("batch_norm", {"add_then_scale": add_then_scale})
