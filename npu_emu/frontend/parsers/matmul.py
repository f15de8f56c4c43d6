"""MatMul and Gemm."""

from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.parsers.movement import reshaped
from npu_emu.frontend.table import parser
from npu_emu.graph import Value
from npu_emu.ops import BatchMatMulV2, MatMulV2, Op
from npu_emu.ops.cube.matmul import GemmV2


@parser("MatMul")
def matmul(node: Emitter, a: Value, b: Value) -> Value:
    require(a.rank and b.rank, "it takes no scalars")
    left = reshaped(node, a, (1, *a.shape)) if a.rank == 1 else a
    right = reshaped(node, b, (*b.shape, 1)) if b.rank == 1 else b
    product = node.emit(
        MatMulV2() if left.rank == right.rank == 2 else BatchMatMulV2(), left, right
    )
    *batch, rows, columns = product.shape
    return reshaped(node, product, (*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)))


@parser("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Op:
    require(a.rank == b.rank == 2, f"it takes matrices, not shapes {a.shape} and {b.shape}")
    return MatMulV2(transA, transB) if alpha == beta == 1 else GemmV2(transA, transB, alpha, beta)
