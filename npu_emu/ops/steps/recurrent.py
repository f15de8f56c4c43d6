"""The forms of LSTM and GRU, which say what a cell rounds at each step."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from npu_emu.ops.core.forms import Forms, by_steps
from npu_emu.ops.core.vector_unit import VectorUnit

Step = Callable[[Array], Array]


class CellSteps(NamedTuple):
    """By default, nothing is rounded.

    Attributes:
        state, gate: round a state, and a gate or a candidate.
        activations: by op type, the steps that replace an activation's formula.
    """

    state: Step = lambda x: x
    gate: Step = lambda x: x
    activations: tuple[tuple[str, Step], ...] = ()


def _rounded(unit: VectorUnit, x: Array) -> Array:
    return by_steps(x, unit.round, x)


def fp16_state(unit: VectorUnit) -> CellSteps:
    return CellSteps(partial(_rounded, unit))


def fp16_gates(unit: VectorUnit) -> CellSteps:
    return CellSteps(partial(_rounded, unit), partial(_rounded, unit))


def fp16_gates_and_exp(unit: VectorUnit) -> CellSteps:
    def sigmoid(x: Array) -> Array:
        return 1 / (1 + unit.exp(unit.round(-x)))

    def tanh(x: Array) -> Array:
        decay = unit.exp(unit.round(-2 * jnp.abs(x)))
        return jnp.sign(x) * (1 - decay) / (1 + decay)

    return fp16_gates(unit)._replace(activations=(("Sigmoid", sigmoid), ("Tanh", tanh)))


LSTM = Forms("lstm", {"fp16_gates": fp16_gates, "fp16_exp": fp16_gates_and_exp})
GRU = Forms("gru", {"fp16_state": fp16_state, "fp16_gates": fp16_gates})
