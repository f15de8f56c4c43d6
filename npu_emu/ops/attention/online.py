"""The forward operators as online reductions over their keys."""

from collections.abc import Sequence
from dataclasses import dataclass

from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.attention.base import Attention
from npu_emu.ops.attention.forward import Running, merged, normalised, running_statistics
from npu_emu.ops.attention.problem import AttentionProblem
from npu_emu.ops.attention.shapes import join_heads
from npu_emu.ops.core.online import Statistics
from npu_emu.ops.core.operands import Tensors
from npu_emu.slicing import Cut
from npu_emu.target.numerics import Numerics


@dataclass(frozen=True)
class ForwardAttention(Attention):
    """An `OnlineReduction` whose statistics are m and l, (B, N, Sq, 1), and o, (B, N, Sq, Dv)."""

    def online_cuts(self, *inputs: TensorDesc | None) -> list[Cut]:
        cutting = self._cutting(inputs)
        cut = cutting.cut("key") if "key" in cutting.inputs[1][1] else None
        return [cut] if cut else []

    def statistics(self, *inputs: Tensor | None, numerics: Numerics) -> Statistics:
        return tuple(running_statistics(self._problem(inputs, numerics)[0]))

    def merge(self, earlier: Statistics, later: Statistics) -> Statistics:
        return tuple(merged(Running(*earlier), Running(*later)))

    def finish(
        self, total: Statistics, *inputs: Tensor | None, numerics: Numerics
    ) -> Sequence[Tensor]:
        problem = self._problem(inputs, numerics)[0]
        return self._outputs(problem, normalised(problem, Running(*total)))

    def attend(self, inputs: Tensors, numerics: Numerics) -> Sequence[Tensor]:
        """The outputs over all keys."""
        problem = self._problem(inputs, numerics)[0]
        return self._outputs(problem, normalised(problem, running_statistics(problem)))

    def _outputs(self, problem: AttentionProblem, results: Running) -> list[Tensor]:
        return [as_tensor(join_heads(results.weighted, self.settings.layout))]
