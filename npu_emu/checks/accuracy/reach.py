"""Whether an overflow reaches the outputs, told by a run that rounds but cannot overflow."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from npu_emu.checks.accuracy.experiment import Experiment, Reference
from npu_emu.checks.accuracy.verdict import OutputVerdict
from npu_emu.compiler.graph import Node
from npu_emu.layout import Tensor
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Tensors
from npu_emu.runtime.stepping import Stepper
from npu_emu.target.numerics.dtypes import FLOAT16, is_float

# An output may have this many times the error that it has without overflow.
_NOISE_FACTOR = 3
# No output is held to less than this share of the usual limits.
_LEAST_ALLOWANCE = 0.05


def with_overflow_barred(
    experiment: Experiment,
    reference: Reference,
    judgements: Sequence[OutputVerdict],
    too_large: Collection[str],
) -> Reference:
    """`reference` with limits that only rounding can meet, for the outputs behind an overflow.

    `too_large` has the nodes whose values do not fit fp16.
    """
    criteria = reference.criteria
    if not any(criteria[j.output].overflows and j.severity > _LEAST_ALLOWANCE for j in judgements):
        return reference
    variant = experiment.variant(reference.dtype, exact=too_large)
    allowances = {
        control.output: min(1, max(_NOISE_FACTOR * control.severity, _LEAST_ALLOWANCE))
        for control in experiment.judge(variant, reference, _UnlimitedRange) or ()
        if criteria[control.output].overflows and not control.fails
    }
    tighter = {name: replace(criteria[name], allowance=x) for name, x in allowances.items()}
    return replace(reference, criteria={**criteria, **tighter})


class _UnlimitedRange(Stepper):
    """Its exact nodes read and write numbers with fp16's digits, but any exponent."""

    def apply(self, op: Op, node: Node, inputs: Tensors) -> Sequence[Tensor]:
        if node.is_weight or not self.compiler.options.target.is_exact(node):
            return super().apply(op, node, inputs)
        operands = tuple(tensor and _with_fp16_digits(tensor) for tensor in inputs)
        return list(map(_with_fp16_digits, super().apply(op, node, operands)))


@np.errstate(all="ignore")
def _with_fp16_digits(tensor: Tensor) -> Tensor:
    data = np.asarray(tensor.data)
    if not is_float(data.dtype) or data.itemsize < 4:
        return tensor
    digits, (fraction, exponent) = np.finfo(FLOAT16).nmant + 1, np.frexp(data)
    rounded = np.ldexp(np.rint(np.ldexp(fraction, digits)), exponent - digits)
    return Tensor(np.where(np.isfinite(rounded), rounded, data), tensor.desc)  # type: ignore[arg-type]
