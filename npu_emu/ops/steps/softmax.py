"""The forms of softmax and log-softmax. Each takes the logits less their row's largest."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from npu_emu._base.jax_internals import materialised
from npu_emu.ops.core.forms import Forms
from npu_emu.ops.core.vector_unit import VectorUnit
from npu_emu.ops.steps.sums import Rows

Total = Callable[[Array], Array]
"""Sums the exponentials of each row in float32."""


def softmax_of_fp16_shift(unit: VectorUnit, total: Total, shifted: Array) -> Array:
    weights = jnp.exp(unit.round(shifted))
    return weights / total(weights)


def softmax_by_fp16_exp(unit: VectorUnit, total: Total, shifted: Array) -> Array:
    weights = unit.exp(unit.round(shifted))
    return weights / total(weights)


def softmax_by_estimate(unit: VectorUnit, total: Total, shifted: Array) -> Array:
    weights = jnp.exp(unit.round(shifted))
    return weights * materialised(unit.wide.estimate(total(weights)))


def softmax_refined(unit: VectorUnit, total: Total, shifted: Array) -> Array:
    weights = jnp.exp(unit.round(shifted))
    return weights * materialised(unit.wide.refined(total(weights)))


def log_of_sum(unit: VectorUnit, rows: Rows, shifted: Array) -> Array:
    """The sum holds the top class's 1, which hides what is under 6e-8."""
    return shifted - jnp.log(rows.sum(jnp.exp(shifted)))


def log_softmax_in_fp16(unit: VectorUnit, rows: Rows, shifted: Array) -> Array:
    shifted = unit.round(shifted)
    return shifted - unit.log(rows.fp16_sum(unit, unit.exp(shifted)))


SOFTMAX = Forms(
    "softmax",
    {
        "fp16_shift": softmax_of_fp16_shift,
        "fp16_exp": softmax_by_fp16_exp,
        "estimate": softmax_by_estimate,
        "refined": softmax_refined,
    },
)
LOG_SOFTMAX = Forms(
    "log_softmax",
    {"log_of_sum": log_of_sum, "fp16": log_softmax_in_fp16},
    in_float32=["log_of_sum", "fp16"],
)
