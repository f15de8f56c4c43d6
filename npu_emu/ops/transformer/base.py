"""What the transformer operators share: ND operands, and checks by name."""

import inspect
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from npu_emu.errors import require
from npu_emu.layout import TensorDesc
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.op import Op, ResultDtype
from npu_emu.ops.core.operands import Descs, Tensors, descs_of
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import FLOAT32, FLOAT64, held_as, is_float


class TransformerOp(Op):
    """The abstract base. The parameters of `check` are the operator's inputs.

    T, in the formulas, is the dtype of the first float input, and T(v) rounds to it. One float64
    input makes T float64.
    """

    def check(self, *inputs: Any) -> None:
        """Raise `NpuEmuError` if the device would refuse these TensorDescs."""

    def layouts(self, *inputs: TensorDesc | None) -> Descs:
        parameters = inspect.signature(self.check).parameters
        names = ", ".join(parameters)
        require(len(inputs) <= len(parameters), f"it takes {names}, not {len(inputs)} inputs")
        for parameter, desc in zip_longest(parameters.values(), inputs):
            require(desc or parameter.default is None, f"it lacks the input {parameter.name!r}")
        self.check(*inputs)
        return super().layouts(*inputs)

    def arrays(self, inputs: Tensors, numerics: Numerics) -> list[Any]:
        arrays = super().arrays(inputs, numerics)
        if working_dtype(*descs_of(inputs)) != FLOAT64:
            return arrays
        wide = held_as(FLOAT64)
        return [x.astype(wide) if x is not None and is_float(x.dtype) else x for x in arrays]

    def result_dtype(self, *inputs: Any) -> ResultDtype | tuple[ResultDtype, ...]:
        return working_dtype(*inputs)


def working_dtype(*inputs: TensorDesc | None) -> np.dtype:
    """T for these inputs; float32 if none holds floats."""
    floats = [desc.dtype for desc in inputs if desc and is_float(desc.dtype)]
    return FLOAT64 if FLOAT64 in floats else next(iter(floats), FLOAT32)


def descs_given(inputs: Sequence[Any]) -> Descs:
    """The TensorDescs of the inputs of a call or of a plan."""
    return tuple(x if isinstance(x, TensorDesc | None) else as_tensor(x).desc for x in inputs)
