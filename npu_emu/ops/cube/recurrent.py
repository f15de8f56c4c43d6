"""RNN, GRU and LSTM layers, on ND tensors, with ONNX's order of inputs and gates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax.numpy as jnp
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.forms import WithForms, by_steps
from npu_emu.ops.core.lanes import promoted
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs, descs_of
from npu_emu.ops.cube.einsum import cube_operand
from npu_emu.ops.steps.recurrent import GRU, LSTM, CellSteps
from npu_emu.ops.tensor.positions import bad_length
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.numerics import Numerics

Direction = Literal["forward", "reverse", "bidirectional"]
States = tuple[Array, ...]


@dataclass(frozen=True)
class _Pass:
    """The weights and activations of one direction: r is (H, gates * H), and bias (gates, H)."""

    multiply: Callable[[Array, Array], Array]
    activations: Sequence[Op]
    clip: float | None
    r: Array
    bias: Array
    peepholes: Array | None
    steps: CellSteps

    def recur(self, h: Array) -> Array:
        """h (B, H) times R, plus R's bias, as (gates, B, H)."""
        return self.multiply(h, self.r) + self.bias[:, None]

    def activate(self, which: int, x: Array) -> Array:
        clipped = x if self.clip is None else jnp.clip(x, -self.clip, self.clip)
        return self.unclipped(which, clipped)

    def unclipped(self, which: int, x: Array) -> Array:
        op = self.activations[which]
        own = dict(self.steps.activations).get(op.op_type)
        return self.steps.gate(by_steps(op.compute(x), own, x))


@dataclass(frozen=True)
class _Recurrent(Op):
    """x (T, B, I), w (D, gates * H, I), r (D, gates * H, H), and optionally b (D, 2 * gates * H),
    lengths (B,) and initial states (D, B, H), give y (T, D, B, H) and the final states.

    D counts the directions, and `activations` lists the elementwise ops of each in turn. The
    cube reads h in the dtype of x at every step. What else is rounded depends on the chip.
    """

    activations: Sequence[Op]
    direction: Direction = "forward"
    clip: float | None = None

    unit = "cube"
    bias_input = 3
    gates: ClassVar[int]
    states: ClassVar[int] = 1

    transcendental = True

    def step(self, cell: _Pass, projected: Array, *states: Array) -> States:
        """Give the next states, h first. `projected` is x W plus W's bias, as (gates, B, H)."""
        raise NotImplementedError

    def cell_steps(self, inputs: Descs, numerics: Numerics) -> CellSteps:
        steps = self.steps(inputs, numerics) if isinstance(self, WithForms) else None
        return steps() if steps else CellSteps()

    def kernel(self, *inputs: Tensor | None, numerics: Numerics) -> list[Tensor]:
        x, w, r, b, lengths, *initial, peepholes = self._checked(self.arrays(inputs, numerics))
        dtype = inputs[0].data.dtype  # type: ignore[union-attr]
        steps, directions, hidden = len(x), len(r), r.shape[-1]
        times, lengths = promoted(jnp.arange(steps, dtype=jnp.int32), lengths)
        running = (times[:, None] < lengths[None])[..., None]

        def multiply(rows: Array, weights: Array) -> Array:
            read = cube_operand(numerics.round(rows, dtype), numerics)
            product = jnp.dot(read, weights, precision=lax.Precision.HIGHEST)
            return jnp.moveaxis(product.reshape(*rows.shape[:-1], -1, hidden), -2, -3)

        def sweep(d: int) -> tuple[Array, ...]:
            count = len(self.activations) // directions
            w_bias, r_bias = b[d].reshape(2, self.gates, hidden)
            cell = _Pass(
                multiply,
                self.activations[d * count : (d + 1) * count],
                self.clip,
                cube_operand(r[d], numerics).T,
                r_bias,
                None if peepholes is None else peepholes[d].reshape(3, 1, hidden),
                self.cell_steps(descs_of(inputs), numerics),
            )

            def advance(states: States, now: tuple[Array, Array]) -> tuple[States, Array]:
                projected, runs = now
                new = self.step(cell, projected, *states)
                kept = tuple(jnp.where(runs, *pair) for pair in zip(new, states))
                return kept, jnp.where(runs, new[0], 0)

            projected = multiply(x, cube_operand(w[d], numerics).T) + w_bias[None, :, None]
            start, reverse = (
                tuple(state[d] for state in initial),
                bool(d) or self.direction == "reverse",
            )
            final, y = lax.scan(advance, start, (projected, running), reverse=reverse)
            return y, *(jnp.where(lengths[:, None] > 0, state, 0) for state in final)

        y, *final = zip(*map(sweep, range(directions)))
        return [as_tensor(jnp.stack(y, 1)), *(as_tensor(jnp.stack(state)) for state in final)]

    def _checked(self, given: Sequence[Any]) -> list[Array]:
        """Check the inputs' shapes and fill in absent ones. The peepholes come last, or None."""
        x, _, r = given[:3]
        require(x.ndim == r.ndim == 3, f"x and r have 3 axes, not shapes {x.shape} and {r.shape}")
        (steps, batch, size), hidden = x.shape, r.shape[-1]
        directions, rows = 2 if self.direction == "bidirectional" else 1, self.gates * hidden
        shapes = {
            "x": x.shape,
            "w": (directions, rows, size),
            "r": (directions, rows, hidden),
            "b": (directions, 2 * rows),
            "lengths": (batch,),
            **dict.fromkeys(["initial_h", "initial_c"][: self.states], (directions, batch, hidden)),
            "p": (directions, 3 * hidden),
        }
        arrays = {name: jnp.zeros(shape, x.dtype) for name, shape in shapes.items()}
        arrays |= {"lengths": jnp.full(batch, steps, jnp.int32), "p": None}  # type: ignore[dict-item]
        for (name, shape), array in zip(shapes.items(), given):
            if array is not None:
                require(array.shape == shape, f"{name} must have shape {shape}, not {array.shape}")
                arrays[name] = array
        return list(arrays.values())

    def bad_index(self, x: Tensor, *others: Tensor | None) -> Array | None:
        lengths = others[3] if others[3:] else None
        return bad_length(lengths.data, x.desc.origin_shape[0]) if lengths else None

    def cuts(self, *inputs: TensorDesc | None) -> list[Cut]:
        batch_axes = {0: 1, 4: 0, 5: 1, 6: 1}
        related = {at: (batch_axes[at],) for at, x in enumerate(inputs) if x and at in batch_axes}
        results = {0: (2,)} | dict.fromkeys(range(1, 1 + self.states), (1,))
        return [Cut(AxisType.ELEMENTWISE, related, results)]


