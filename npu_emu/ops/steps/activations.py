"""The forms of the activations."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from npu_emu.ops.core.forms import Forms
from npu_emu.ops.core.vector_unit import VectorUnit
from npu_emu.ops.steps.functions import div_by_reciprocal

_LEAST_NORMAL = 2.0**-14
_LARGEST_EXPONENT = 11.089
_GELU_SLOPE, _GELU_CUBIC = math.sqrt(8 / math.pi), 0.044715


def sigmoid_by_estimate(unit: VectorUnit, x: Array) -> Array:
    return unit.estimate(unit.add(unit.exp(-x), 1))


def sigmoid_refined(unit: VectorUnit, x: Array) -> Array:
    return unit.refined(unit.add(unit.exp(-x), 1))


def sigmoid_by_division(unit: VectorUnit, x: Array) -> Array:
    return unit.div(1, unit.add(unit.exp(-x), 1))


def sigmoid_by_polynomial(unit: VectorUnit, x: Array) -> Array:
    slope = unit.polynomial(unit.mul(x, x), (0.000207697530, -0.0102459298, 0.229270815))
    return jnp.clip(unit.add(unit.mul(x, slope), 0.5), 0, 1)


def _mish_denominator(unit: VectorUnit, x: Array) -> Array:
    """s, such that tanh(softplus(x)) = 1 - 2 / s."""
    raised = unit.add(unit.exp(x), 1)
    return unit.add(unit.mul(raised, raised), 1)


def mish_by_estimate(unit: VectorUnit, x: Array) -> Array:
    """The estimate of 1/2 is too small, so very negative x give x / 512."""
    return x * unit.sub(1, 2 * unit.estimate(_mish_denominator(unit, x)))


def mish_refined(unit: VectorUnit, x: Array) -> Array:
    return x * unit.sub(1, 2 * unit.refined(_mish_denominator(unit, x)))


def mish_by_division(unit: VectorUnit, x: Array) -> Array:
    return x * unit.sub(1, unit.div(2, _mish_denominator(unit, x)))


def tanh_gelu(x: Array) -> Array:
    """(1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel."""
    return x * jax.nn.sigmoid(_GELU_SLOPE * (x + _GELU_CUBIC * x**3))


def gelu_in_fp16(unit: VectorUnit, x: Array) -> Array:
    """The tanh form, arranged so that no exponential exceeds 1."""
    cubic = unit.mul(unit.mul(unit.mul(x, x), x), _GELU_CUBIC)
    logit = unit.mul(unit.add(x, cubic), _GELU_SLOPE)
    damped = div_by_reciprocal(unit, x, unit.add(unit.exp(-jnp.abs(logit)), 1))
    return damped * unit.exp(jnp.minimum(logit, 0))


def gelu_by_parabola(unit: VectorUnit, x: Array) -> Array:
    """A clipped parabola stands in for erf."""
    reach = unit.constant(1.769)
    distance = unit.sub(jnp.minimum(jnp.abs(unit.mul(x, math.sqrt(0.5))), reach), reach)
    half_erf = unit.sub(0.5, unit.mul(unit.mul(distance, distance), 0.1444))
    return x * unit.add(jnp.sign(x) * half_erf, 0.5)


def tanh_in_fp16(unit: VectorUnit, x: Array) -> Array:
    size = jnp.abs(x)
    decay = unit.exp(unit.mul(size, -2))
    below = unit.mul(unit.add(decay, 1), unit.add(size, _LEAST_NORMAL))
    return div_by_reciprocal(unit, unit.sub(x, unit.mul(x, decay)), below)


def softplus_in_fp16(unit: VectorUnit, x: Array) -> Array:
    """The softplus of each half of x, of which one is that of 0."""
    upper, lower = jnp.maximum(x, 0), jnp.minimum(x, 0)
    of_upper = unit.add(unit.log(unit.add(unit.exp(-upper), 1)), upper)
    of_lower = unit.log(unit.add(unit.exp(lower), 1))
    return unit.sub(unit.add(of_upper, of_lower), math.log(2))


def elu_in_fp16(unit: VectorUnit, x: Array, alpha: float, scale: float, rate: float) -> Array:
    lower = unit.sub(unit.exp(unit.mul(jnp.minimum(x, 0), rate)), 1)
    return unit.mul(unit.add(jnp.maximum(x, 0), unit.mul(lower, alpha)), scale)


def swish_by_fp16_exp(unit: VectorUnit, x: Array, scale: float) -> Array:
    exponent = jnp.minimum(unit.mul(x, -scale), unit.constant(_LARGEST_EXPONENT))
    return x / (1 + unit.exp(exponent))


def leaky_relu_by_fp16_slope(unit: VectorUnit, x: Array, slope: float) -> Array:
    return jnp.where(x > 0, x, x * unit.constant(slope))


SIGMOID = Forms(
    "sigmoid",
    {
        "estimate": sigmoid_by_estimate,
        "refined": sigmoid_refined,
        "division": sigmoid_by_division,
        "polynomial": sigmoid_by_polynomial,
    },
    in_float32=["polynomial"],
)
MISH = Forms(
    "mish",
    {"estimate": mish_by_estimate, "refined": mish_refined, "division": mish_by_division},
    in_float32=["estimate"],
)
GELU = Forms(
    "gelu",
    {"tanh": lambda _, x: tanh_gelu(x), "fp16": gelu_in_fp16, "parabola": gelu_by_parabola},
    in_float32=["parabola"],
)
TANH = Forms("tanh", {"fp16": tanh_in_fp16})
SOFTPLUS = Forms("softplus", {"fp16": softplus_in_fp16})
ELU = Forms("elu", {"fp16": elu_in_fp16})
SWISH = Forms("swish", {"fp16_exp": swish_by_fp16_exp})
LEAKY_RELU = Forms("leaky_relu", {"fp16_slope": leaky_relu_by_fp16_slope})
