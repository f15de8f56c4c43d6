"""FlashAttentionScoreGrad."""

from dataclasses import dataclass

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.attention.backward import gradients
from npu_emu.ops.attention.forward import Running
from npu_emu.ops.attention.operands import QKV
from npu_emu.ops.attention.score_base import (
    REPEATS,
    STATISTIC_AXES,
    ScoreAttention,
    loaded_statistic,
)
from npu_emu.ops.attention.settings import Given, Spelling
from npu_emu.ops.attention.shapes import (
    Axes,
    Sizes,
    join_heads,
    layout_axes,
    require_dtype,
    require_shape,
    shape_in,
    split_heads,
)
from npu_emu.target.numerics import Numerics

_STATISTICS = ("softmax_max", "softmax_sum")


@dataclass(frozen=True)
class FlashAttentionScoreGrad(ScoreAttention):
    """Compute the gradients dq, dk and dv of FlashAttentionScore, whose attributes it has.

    They have the shapes of query, key and value. The fourth result, dpse, is None.

    softmax_max, softmax_sum and attention_in are the forward operator's results. With s its
    scores, Z the dropout bit over keep_prob, and Ta the rounding with ties away from zero:

        P = exp(s - softmax_max) / softmax_sum
        dS = Ta(P * ((dy vᵀ) * Z - rowsum(dy * attention_in)))
        dq = Ta(scale * dS k)        dk = Ta(scale * dSᵀ q)        dv = Ta(Ta(P * Z)ᵀ dy)

    As on the device, dS is not masked again. So a wholly forbidden row that gave the mean of the
    values passes a gradient to q and k, where the true one is 0.
    """

    input_names = (
        *QKV,
        *("dy", "pse_shift", "drop_mask", "padding_mask", "atten_mask", *_STATISTICS),
        *("softmax_in", "attention_in", "prefix", "actual_seq_qlen", "actual_seq_kvlen"),
    )
    names = Spelling(
        "pse_shift", "actual_seq_qlen", "actual_seq_kvlen", "pre_tockens", "next_tockens"
    )
    data_inputs = (*QKV, "dy", "attention_in")
    index_inputs = ("prefix", "actual_seq_qlen", "actual_seq_kvlen")

    @property
    def fp32_inputs(self) -> tuple[int, ...]:
        return (4, 8, 9) if self.settings.has_slopes else (8, 9)

    def unused_outputs(self, *inputs: TensorDesc | None) -> tuple[int, ...]:
        return (3,)

    def kernel(self, *inputs: Tensor | None, numerics: Numerics) -> list[Tensor]:
        problem, arrays = self._problem(inputs, numerics)
        largest, total = (loaded_statistic(arrays[name], problem.sequences) for name in _STATISTICS)
        output, dy = (
            split_heads(arrays[name], self.input_layout, self.head_num)
            for name in ("attention_in", "dy")
        )
        results = gradients(problem, Running(largest, total, output), dy)
        return [as_tensor(join_heads(x, self.input_layout)) for x in results]

    def _check(self, descs: Given, sizes: Sizes) -> None:
        super()._check(descs, sizes)
        rows = sizes.batch, sizes.heads, sizes.queries
        for name in "dy", "attention_in":
            require_shape(name, descs[name], shape_in(self.input_layout, *rows, sizes.value_depth))
        stored = shape_in("TND" if self.settings.is_packed else "BNSD", *rows, REPEATS)
        for name in _STATISTICS:
            require(name in descs, f"the input {name} is missing")
            require_dtype(name, descs[name], ("float32", "float64"))
            require_shape(name, descs[name], stored)

    def _input_axes(self, descs: Given, sizes: Sizes) -> dict[str, Axes]:
        axes = super()._input_axes(descs, sizes)
        axes |= dict.fromkeys(("dy", "attention_in"), axes["query"])
        return axes | dict.fromkeys(_STATISTICS, STATISTIC_AXES)

    def _output_axes(self, sizes: Sizes) -> list[Axes]:
        # Where one key head serves all, the tiles of heads add up their dk and dv.
        return [layout_axes(self.input_layout, "query"), *[self._key_axes(sizes)] * 2]
