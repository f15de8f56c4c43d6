"""Activations that have attributes. Each is one operator."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from npu_emu.ops.core.broadcasting import Elementwise, ElementwiseWithForms
from npu_emu.ops.steps.activations import ELU, GELU, LEAKY_RELU, SWISH, tanh_gelu
from npu_emu.target.numerics.dtypes import is_float


@dataclass(frozen=True)
class LeakyRelu(ElementwiseWithForms):
    """x if x > 0, else negative_slope * x."""

    negative_slope: float = 0.01

    forms = LEAKY_RELU

    def compute(self, x: Array) -> Array:
        return jnp.where(x > 0, x, self.negative_slope * x)


@dataclass(frozen=True)
class Elu(ElementwiseWithForms):
    """scale * (x if x > 0, else alpha * (exp(input_scale * x) - 1)), which covers Selu and Celu."""

    alpha: float = 1.0
    scale: float = 1.0
    input_scale: float = 1.0

    forms = ELU
    transcendental = True

    def compute(self, x: Array) -> Array:
        # exp must not see a large x even where it is not chosen: 0 * inf in the gradient is NaN.
        negative = self.alpha * jnp.expm1(self.input_scale * jnp.where(x > 0, 0, x))
        return self.scale * jnp.where(x > 0, x, negative)


@dataclass(frozen=True)
class ThresholdedRelu(Elementwise):
    """x if x > alpha, else 0."""

    alpha: float = 1.0

    def compute(self, x: Array) -> Array:
        return jnp.where(x > self.alpha, x, 0)


@dataclass(frozen=True)
class Shrink(Elementwise):
    """x, moved towards 0 by `bias`, if |x| > lambd; else 0."""

    lambd: float = 0.5
    bias: float = 0.0

    def compute(self, x: Array) -> Array:
        real = x if is_float(x.dtype) else x.astype(float)
        above = jnp.where(real > self.lambd, real - self.bias, 0)
        return jnp.where(real < -self.lambd, real + self.bias, above).astype(x.dtype)


@dataclass(frozen=True)
class HardSigmoid(Elementwise):
    """alpha * x + beta, clamped to 0 .. 1."""

    alpha: float = 0.2
    beta: float = 0.5

    def compute(self, x: Array) -> Array:
        return jnp.clip(self.alpha * x + self.beta, 0, 1)


@dataclass(frozen=True)
class Swish(ElementwiseWithForms):
    """x * sigmoid(scale * x)."""

    scale: float = 1.0

    forms = SWISH
    transcendental = True

    def compute(self, x: Array) -> Array:
        return x * jax.nn.sigmoid(self.scale * x)


@dataclass(frozen=True)
class Gelu(ElementwiseWithForms):
    """x * Phi(x), or its tanh approximation, which is the only one that a chip has."""

    approximate: bool = False

    forms, step_attributes = GELU, ()
    transcendental = True

    def compute(self, x: Array) -> Array:
        if self.approximate:
            return tanh_gelu(x)
        return 0.5 * x * (1 + lax.erf(x * math.sqrt(0.5)))


@dataclass(frozen=True)
class Affine(Elementwise):
    """alpha * x + beta."""

    alpha: float = 1.0
    beta: float = 0.0

    def compute(self, x: Array) -> Array:
        return self.alpha * x + self.beta


@dataclass(frozen=True)
class ScaledTanh(Elementwise):
    """alpha * tanh(beta * x)."""

    alpha: float = 1.0
    beta: float = 1.0

    transcendental = True

    def compute(self, x: Array) -> Array:
        return self.alpha * jnp.tanh(self.beta * x)
