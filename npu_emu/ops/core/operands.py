"""The tensors that an operator reads and writes, and the conversions that make them fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np

from npu_emu.errors import NpuEmuError
from npu_emu.layout import Format, Tensor, TensorDesc
from npu_emu.layout.padding import fill_padding
from npu_emu.layout.tensor import relayout
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import held_as

T = TypeVar("T")

# None stands for an optional input that is absent.
Descs = tuple[TensorDesc | None, ...]
Tensors = tuple[Tensor | None, ...]


class Signature(NamedTuple):
    """The dtypes and layouts in which an operator reads and writes."""

    inputs: Descs
    outputs: tuple[TensorDesc, ...]


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, list | tuple) else (results,)


def used_outputs(returned: Any) -> tuple[Any, ...]:
    """What a call of an operator gave, without the None of its unused outputs."""
    return tuple(output for output in as_tuple(returned) if output is not None)


def without_absent_tail(inputs: Sequence[T | None]) -> tuple[T | None, ...]:
    present = [index for index, x in enumerate(inputs) if x is not None]
    return tuple(inputs[: max(present, default=-1) + 1])


def descs_of(tensors: Sequence[Tensor | None]) -> Descs:
    return tuple(None if tensor is None else tensor.desc for tensor in tensors)


def zeros(desc: TensorDesc) -> Tensor:
    return Tensor(jnp.zeros(desc.shape, held_as(desc.dtype)), desc)


def convert_dtype(tensor: Tensor, dtype: np.dtype, numerics: Numerics) -> Tensor:
    data = tensor.data
    if data.dtype != held_as(dtype):
        data = numerics.round(numerics.widen(data), dtype)
    return Tensor(data, tensor.desc.replace(dtype=dtype))


def convert_layout(tensor: Tensor, desc: TensorDesc) -> Tensor:
    """`tensor` in the layout of `desc`, in its own dtype. Data moves only if the layouts differ."""
    if tensor.desc.same_layout(desc):
        return Tensor(tensor.data, desc.replace(dtype=tensor.desc.dtype))
    return relayout(tensor, desc)


def conform(tensor: Tensor, desc: TensorDesc, numerics: Numerics) -> Tensor:
    """A user's tensor as a kernel takes it: laid out as `desc`, with zeros in its padding."""
    moved = convert_layout(tensor, desc)
    if tensor.desc.same_layout(desc):
        moved = fill_padding(moved)
    return convert_dtype(moved, desc.dtype, numerics)


def following(result: TensorDesc, main: TensorDesc) -> TensorDesc:
    """`result` in the layout of `main`, or as ND where that layout cannot hold it."""
    named = Format.ND not in (result.origin_format, main.origin_format)
    if result.rank != main.rank or (named and result.origin_format is not main.origin_format):
        return result.plain()
    try:
        return main.replace(origin_shape=result.origin_shape, dtype=result.dtype)
    except NpuEmuError:
        return result.plain()
