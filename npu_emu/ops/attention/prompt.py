"""PromptFlashAttention, which reads a prompt at inference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npu_emu._base.arguments import require_choice
from npu_emu.errors import blame, require
from npu_emu.layout import Tensor
from npu_emu.ops.attention.inference_base import InferenceAttention
from npu_emu.ops.attention.operands import QKV
from npu_emu.ops.attention.problem import Scoring
from npu_emu.ops.attention.settings import Given, Settings, Spelling, require_integers
from npu_emu.ops.attention.shapes import Shape, Sizes
from npu_emu.ops.core.operands import Descs, Signature
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import FLOAT16

_FAST, _ZEROES_ROWS = 1, 2


@dataclass(frozen=True)
class PromptFlashAttention(InferenceAttention):
    """Compute attention over a whole prompt, in blocks as FlashAttentionScore does.

        attention_out = softmax(q kᵀ * scale_value + pse_shift) v

    The layout is "BSH", "BSND", "BNSD" or "TND". The lengths count the valid queries and keys of
    each batch, and are cumulative only in TND. Rows past their length give 0.

    Bit 0 of `inner_precise`, which is set by default, keeps the scores and the softmax in fp16 if
    the inputs are fp16 and there is no pse_shift. Then q kᵀ can overflow before it is scaled.
    Bit 1 makes wholly forbidden rows 0.
    """

    pre_tokens: int = 214748647
    next_tokens: int = 0
    input_layout: str = "BSH"
    num_key_value_heads: int = 0
    sparse_mode: int = 0
    inner_precise: int = 1

    index_inputs = ("actual_seq_lengths", "actual_seq_lengths_kv")
    int8_inputs = ("deq_scale1", "quant_scale1", "deq_scale2", "quant_scale2", "quant_offset2")
    input_names = (*QKV, "pse_shift", "atten_mask", *index_inputs, *int8_inputs)
    names = Spelling("pse_shift", *index_inputs, "pre_tokens", "next_tokens")

    def validate(self) -> None:
        require_integers(pre_tokens=self.pre_tokens, next_tokens=self.next_tokens)
        require_choice("input_layout", self.input_layout, ("BSH", "BSND", "BNSD", "TND"))
        require_choice("sparse_mode", self.sparse_mode, range(5))
        require_integers(0, 3, inner_precise=self.inner_precise)
        super().validate()

    @property
    def settings(self) -> Settings:
        return Settings(
            self.input_layout,
            self.num_heads,
            self.num_key_value_heads or self.num_heads,
            self.sparse_mode,
            self.pre_tokens,
            self.next_tokens,
            zeroes_rows=bool(self.inner_precise & _ZEROES_ROWS),
        )

    def kernel(self, *inputs: Tensor | None, numerics: Numerics) -> Sequence[Tensor]:
        return self.attend(inputs, numerics)

    def signature(self, inputs: Descs, numerics: Numerics, **options: Any) -> Signature:
        if numerics.forms.basic_transformer_kernels:
            with blame(f"{self.op_type} on {numerics.chip.name}"):
                require(self.sparse_mode == 0, f"sparse_mode must be 0, not {self.sparse_mode}")
                for name in "pse_shift", *self.index_inputs:
                    require(name not in self._named(inputs), f"its kernel takes no {name}")
        return super().signature(inputs, numerics, **options)

    def _scoring(self, descs: Given, dtype: np.dtype) -> Scoring:
        if self.inner_precise & _FAST and dtype == FLOAT16 and "pse_shift" not in descs:
            return Scoring(self.scale_value, fill=float(np.finfo(FLOAT16).min), is_narrow=True)
        return Scoring(self.scale_value)

    def _mask_shapes(self, sizes: Sizes) -> list[Shape]:
        batch, heads, *pairs = sizes.scores
        leading = (), (1,), (batch,), (1, 1), (batch, 1), (batch, heads)
        return [(*axes, *pairs) for axes in leading]
