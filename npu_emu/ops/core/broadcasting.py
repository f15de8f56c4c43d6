"""Broadcasting and dtype promotion in device layouts, and the base of elementwise operators."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu.errors import NpuEmuError
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.padding import element_mask
from npu_emu.ops.core.cuts import broadcast_cuts
from npu_emu.ops.core.forms import Forms, WithForms, by_steps
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs, descs_of
from npu_emu.slicing import Cut
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import FLOAT32, held_as, is_float


def common_dtype(*dtypes: np.dtype) -> np.dtype:
    """The dtype that JAX's standard promotion gives, also where a caller has made it strict.

    Any float outranks every integer, and two different floats meet in float32 or wider.
    """
    inexact = {dtype for dtype in dtypes if is_float(dtype) or dtype.kind == "c"}
    candidates = inexact or set(dtypes)
    if len(candidates) == 1:
        return candidates.pop()
    if inexact:
        candidates = {dtype if dtype.itemsize >= 4 else FLOAT32 for dtype in inexact}
    return held_as(np.result_type(*candidates))


def promote(*arrays: Array) -> list[Array]:
    """`arrays`, each cast to their `common_dtype`."""
    dtype = common_dtype(*(x.dtype for x in arrays))
    return [x.astype(dtype) for x in arrays]


def broadcast_shape(inputs: Descs) -> tuple[int, ...]:
    shapes = [desc.origin_shape for desc in inputs if desc]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise NpuEmuError(f"shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def broadcast_layout(inputs: Descs) -> TensorDesc:
    """The layout of the result: that of the first blocked operand of full size, if there is one."""
    shape, present = broadcast_shape(inputs), [desc for desc in inputs if desc]
    full = [desc for desc in present if desc.origin_shape == shape]
    stretchable = (d for d in present if d.rank == len(shape) and all(d.blocking.axes))
    for desc in full or stretchable:
        if not desc.is_plain:
            return desc.replace(origin_shape=shape)
    return TensorDesc(shape, present[0].dtype)


def spread(x: Array, result: TensorDesc) -> Array:
    """The origin array `x`, laid out so that it broadcasts against device data of `result`."""
    x = x.reshape((1,) * (result.rank - x.ndim) + x.shape)
    if not all(result.blocking.axes):
        return result.blocking.pack(jnp.broadcast_to(x, result.origin_shape))
    data = result.replace(origin_shape=x.shape).blocking.pack(x)
    first_lane = [slice(None)] * data.ndim
    for extent, axes in zip(x.shape, result.blocking.axes):
        if extent == 1:
            first_lane[axes[-1]] = slice(1)
    data = data[tuple(first_lane)]
    if result.padding and is_float(x.dtype) and 1 in x.shape:
        # A broadcast sums its cotangent over the padding too, where 0/0 and the like give NaN.
        return jnp.where(element_mask(result), data, 1)
    return data


@dataclass(frozen=True)
class Elementwise(Op):
    """This base class applies `compute` lane by lane, in any layout, with NumPy's broadcasting."""

    def layouts(self, *inputs: TensorDesc | None) -> Descs:
        result = broadcast_layout(inputs)

        def wanted(desc: TensorDesc) -> TensorDesc:
            if desc.origin_shape == result.origin_shape and not desc.same_layout(result):
                return result.replace(dtype=desc.dtype)
            return desc if desc.is_plain or desc.format is result.format else desc.plain()

        return tuple(desc and wanted(desc) for desc in inputs)

    def kernel(self, *inputs: Tensor | None, numerics: Numerics) -> Tensor:
        descs = descs_of(inputs)
        result = broadcast_layout(descs)
        operands = [
            spread(desc.blocking.unpack(x), result) if desc and not desc.same_layout(result) else x
            for desc, x in zip(descs, self.arrays(inputs, numerics))
        ]
        lanes = self._on_lanes(operands, descs, numerics)
        return Tensor.like(result, jnp.broadcast_to(lanes, result.shape))

    def _on_lanes(self, operands: Sequence[Any], inputs: Descs, numerics: Numerics) -> Array:
        return self.compute(*operands)  # type: ignore[return-value]

    def cuts(self, *inputs: TensorDesc | None) -> Sequence[Cut]:
        shape = broadcast_shape(inputs)
        return broadcast_cuts(inputs, shape, range(len(shape)))


class ElementwiseWithForms(Elementwise, WithForms):
    """Its steps take its operands, and then its `step_attributes`."""

    @property
    def step_attributes(self) -> tuple[Any, ...]:
        return astuple(self)

    def _on_lanes(self, operands: Sequence[Any], inputs: Descs, numerics: Numerics) -> Array:
        steps = self.steps(inputs, numerics)
        bound = steps and (lambda *arrays: steps(*arrays, *self.step_attributes))
        return by_steps(self.compute(*operands), bound, *operands)


def elementwise(
    name: str, formula: Callable[..., Array], doc: str = "", **traits: bool | Forms
) -> type[Elementwise]:
    """An elementwise operator that has no attributes. `traits` are those of `Op`, or `forms`."""
    members = {
        "compute": staticmethod(formula),
        "__module__": "npu_emu.ops.elementwise.arithmetic",
        "__doc__": doc or f"Elementwise {name}.",
    }
    return type(
        name, (ElementwiseWithForms if "forms" in traits else Elementwise,), members | traits
    )
