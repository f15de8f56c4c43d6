"""FlashAttentionScore, the attention of training, with the device's gradient."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.attention.forward import Running
from npu_emu.ops.attention.online import ForwardAttention
from npu_emu.ops.attention.operands import QKV
from npu_emu.ops.attention.problem import AttentionProblem
from npu_emu.ops.attention.score_base import STATISTIC_AXES, ScoreAttention, stored_statistic
from npu_emu.ops.attention.score_grad import FlashAttentionScoreGrad
from npu_emu.ops.attention.settings import Spelling
from npu_emu.ops.attention.shapes import Axes, Sizes
from npu_emu.ops.core.op import Backward
from npu_emu.ops.core.operands import Tensors, convert_dtype, descs_of, without_absent_tail
from npu_emu.target.numerics import Numerics

_GRAD_READS = (
    "x0",
    "x1",
    "x2",
    "dy2",
    "x3",
    "x4",
    "x5",
    "x6",
    "y0",
    "y1",
    "",
    "y2",
    "x7",
    "x8",
    "x9",
)


@dataclass(frozen=True)
class FlashAttentionScore(ScoreAttention, ForwardAttention):
    """Compute attention for training: attention_out = softmax(s) v.

    The results are softmax_max, softmax_sum, None and attention_out.

    query, key and value are in `input_layout`: "BSH", "SBH", "BSND", "BNSD" or "TND". Query head
    n reads key head n // (N / Nkv). The scores are s = (q kᵀ + real_shift) * scale_value, and
    atten_mask is true where a pair is forbidden. For each block of 1,024 keys:

        m' = max(m, rowmax(s))        p = exp(s - m')        c = exp(m - m')
        l = c l + rowsum(p)           o = c o + Ta(p) v

    where Ta rounds to the inputs' dtype with ties away from zero. attention_out is Ta(o / l). The
    statistics m and l are float32, (B, N, Sq, 8), with each value repeated. docs/attention.md has
    the sparse modes, the other biases, dropout and TND.

    `jax.grad` runs FlashAttentionScoreGrad, which gives real_shift no gradient.
    """

    input_names = (
        *QKV,
        *("real_shift", "drop_mask", "padding_mask", "atten_mask", "prefix"),
        *("actual_seq_qlen", "actual_seq_kvlen", "q_start_idx", "kv_start_idx"),
    )
    names = Spelling(
        "real_shift", "actual_seq_qlen", "actual_seq_kvlen", "pre_tockens", "next_tockens"
    )
    index_inputs = input_names[7:]
    fp32_outputs = (0, 1)
    no_gradient = (3, 5)

    @property
    def fp32_inputs(self) -> tuple[int, ...]:
        return (3,) if self.settings.has_slopes else ()

    def unused_outputs(self, *inputs: TensorDesc | None) -> tuple[int, ...]:
        return (2,)

    def kernel(self, *inputs: Tensor | None, numerics: Numerics) -> Sequence[Tensor]:
        return _attend(self, numerics, inputs)

    def backward(self, *inputs: TensorDesc | None) -> list[Backward]:
        op = FlashAttentionScoreGrad(**{f.name: getattr(self, f.name) for f in fields(self)})
        present = {f"x{at}" for at, desc in enumerate(inputs) if desc} | {"y0", "y1", "y2", "dy2"}
        reads = without_absent_tail([name if name in present else None for name in _GRAD_READS])
        return [Backward(op.placed(self.placement), tuple(name or "" for name in reads), (0, 1, 2))]

    def _outputs(self, problem: AttentionProblem, results: Running) -> list[Tensor]:
        statistics = (as_tensor(stored_statistic(x, problem.sequences)) for x in results[:2])
        return [*statistics, *super()._outputs(problem, results)]

    def _output_axes(self, sizes: Sizes) -> list[Axes]:
        statistic = {} if self.settings.is_packed else STATISTIC_AXES
        return [statistic, statistic, *super()._output_axes(sizes)]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _attend(op: FlashAttentionScore, numerics: Numerics, inputs: Tensors) -> Sequence[Tensor]:
    return op.attend(inputs, numerics)


def _attend_and_save(op: FlashAttentionScore, numerics: Numerics, primals: Any) -> Any:
    inputs = custom_vjp_primal_tree_values(primals)
    outputs = op.attend(inputs, numerics)
    return outputs, (inputs, outputs)


def _pull_back(op: FlashAttentionScore, numerics: Numerics, saved: Any, cotangents: Any) -> Any:
    inputs, outputs = saved
    is_used = [not isinstance(dy.data, SymbolicZero) for dy in cotangents]
    dys = [
        dy if used else jax.tree.map(jnp.zeros_like, y)
        for y, dy, used in zip(outputs, cotangents, is_used)
    ]
    descs = descs_of(inputs)
    dtype = op.result_dtype(*descs)
    operands = {f"x{at}": x for at, x in enumerate(inputs)} | {
        "y0": outputs[0],
        "y1": outputs[1],
        "y2": convert_dtype(outputs[2], dtype, numerics),
        "dy2": convert_dtype(dys[2], dtype, numerics),
    }
    [link] = op.backward(*descs)
    dtypes = tuple(x.desc.dtype for x in inputs[:3])
    results = link.op.run(tuple(map(operands.get, link.reads)), dtypes, numerics)
    gradients = [Tensor(dx.data, x.desc) for dx, x in zip(results, inputs)]
    if any(is_used[:2]):
        # The device's operator takes no gradient of the statistics, so JAX adds their share.
        _, through_statistics = jax.vjp(
            lambda qkv: op.attend((*qkv, *inputs[3:]), numerics)[:2], list(inputs[:3])
        )
        gradients = jax.tree.map(jnp.add, gradients, through_statistics(dys[:2])[0])
    return ((*gradients, *(None for _ in inputs[3:])),)


_attend.defvjp(_attend_and_save, _pull_back, symbolic_zeros=True)