class RNN(_Recurrent):
    """h = f(x W + h R + biases)."""

    gates = 1

    def step(self, cell: _Pass, projected: Array, h: Array) -> States:
        return (cell.activate(0, projected + cell.recur(h))[0],)


@dataclass(frozen=True)
class CommonGRU(_Recurrent, WithForms):
    """Gates update, reset and new. Reset scales h, or h R + bias if `linear_before_reset`."""

    linear_before_reset: bool = False

    forms, gates = GRU, 3

    def step(self, cell: _Pass, projected: Array, h: Array) -> States:
        sums = cell.recur(h)
        update, reset = cell.activate(0, projected[:2] + sums[:2])
        if self.linear_before_reset:
            recalled = reset * cell.steps.gate(sums[2])
        else:
            recalled = cell.steps.gate(cell.recur(reset * h)[2])
        candidate = cell.activate(1, projected[2] + recalled)
        return (cell.steps.state((1 - update) * candidate + update * h),)


@dataclass(frozen=True)
class CommonLSTM(_Recurrent, WithForms):
    """Gates input, output, forget and cell. After the two states come peepholes (D, 3 * H).

    With `input_forget`, the forget gate is 1 minus the input gate.
    """

    input_forget: bool = False

    forms, gates, states = LSTM, 4, 2

    def step(self, cell: _Pass, projected: Array, h: Array, c: Array) -> States:
        sums = projected + cell.recur(h)

        def gate(at: int, c: Array) -> Array:
            seen = 0 if cell.peepholes is None else cell.peepholes[at] * c
            return cell.activate(0, sums[at] + seen)

        admitted = gate(0, c)
        kept = 1 - admitted if self.input_forget else gate(2, c)
        c = cell.steps.state(kept * c + admitted * cell.activate(1, sums[3]))
        return cell.steps.state(gate(1, c) * cell.unclipped(2, c)), c
