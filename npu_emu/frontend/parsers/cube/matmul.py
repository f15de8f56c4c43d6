"""Matrix products, and the determinant."""

from npu_emu.compiler.graph import Value
from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.parsers.tensor.movement import reshaped
from npu_emu.frontend.registry import parser
from npu_emu.ops import BatchMatMulV2, MatMulV2, Op
from npu_emu.ops.cube.einsum import Einsum, UnaryEinsum
from npu_emu.ops.cube.matmul import GemmV2
from npu_emu.ops.extras.determinant import MatrixDeterminant

parser("Det")(MatrixDeterminant)


def product(node: Emitter, op: Op, a: Value, b: Value, *others: Value | None) -> Value:
    """Emit `op` on a and b. A vector counts as one row on the left, or one column on the right."""
    require(a.rank and b.rank, "it takes no scalars")
    left = reshaped(node, a, (1, *a.shape)) if a.rank == 1 else a
    right = reshaped(node, b, (*b.shape, 1)) if b.rank == 1 else b
    y = node.emit(op, left, right, *others)
    *batch, rows, columns = y.shape
    kept = [size for size, factor in ((rows, a), (columns, b)) if factor.rank > 1]
    return reshaped(node, y, (*batch, *kept))


@parser("MatMul")
def matmul(node: Emitter, a: Value, b: Value) -> Value:
    return product(node, MatMulV2() if max(a.rank, b.rank) <= 2 else BatchMatMulV2(), a, b)


@parser("Gemm")
def gemm(
    node: Emitter,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    require(
        b.rank == 2 and (a.rank == 2 or node.opset >= 29),
        f"it takes matrices, not shapes {a.shape} and {b.shape}",
    )
    flips = transA and a.rank > 1, transB
    op = MatMulV2(*flips) if alpha == beta == 1 else GemmV2(*flips, alpha, beta)
    return product(node, op, a, b, c)


@parser("Einsum")
def einsum(first: Value, *others: Value, equation: str) -> Op:
    return (Einsum if others else UnaryEinsum)(equation)
