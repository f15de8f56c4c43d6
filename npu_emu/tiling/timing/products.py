"""The matrix products that the cube computes for an operator."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from npu_emu._base.jax_internals import equations
from npu_emu.layout.blocking import TILE_ROWS, ceil_div
from npu_emu.layout.tensor import abstract_tensor
from npu_emu.ops import Op
from npu_emu.ops.core.images import extent, spatial_shape
from npu_emu.ops.core.operands import Descs, Signature
from npu_emu.ops.cube.conv import ForwardConvolution
from npu_emu.ops.cube.conv_backward import TransposedConvolution
from npu_emu.ops.cube.matmul import MatrixProduct
from npu_emu.target.numerics import REFERENCE
from npu_emu.target.numerics.dtypes import FLOAT32, bit_width

_IMAGE_CHANNELS = 4


class Product(NamedTuple):
    """`matrices` products of (rows, depth) by (depth, columns).

    A convolution has `taps` window positions in its depth.
    """

    matrices: int
    rows: int
    columns: int
    depth: int
    taps: int = 1

    @property
    def operations(self) -> int:
        return 2 * self.matrices * self.rows * self.columns * self.depth

    def steps(self, dtype: np.dtype) -> int:
        """The cube's cycles: it multiplies one pair of fractals in each."""
        fractals = ceil_div(self.rows, TILE_ROWS) * ceil_div(self.columns, TILE_ROWS)
        return self.matrices * fractals * ceil_div(self.depth, terms_in_a_step(dtype))


def terms_in_a_step(dtype: np.dtype) -> int:
    """32 bytes of each factor, but float32 runs at half that."""
    return 4 if dtype == FLOAT32 else max(256 // bit_width(dtype), 1)


@lru_cache(maxsize=4096)
def products_of(op: Op, signature: Signature) -> tuple[Product, ...]:
    """List a cube operator's products. One that is not known here is traced to find its dots."""
    inputs, result = signature.inputs, signature.outputs[0]
    first, second = (*inputs, None)[:2]
    if not result.size or not first or not second:
        return tuple(_traced(op, inputs))
    if isinstance(op, MatrixProduct):
        *batch, rows, columns = result.origin_shape
        depth = first.origin_shape[-2 if op.transposed[0] else -1]
        if second.rank == 2:
            return (Product(1, math.prod(batch) * rows, columns, depth),)
        return (Product(math.prod(batch), rows, columns, depth),)
    if isinstance(op, ForwardConvolution | TransposedConvolution):
        image, filter = (first, second) if op.main_input == 0 else (second, first)
        taps, outputs = math.prod(spatial_shape(filter)), extent(result, "C")
        channels = extent(image, "C") // op.groups
        is_picture = op.groups == 1 and channels <= _IMAGE_CHANNELS
        lanes = _IMAGE_CHANNELS if is_picture else image.c0 or TILE_ROWS
        depth = taps * ceil_div(channels, lanes) * lanes
        return (Product(1, result.size // outputs, outputs, depth, taps),)
    return tuple(_traced(op, inputs))


def _traced(op: Op, inputs: Descs) -> Iterator[Product]:
    tensors = [desc and abstract_tensor(desc) for desc in inputs]
    with jax.enable_x64(True):
        program = jax.make_jaxpr(lambda given: op.kernel(*given, numerics=REFERENCE))(tensors)
    for equation, repeats in equations(program):
        if equation.primitive.name == "dot_general":
            yield _dot(equation, repeats)
        elif equation.primitive.name == "conv_general_dilated":
            yield _convolution(equation, repeats)


def _convolution(equation: Any, repeats: int) -> Product:
    filter, result = equation.invars[1].aval, equation.outvars[0].aval
    columns = max(filter.shape[equation.params["dimension_numbers"].rhs_spec[0]], 1)
    return Product(repeats, result.size // columns, columns, filter.size // columns)


def _dot(equation: Any, repeats: int) -> Product:
    left, right = (variable.aval for variable in equation.invars)
    (summed, _), (shared, _) = equation.params["dimension_numbers"]
    count, depth = (math.prod(left.shape[axis] for axis in axes) for axes in (shared, summed))
    rows, columns = (factor.size // max(count * depth, 1) for factor in (left, right))
    return Product(repeats * count, rows, columns, depth)
