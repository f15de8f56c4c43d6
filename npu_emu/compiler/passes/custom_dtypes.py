"""The dtypes of an operator that a line of --customize_dtypes names."""

from collections.abc import Callable, Sequence

import numpy as np

from npu_emu.errors import NoKernel, require
from npu_emu.layout import TensorDesc
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Descs, Signature
from npu_emu.target.atc.custom_dtypes import CustomDtypes
from npu_emu.target.numerics import Numerics, Precision
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, as_dtype, is_float

_SELECTABLE = (FLOAT16, BFLOAT16, FLOAT32)


def custom_signature(
    op: Op, inputs: Descs, rule: CustomDtypes, numerics: Numerics, by_mode: Callable[[], Signature]
) -> Signature:
    """Give `op` the dtypes of `rule`. `by_mode` gives the signature that it has without them.

    A kernel reads its floats in one dtype, so those that the line leaves open follow the others.
    """
    declared, is_cube = op.infer(*inputs), op.unit == "cube"
    reads = _asked("input", declared.inputs, rule.inputs)
    writes = _asked("output", declared.outputs, rule.outputs)
    if not (reads or writes):
        return by_mode()
    apart = (*op.fp32_inputs, op.bias_input)
    shared = {dtype for at, dtype in reads.items() if at not in apart}
    results = [dtype for at, dtype in writes.items() if at not in op.fp32_outputs]
    if not shared and results and not is_cube:
        shared = {results[0]}
    elif not shared:
        usual = by_mode().inputs[op.main_input]
        shared = {usual.dtype if usual and usual.dtype in _SELECTABLE else FLOAT16}
    read, kernels = next(iter(shared)), op.dtypes(numerics.chip)
    stays_wide = is_cube and numerics.precision is Precision.FORCE_FP32
    written = results[0] if results else (FLOAT32 if stays_wide else read)
    # The cube accumulates in float32, so it can give that on every chip.
    if (
        len(shared) > 1
        or read not in kernels
        or not (written in kernels or (is_cube and written == FLOAT32))
    ):
        names = " and ".join(sorted(map(str, shared)))
        raise NoKernel(f"{numerics.chip.name} has no {op.op_type} from {names} to {written}")

    def assigned(desc: TensorDesc, dtype: np.dtype) -> TensorDesc:
        return desc.with_dtype(dtype) if desc.dtype in _SELECTABLE else desc

    reads = dict.fromkeys(op.fp32_inputs, FLOAT32) | reads
    if op.bias_input is not None:
        reads.setdefault(op.bias_input, written)
    writes = dict.fromkeys(op.fp32_outputs, FLOAT32) | writes
    return Signature(
        tuple(d and assigned(d, reads.get(at, read)) for at, d in enumerate(declared.inputs)),
        tuple(assigned(d, writes.get(at, written)) for at, d in enumerate(declared.outputs)),
    )


def _asked(role: str, descs: Descs, names: Sequence[str | None]) -> dict[int, np.dtype]:
    """Give the float dtypes that a line sets, by position.

    An integer past the last operand is let pass: a constant shape or axis is an attribute here.
    """
    asked = {}
    for at, name in enumerate(names):
        if name is None:
            continue
        dtype, desc = as_dtype(name), descs[at] if at < len(descs) else None
        if desc is None:
            require(not is_float(dtype), f"it sets {role} {at}, which the node does not have")
        elif dtype in _SELECTABLE and desc.dtype in _SELECTABLE:
            asked[at] = dtype
        else:
            require(
                dtype == desc.dtype,
                f"{role} {at} is {desc.dtype}, and a change to {dtype} is not modelled; "
                "only float16, bfloat16 and float32 can replace each other",
            )
    return asked
