"""Matrix products on FRACTAL_NZ."""

from collections.abc import Callable
from dataclasses import dataclass
from string import ascii_uppercase
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu.errors import require
from npu_emu.layout import Format, Tensor, TensorDesc
from npu_emu.ops.core.cuts import broadcast_cuts
from npu_emu.ops.core.lanes import promoted
from npu_emu.ops.core.mixins import WithBlockedTwin
from npu_emu.ops.core.op import Backward, Op
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.cube.einsum import Einsum
from npu_emu.ops.cube.mmad import load_factor, mmad, reblock
from npu_emu.ops.cube.operands import host_matmul, product_precision, read_operands
from npu_emu.ops.tensor.reduction import ReduceSum
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import is_float


def as_matrix(desc: TensorDesc) -> TensorDesc:
    """`desc` in FRACTAL_NZ."""
    if desc.format is Format.FRACTAL_NZ:
        return desc
    return TensorDesc(desc.origin_shape, desc.dtype, format=Format.FRACTAL_NZ)


def _rows(data: Array, desc: TensorDesc) -> Array:
    """FRACTAL_NZ data with each row's blocks side by side, as the host's GEMM reads it."""
    *batch, column_blocks, row_blocks, height, lanes = data.shape
    rows = jnp.moveaxis(data, -4, -2).reshape(*batch, row_blocks * height, column_blocks * lanes)
    return rows[..., : desc.origin_shape[-2], : desc.origin_shape[-1]]


def _addend(
    bias: Tensor | None, result: TensorDesc, dtype: np.dtype, numerics: Numerics
) -> Array | None:
    """`bias` in the origin shape of `result`, and in the accumulator's `dtype`."""
    if bias is None:
        return None
    return jnp.broadcast_to(numerics.widen(bias.data), result.origin_shape).astype(dtype)


class MatrixProduct(Op):
    """The abstract base of x1 (..., M, K) @ x2 (..., K, N) + bias, which gives (..., M, N).

    Products accumulate in float32, or in int32 for integers, and the bias joins them there.
    """

    unit = "cube"
    bias_input: ClassVar[int | None] = 2

    @property
    def transposed(self) -> tuple[bool, bool]:
        """Whether x1 and x2 come with their last two axes swapped."""
        raise NotImplementedError

    def combine(self, product: Array, bias: Array | None) -> Array:
        return product if bias is None else product + bias

    def layouts(self, x1: TensorDesc, x2: TensorDesc, bias: TensorDesc | None = None) -> Descs:
        return as_matrix(x1), as_matrix(x2), bias and bias.plain()

    def multiply(self, x1: Tensor, x2: Tensor, bias: Tensor | None, numerics: Numerics) -> Tensor:
        """Compute the product with the host's GEMM, which needs the factors unpacked."""
        result = x1.desc.replace(origin_shape=self._result_shape(x1.desc, x2.desc))
        a, b = (
            _rows(data, x.desc).mT if transposed else _rows(data, x.desc)
            for data, x, transposed in zip(
                read_operands(x1, x2, numerics, numerics.hf32_matmul), (x1, x2), self.transposed
            )
        )
        if b.ndim == 2:  # One tall product is faster than a batch of short ones.
            a = a.reshape(np.prod(a.shape[:-1]), a.shape[-1])
        else:
            a, b = (x.reshape((1,) * (result.rank - x.ndim) + x.shape) for x in (a, b))
        product = host_matmul(a, b, product_precision(x1, x2, dot=True))
        addend = _addend(bias, result, product.dtype, numerics)
        y = self.combine(product.reshape(result.origin_shape), addend)
        return Tensor.like(result, result.blocking.pack(y))

    def _axes(self, x1: TensorDesc, x2: TensorDesc) -> tuple[int, int, int, int]:
        """The origin axes of M and K in x1, and of K and N in x2."""
        first, second = self.transposed
        return x1.rank - 2 + first, x1.rank - 1 - first, x2.rank - 2 + second, x2.rank - 1 - second

    def _result_shape(self, x1: TensorDesc, x2: TensorDesc) -> tuple[int, ...]:
        (m, k1, k2, n), left, right = self._axes(x1, x2), x1.origin_shape, x2.origin_shape
        require(left[k1] == right[k2], f"the inner extents of {left} and {right} differ")
        return (*np.broadcast_shapes(left[:-2], right[:-2]), left[m], right[n])

    def cuts(self, x1: TensorDesc, x2: TensorDesc, bias: TensorDesc | None = None) -> list[Cut]:
        (m, k1, k2, n), shape = self._axes(x1, x2), self._result_shape(x1, x2)
        *batch, rows, columns = broadcast_cuts((x1, x2, bias), shape, range(len(shape)))

        def along(cut: Cut, factor: dict[int, tuple[int, ...]]) -> Cut:
            added = {2: cut.inputs[2]} if 2 in cut.inputs else {}
            return Cut(AxisType.ELEMENTWISE, factor | added, cut.outputs)

        inner = Cut(AxisType.REDUCESUM, {0: (k1,), 1: (k2,)}, {0: ()})
        return [*batch, along(rows, {0: (m,)}), along(columns, {1: (n,)}), inner]


