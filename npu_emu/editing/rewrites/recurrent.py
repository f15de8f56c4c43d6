"""RNN, which has no parser, and the GRU and LSTM whose options the parser drops, unrolled."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from npu_emu.editing.drafting.rules import Rule
from npu_emu.editing.drafting.site import Operand, Results, Site
from npu_emu.editing.rewrites.control_flow import MOST_TRIPS, pick, stack
from npu_emu.frontend.onnx_io.values import contents, extent, int64s, integers, settled

_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_PLAIN_ACTIVATIONS = {"Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"}
_BIAS, _LENGTHS, _PEEPHOLES = 3, 4, 7


class _Direction:
    """The weights of one direction, by gate, and one step in time."""

    def __init__(self, site: Site, index: int, activations: Sequence[str]) -> None:
        self.site, self._activations = site, activations
        gates = _GATES[site.node.op_type]
        on_input, on_state = (settled(contents(site.input(slot)))[index] for slot in (1, 2))
        biases = np.zeros(2 * len(on_input), on_input.dtype)
        if site.input(_BIAS) is not None:
            biases = settled(contents(site.input(_BIAS)))[index]
        name = f"{site.node.name}/weight"
        self._on_input, self._on_state, self._input_bias, self._state_bias = (
            [site.draft.constant(part.T.copy(), name) for part in np.split(whole, gates)]
            for whole in (on_input, on_state, *np.split(biases, 2))
        )

    def from_input(self, gate: int, x: Operand) -> ir.Value:
        product = self.site.op("MatMul", x, self._on_input[gate])
        return self.site.op("Add", product, self._input_bias[gate])

    def from_state(self, gate: int, h: Operand) -> ir.Value:
        product = self.site.op("MatMul", h, self._on_state[gate])
        return self.site.op("Add", product, self._state_bias[gate])

    def gate(self, activation: int, *terms: Operand) -> ir.Value:
        site, bound = self.site, self.site.get("clip")
        total = site.op("Add", *terms)
        if bound is not None:
            total = site.op("Clip", total, site.scalar(-bound), site.scalar(bound))
        return site.op(self._activations[activation], total)

    def step(self, fed: Sequence[ir.Value], state: Sequence[Operand]) -> list[Operand]:
        """`fed` has the input's share of each gate."""
        op, h = self.site.op, state[0]
        if self.site.node.op_type == "RNN":
            return [self.gate(0, fed[0], self.from_state(0, h))]
        if self.site.node.op_type == "LSTM":
            i, o, f, new = (self.gate(at // 3, fed[at], self.from_state(at, h)) for at in range(4))
            c = op("Add", op("Mul", f, state[1]), op("Mul", i, new))
            return [op("Mul", o, op(self._activations[2], c)), c]
        update, reset = (self.gate(0, fed[at], self.from_state(at, h)) for at in range(2))
        if self.site.get("linear_before_reset"):
            new = self.gate(1, fed[2], op("Mul", reset, self.from_state(2, h)))
        else:
            new = self.gate(1, fed[2], self.from_state(2, op("Mul", reset, h)))
        rest = op("Sub", self.site.scalar(1), update)
        return [op("Add", op("Mul", rest, new), op("Mul", update, h))]


def _batch_first(site: Site) -> Results | None:
    if not site.get("layout"):
        return None

    def swapped(x: ir.Value | None, perm: Sequence[int] = (1, 0, 2)) -> ir.Value | None:
        return site.op("Transpose", x, perm=list(perm)) if x is not None and x.name else None

    inputs = [swapped(x) if at in (0, 5, 6) else x for at, x in enumerate(site.node.inputs)]
    sequence, *states = site.again(*inputs, layout=None)
    return [swapped(sequence, (2, 0, 1, 3)), *map(swapped, states)]


def _unrolled(site: Site) -> Results | None:
    x, op_type, direction = site.input(0), site.node.op_type, site.get("direction", "forward")
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    usual = _ACTIVATIONS[op_type] * len(backwards)
    activations = [name.capitalize() for name in site.get("activations") or usual][: len(usual)]
    has_options = site.get("clip") is not None or site.get("linear_before_reset")
    if op_type != "RNN" and activations == usual and not has_options:
        return None
    steps, lengths = extent(x, 0), site.input(_LENGTHS)
    if (
        not (0 < steps <= MOST_TRIPS and _PLAIN_ACTIVATIONS.issuperset(activations))
        or (lengths is not None and set(integers(lengths)) != {steps})
        or site.input(_PEEPHOLES) is not None
        or site.get("input_forget")
    ):
        return None
    sequences, finals, count = [], [], len(_ACTIVATIONS[op_type])
    for index, is_backward in enumerate(backwards):
        cell = _Direction(site, index, activations[index * count :])
        fed = [cell.from_input(gate, x) for gate in range(_GATES[op_type])]
        state, hidden = _first_state(site, index), {}
        order: Callable = reversed if is_backward else iter
        for time in order(range(steps)):
            state = cell.step([pick(site, share, time) for share in fed], state)
            hidden[time] = state[0]
        sequences.append(stack(site, [hidden[time] for time in range(steps)], 0))
        finals.append(state)
    return [stack(site, sequences, 1), *(stack(site, states, 0) for states in zip(*finals))]


def _first_state(site: Site, index: int) -> list[Operand]:
    """A row of zeros stands for a whole batch of them."""
    zeros = np.broadcast_to(site.scalar(0), int64s(1, extent(site.input(2), -1))).copy()
    given = map(site.input, (5, 6) if site.node.op_type == "LSTM" else (5,))
    return [zeros if state is None else pick(site, state, index) for state in given]


RULES = (
    Rule("GRU LSTM RNN", "attribute", "layout is applied by Transposes", _batch_first),
    Rule("GRU LSTM RNN", "replace", "unrolled into MatMuls and gates", _unrolled),
)
