"""Finds out, by tracing, whether a kernel computes on device layouts or unpacks its operands."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr

from npu_emu.layout import TensorDesc
from npu_emu.layout.tensor import abstract_tensor
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Signature
from npu_emu.target.numerics import REFERENCE


def kernel_kind(op: Op, *offered: TensorDesc) -> str:
    """One of "ND", "blocked", "unpacks" and "unpacks (twin)", for operands offered like this."""
    signature = op.infer(*offered)
    if all(desc is None or desc.is_plain for desc in signature.inputs):
        return "ND"
    if not unpacks(op.kernel, signature):
        return "blocked"
    twin = getattr(op, "blocked_kernel", None)
    if twin and unpacks(twin, signature):
        raise ValueError(f"the blocked_kernel of {op.op_type} unpacks")
    return "unpacks (twin)" if twin else "unpacks"


def unpacks(kernel: Callable[..., Any], signature: Signature) -> bool:
    """Whether an intermediate holds a whole operand or result with its blocks and lanes merged.

    It goes by shapes. So a blocked axis must have several blocks and some padding, and its extent
    must not arise from the other extents by chance.
    """
    splits = [
        (desc.size, extent, desc.shape[axes[0]] * desc.shape[axes[1]])
        for desc in (*signature.inputs, *signature.outputs)
        if desc and all(desc.blocking.axes)
        for extent, axes in zip(desc.origin_shape, desc.blocking.axes)
        if len(axes) == 2 and desc.shape[axes[0]] > 1 and extent % desc.shape[axes[1]]
    ]
    if not splits:
        raise ValueError("no operand has an axis of several blocks with padding")
    tensors = [desc and abstract_tensor(desc) for desc in signature.inputs]
    with jax.enable_x64(True):
        traced = jax.make_jaxpr(lambda xs: kernel(*xs, numerics=REFERENCE))(tensors)
    return any(
        array.size >= size and (length == padded or length % extent == 0)
        for array in _intermediates(traced.jaxpr)
        for length in array.shape
        for size, extent, padded in splits
    )


def _intermediates(jaxpr: Jaxpr) -> Iterator[Any]:
    """The shapes of all results in `jaxpr`, and in the calls, loops and branches inside it."""
    for equation in jaxpr.eqns:
        yield from (variable.aval for variable in equation.outvars)
        for parameter in equation.params.values():
            for inner in parameter if isinstance(parameter, tuple) else (parameter,):
                if isinstance(inner, ClosedJaxpr):
                    yield from _intermediates(inner.jaxpr)
                elif isinstance(inner, Jaxpr):
                    yield from _intermediates(inner)
