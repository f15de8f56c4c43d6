"""A reference that breaks each tie as the chip did, so that its outputs compare in place.

A decision turns floats into an order, a selection, a bool or a whole number. Where its keys tie,
either result is right, and what follows may look quite different.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npu_emu.checks.accuracy.judge.masks import is_masked
from npu_emu.checks.accuracy.judge.scales import as_logits, largest_tie, spread
from npu_emu.checks.distances import gap
from npu_emu.compiler.graph import Node
from npu_emu.layout import Tensor
from npu_emu.layout.tensor import as_tensor, to_numpy
from npu_emu.ops import Cast, Op
from npu_emu.ops.convert.ascend_quant import AscendQuant
from npu_emu.ops.core.operands import Tensors, convert_layout
from npu_emu.ops.elementwise.arithmetic import Ceil, Floor, Round, Sign
from npu_emu.ops.tensor.reduction import ArgMaxV2, ArgMin
from npu_emu.ops.tensor.selection import TopKV2
from npu_emu.runtime.compiler import Compiler
from npu_emu.runtime.stepping import Step, Stepper
from npu_emu.target.numerics.dtypes import is_float, is_integer

_RANKINGS = TopKV2, ArgMaxV2, ArgMin
_ROUNDINGS = Floor, Ceil, Round
_HALF_A_UNIT = 0.5
# A kernel's own arithmetic may tip this share of its boxes over an IoU threshold, or one.
_AT_THE_THRESHOLD = 0.1


@dataclass(frozen=True, eq=False)
class Decision:
    """What a node read and gave in the emulation, as origin arrays."""

    operands: Sequence[np.ndarray | None]
    results: Sequence[np.ndarray]


class Decisions(dict[str, list[Decision]]):
    """Observes a run, and keeps its decisions by node name: in a loop, one for each trip."""

    def __call__(self, step: Step) -> None:
        if decides(step.node):
            made = Decision(_arrays(step.inputs), [*map(to_numpy, step.outputs)])
            self.setdefault(step.node.name, []).append(made)


@dataclass(frozen=True)
class Tie:
    """At `node`, ties have changed `changed` of the `items` that it picks, or only their order."""

    node: str
    changed: int
    items: int

    @property
    def share(self) -> float:
        return self.changed / max(self.items, 1)


def decides(node: Node) -> bool:
    op = node.op
    if not isinstance(op, Op) or not any(is_float(value.dtype) for value in node.reads):
        return False
    # The steps of a layer's int8 data are rounding noise, and decide nothing.
    is_discrete = not is_float(node.results[-1].dtype) and not isinstance(op, AscendQuant)
    return is_discrete or isinstance(op, (*_ROUNDINGS, Sign))


class Follower(Stepper):
    """Runs a reference, and takes each of the chip's `decisions` that differs only within a tie.

    Attributes:
        ties: the nodes at which it took another result than its own.
        faults: for a node at which the chip's is wrong, what is wrong.
        parted: for a ranking, another that agrees with it in the reference, and not on the chip.
    """

    def __init__(
        self, compiler: Compiler, feeds: Mapping[str, Any], decisions: Decisions, **options: Any
    ) -> None:
        self._decisions = decisions
        self.ties: dict[str, Tie] = {}
        self.faults: dict[str, str] = {}
        self.parted: dict[str, str] = {}
        self._rankings: dict[bytes, tuple[str, np.ndarray]] = {}
        super().__init__(compiler, feeds, **options)

    def apply(self, op: Op, node: Node, inputs: Tensors) -> Sequence[Tensor]:
        own = super().apply(op, node, inputs)
        made = self._decisions.get(node.name)
        if not (made and decides(node)):
            return own
        operands = _arrays(inputs)
        chip = min(made, key=lambda each: _apart(each.operands, operands))
        if [np.shape(x) for x in chip.operands] != [np.shape(x) for x in operands]:  # type: ignore[arg-type]
            return own
        right = list(map(to_numpy, own))
        if isinstance(op, _RANKINGS):
            taken = self._ranked(op, node, operands[0], right, chip.results[-1])  # type: ignore[arg-type]
        else:
            taken = self._decided(op, node, inputs, chip)
        if _same(taken, right):
            return own
        self.ties[node.onnx_name] = Tie(node.onnx_name, *_changed(op, taken, right))
        return [_like(array, tensor) for array, tensor in zip(taken, own)]

    def _ranked(
        self, op: Op, node: Node, keys: np.ndarray, right: list[np.ndarray], picks: np.ndarray
    ) -> list[np.ndarray]:
        """The chip's picks, if the true keys of all that it confuses are tied."""
        name, axis = node.onnx_name, ranked_axis(op)
        # Rankings that agree in the reference keep their items together, as boxes and labels.
        twin, its_picks = self._rankings.setdefault(right[-1].tobytes(), (name, picks))
        if twin != name and right[-1].size > 1 and not np.array_equal(its_picks, picks):
            self.parted |= {name: twin, twin: name}

        def keys_of(chosen: np.ndarray) -> np.ndarray:
            at = chosen if chosen.ndim == keys.ndim else np.expand_dims(chosen, axis)
            return np.take_along_axis(keys, at, axis)

        wanted, found = keys_of(right[-1]), keys_of(picks)
        if np.array_equal(_within_a_tie(wanted, found, keys, axis), found, equal_nan=True):
            return [found, picks][-len(right) :]
        self.faults[name] = f"confuses keys that are {gap(found, wanted).max():.3g} apart"
        return right

    def _decided(self, op: Op, node: Node, inputs: Tensors, chip: Decision) -> list[np.ndarray]:
        """What the node gives once its operands have moved towards the chip's by at most a tie."""
        run = super().apply

        def results(reach: bool) -> list[np.ndarray]:
            moved = (
                _like(theirs if reach else _towards(op, to_numpy(x), theirs), x)
                if x and theirs is not None and is_float(x.desc.dtype)
                else x
                for x, theirs in zip(inputs, chip.operands)
            )
            return list(map(to_numpy, run(op, node, tuple(moved))))

        taken = results(reach=False)
        if (
            op.suppresses
            and all(is_integer(y.dtype) for y in taken)
            and _same(taken, results(True))
        ):
            changed, items = _changed(op, chip.results, taken)
            if changed <= max(1, _AT_THE_THRESHOLD * items):
                return list(chip.results)
        return taken


