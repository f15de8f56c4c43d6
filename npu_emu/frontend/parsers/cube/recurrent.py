"""RNN, GRU and LSTM."""

from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from typing import Any

from npu_emu.compiler.graph import Value
from npu_emu.errors import require, unknown
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.registry import parser
from npu_emu.frontend.schema import Floats, Strings
from npu_emu.ops import Op, Transpose
from npu_emu.ops.cube.recurrent import RNN, CommonGRU, CommonLSTM, Direction
from npu_emu.ops.elementwise import arithmetic
from npu_emu.ops.elementwise.activations import (
    Affine,
    Elu,
    HardSigmoid,
    LeakyRelu,
    ScaledTanh,
    ThresholdedRelu,
)

# Each with the number of parameters that it takes: none, alpha, or alpha and beta.
_ACTIVATIONS: dict[str, tuple[type[Op], int]] = {
    "affine": (Affine, 2),
    "elu": (Elu, 1),
    "hardsigmoid": (HardSigmoid, 2),
    "leakyrelu": (LeakyRelu, 1),
    "relu": (arithmetic.Relu, 0),
    "scaledtanh": (ScaledTanh, 2),
    "sigmoid": (arithmetic.Sigmoid, 0),
    "softplus": (arithmetic.Softplus, 0),
    "softsign": (arithmetic.Softsign, 0),
    "tanh": (arithmetic.Tanh, 0),
    "thresholdedrelu": (ThresholdedRelu, 1),
}
_SWAP_BATCH = Transpose((1, 0, 2))


def _activations(names: Sequence[str], alphas: Floats, betas: Floats) -> list[Op]:
    """Build the activations. Each takes the next alpha and beta only if it has that parameter."""
    queues, found = (list(alphas), list(betas)), []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise unknown("activation", name, _ACTIVATIONS)
        op, count = _ACTIVATIONS[name.lower()]
        defaults = astuple(op())
        found.append(op(*(q.pop(0) if q else x for q, x in zip(queues[:count], defaults))))
    return found


def _register(op_type: str, make: Any, defaults: Strings) -> None:
    @parser(op_type)
    def layer(
        node: Emitter,
        x: Value,
        w: Value,
        r: Value,
        *optional: Value | None,
        activation_alpha: Floats = (),
        activation_beta: Floats = (),
        activations: Strings = (),
        clip: float | None = None,
        direction: Direction = "forward",
        hidden_size: int | None = None,
        input_forget: bool = False,
        layout: bool = False,
        linear_before_reset: bool = False,
    ) -> tuple[Value, ...]:
        require(hidden_size in (None, r.shape[-1]), f"hidden_size does not fit R {r.shape}")
        usual = (*defaults, *defaults) if direction == "bidirectional" else defaults
        names = (activations or usual)[: len(usual)]
        require(len(names) == len(usual), f"it takes {len(usual)} activations, not {activations}")
        variant = {"input_forget": input_forget, "linear_before_reset": linear_before_reset}
        op = make(
            _activations(names, activation_alpha, activation_beta),
            direction,
            clip,
            **{name: True for name, given in variant.items() if given},
        )
        if not layout:
            return node.emit(op, x, w, r, *optional)
        swap = partial(node.emit, _SWAP_BATCH)
        swapped = (v and (swap(v) if v.rank == 3 else v) for v in optional)
        y, *states = node.emit(op, swap(x), w, r, *swapped)
        return node.emit(Transpose((2, 0, 1, 3)), y), *map(swap, states)


_register("RNN", RNN, ("Tanh",))
_register("GRU", CommonGRU, ("Sigmoid", "Tanh"))
_register("LSTM", CommonLSTM, ("Sigmoid", "Tanh", "Tanh"))
