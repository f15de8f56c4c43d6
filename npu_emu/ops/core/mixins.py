"""Bases for the few operators whose calls are out of the ordinary."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

from npu_emu._base.frozen import set_fields
from npu_emu.layout import Tensor
from npu_emu.ops.core.calling import flatten_lists
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs, Tensors
from npu_emu.target.numerics import Numerics


class WithLists(Op):
    """The inputs at `list_inputs` may be lists.

    It has a field `list_lengths`, which a call fills, and its methods get all tensors in one row;
    see `calling.grouped`.
    """

    list_inputs: ClassVar[tuple[int, ...]]

    def with_operands(self, /, *inputs: Any, **named: Any) -> tuple[Self, Sequence[Any]]:
        _, row = super().with_operands(*inputs, **named)
        flat, lengths = flatten_lists(row, self.list_inputs)
        has_lists = len(flat) > len(row)
        return replace(self, list_lengths=lengths) if has_lists else self, flat  # type: ignore[call-arg]


class WithUnusedOutputs(Op):
    """The device leaves some of its outputs empty, and a call gives None at their positions."""

    def unused_outputs(self, *inputs: Any) -> Collection[int]:
        """List them, given its TensorDescs. The kernel, and every other position, skips them."""
        raise NotImplementedError

    def as_returned(self, outputs: Sequence[Tensor | None], inputs: Descs) -> Any:
        returned = list(outputs)
        for at in sorted(self.unused_outputs(*inputs)):
            returned.insert(at, None)
        return super().as_returned(returned, inputs)


class WithBlockedTwin(Op):
    """Its kernel unpacks for speed, and `blocked_kernel` computes on the blocks as they lie."""

    runs_blocked: ClassVar[bool] = False

    def blocked_kernel(self, *inputs: Any, numerics: Numerics) -> Tensor | Sequence[Tensor]:
        raise NotImplementedError

    def blocked(self) -> Self:
        twin = copy.copy(self)
        set_fields(twin, runs_blocked=True)
        return twin

    def unrounded(self, inputs: Tensors, numerics: Numerics) -> Tensor | Sequence[Tensor]:
        kernel = self.blocked_kernel if self.runs_blocked else self.kernel
        return kernel(*inputs, numerics=numerics)


def with_kernel_of(original: Op, op: Op) -> Op:
    """`op`, which was derived from `original`, as a blocked twin if that is one."""
    return op.blocked() if isinstance(original, WithBlockedTwin) and original.runs_blocked else op