def ranked_axis(op: Op) -> int:
    assert isinstance(op, _RANKINGS)
    return op.dim if isinstance(op, TopKV2) else op.dimension


def _towards(op: Op, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    if isinstance(op, (*_ROUNDINGS, Cast)):
        # A whole number is meant exactly, so an index that lands just below it is wrong.
        reach = np.minimum(largest_tie(spread(y[np.isfinite(y)])), _HALF_A_UNIT) * (y % 1 != 0)
        return np.clip(x, y - reach, y + reach)
    return _within_a_tie(y, x, y)


@np.errstate(all="ignore")
def _within_a_tie(
    y: np.ndarray, x: np.ndarray, keys: np.ndarray, axis: int | None = None
) -> np.ndarray:
    """`x`, or the nearest value that ties with `y`, going by the spread of all `keys`."""
    is_live = np.isfinite(keys) & ~is_masked(keys)
    live = keys[is_live].astype(np.float64)
    peak = np.abs(live).max(initial=0)
    is_probability = live.min(initial=0) >= 0 and peak <= 1
    rows = keys.astype(np.float64) if is_live.all() else live
    usual = spread(as_logits(rows) if is_probability else rows, axis if is_live.all() else None)
    if is_probability:
        reach = np.expm1(largest_tie(usual)) * np.maximum(y, 0.01 * peak)
    else:
        reach = largest_tie(usual, min(peak, 1))
    return np.where(np.isfinite(y), np.clip(x, y - reach, y + reach), y)


def _changed(op: Op, x: Sequence[np.ndarray], y: Sequence[np.ndarray]) -> tuple[int, int]:
    """How many of a node's items differ, whatever their order, and how many it has."""
    if isinstance(op, TopKV2):
        both = np.sort(np.concatenate([x[-1], y[-1]], op.dim), op.dim)
        return y[-1].size - int(np.count_nonzero(np.diff(both, axis=op.dim) == 0)), y[-1].size
    if op.selects and y[-1].ndim <= 1:  # Its last result counts what it has selected.
        counts = int(x[-1].sum()), int(y[-1].sum())
        return abs(counts[0] - counts[1]), max(counts)
    # A mask is mostly background.
    return int(np.count_nonzero(x[-1] != y[-1])), int(np.count_nonzero((x[-1] != 0) | (y[-1] != 0)))


def _arrays(tensors: Tensors) -> list[np.ndarray | None]:
    return [to_numpy(x) if x else None for x in tensors]


def _apart(xs: Sequence[np.ndarray | None], ys: Sequence[np.ndarray | None]) -> float:
    pairs = ((x, y) for x, y in zip(xs, ys) if x is not None and y is not None)
    return sum(gap(x, y).sum() if x.shape == y.shape else np.inf for x, y in pairs)


def _same(xs: Sequence[np.ndarray], ys: Sequence[np.ndarray]) -> bool:
    return all(np.array_equal(x, y, equal_nan=is_float(y.dtype)) for x, y in zip(xs, ys))


def _like(array: np.ndarray, tensor: Tensor) -> Tensor:
    return convert_layout(as_tensor(np.asarray(array).astype(tensor.desc.dtype)), tensor.desc)