class _ProductKernels(MatrixProduct, WithBlockedTwin):
    """The kernels of the products that take two factors and a bias."""

    def kernel(
        self, x1: Tensor, x2: Tensor, bias: Tensor | None = None, *, numerics: Numerics
    ) -> Tensor:
        return self.multiply(x1, x2, bias, numerics)

    def blocked_kernel(
        self, x1: Tensor, x2: Tensor, bias: Tensor | None = None, *, numerics: Numerics
    ) -> Tensor:
        """Compute the same sums as `kernel` by products of fractals."""
        result = x1.desc.replace(origin_shape=self._result_shape(x1.desc, x2.desc))
        a, b = read_operands(x1, x2, numerics, numerics.hf32_matmul)
        (first, second), lanes = self.transposed, a.shape[-1]
        total = mmad(
            load_factor(a, x1.desc, sums_columns=not first, k0=lanes),
            load_factor(b, x2.desc, sums_columns=second, k0=lanes),
        )
        product = reblock(total, -4, -1, result.origin_shape[-1], lanes)
        addend = _addend(bias, result, product.dtype, numerics)
        packed = None if addend is None else result.blocking.pack(addend)
        return Tensor.like(result, self.combine(product, packed))


@dataclass(frozen=True)
class MatMulV2(_ProductKernels):
    """Multiply two matrices: y = x1 @ x2 + bias.

    x1 (M, K), x2 (K, N) and the optional bias (N,) give y (M, N). With `transpose_x1` or
    `transpose_x2`, that factor comes transposed.
    """

    transpose_x1: bool = False
    transpose_x2: bool = False

    @property
    def transposed(self) -> tuple[bool, bool]:
        return bool(self.transpose_x1), bool(self.transpose_x2)

    def backward(
        self, x1: TensorDesc, x2: TensorDesc, bias: TensorDesc | None = None
    ) -> list[Backward]:
        return _product_backward(self, MatMulV2, x1, x2, bias)


@dataclass(frozen=True)
class GemmV2(_ProductKernels):
    """alpha * x1 @ x2 + beta * bias, rounded once. Either factor may come transposed."""

    transpose_x1: bool = False
    transpose_x2: bool = False
    alpha: float = 1.0
    beta: float = 1.0

    @property
    def transposed(self) -> tuple[bool, bool]:
        return bool(self.transpose_x1), bool(self.transpose_x2)

    def combine(self, product: Array, bias: Array | None) -> Array:
        def scaled(x: Array, factor: float) -> Array:
            return factor * (x if is_float(x.dtype) or isinstance(factor, int) else x.astype(float))

        y = scaled(product, self.alpha)
        if bias is not None and self.beta:
            y = jnp.add(*promoted(y, scaled(bias, self.beta)))
        return y.astype(product.dtype)


@dataclass(frozen=True)
class BatchMatMulV2(_ProductKernels):
    """Multiply batches of matrices: y = x1 @ x2 + bias.

    x1 (..., M, K), x2 (..., K, N) and the optional bias (N,) give y (..., M, N). Batch axes
    broadcast. With `adj_x1` or `adj_x2`, that factor comes with its last two axes swapped.
    """

    adj_x1: bool = False
    adj_x2: bool = False

    @property
    def transposed(self) -> tuple[bool, bool]:
        return bool(self.adj_x1), bool(self.adj_x2)

    def backward(
        self, x1: TensorDesc, x2: TensorDesc, bias: TensorDesc | None = None
    ) -> list[Backward]:
        return _product_backward(self, BatchMatMulV2, x1, x2, bias)


def _product_backward(
    op: MatrixProduct,
    product: Callable[[bool, bool], Op],
    x1: TensorDesc,
    x2: TensorDesc,
    bias: TensorDesc | None,
) -> list[Backward]:
    """dx1 = dy @ x2.T, dx2 = x1.T @ dy and dbias = sum(dy), each where one operator gives it.

    A plain matrix that a batch shares needs a sum over that batch, which Einsum does. A factor
    that is broadcast on only some batch axes gets no link.
    """
    if not is_float(x1.dtype):
        return []
    (first, second), shape = op.transposed, op.infer(x1, x2).outputs[0].origin_shape
    batch = ascii_uppercase[: len(shape) - 2]
    left, right = "km" if first else "mk", "nk" if second else "kn"
    links = []
    if x1.origin_shape[:-2] == shape[:-2]:
        if first:
            links.append(Backward(product(second, True), ("x1", "dy0"), (0,)))
        else:
            links.append(Backward(product(False, not second), ("dy0", "x1"), (0,)))
    elif x1.rank == 2:
        links.append(Backward(Einsum(f"{batch}mn,{batch}{right}->{left}"), ("dy0", "x1"), (0,)))
    if x2.origin_shape[:-2] == shape[:-2]:
        if second:
            links.append(Backward(product(True, first), ("dy0", "x0"), (1,)))
        else:
            links.append(Backward(product(not first, False), ("x0", "dy0"), (1,)))
    elif x2.rank == 2:
        links.append(Backward(Einsum(f"{batch}mn,{batch}{left}->{right}"), ("dy0", "x0"), (1,)))
    if bias and bias.origin_shape == shape[len(shape) - bias.rank :]:
        links.append(Backward(ReduceSum(range(len(shape) - bias.rank)), ("dy0",), (2,)))
    elif bias and bias.rank == len(shape):
        axes = [axis for axis, size in enumerate(bias.origin_shape) if size == 1]
        links.append(Backward(ReduceSum(axes, keep_dims=True), ("dy0",), (2,)))
    return links
