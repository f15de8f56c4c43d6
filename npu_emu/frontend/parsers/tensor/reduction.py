"""The Reduce nodes, running totals, and softmax."""

from collections.abc import Callable, Sequence

from npu_emu.compiler.graph import Value
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.parsers.tensor.movement import flatten, reshaped
from npu_emu.frontend.registry import before, parser, since
from npu_emu.frontend.schema import Ints
from npu_emu.ops import Op, SoftmaxV2
from npu_emu.ops.core.lanes import normal_axis
from npu_emu.ops.nn.softmax import HardMax, LogSoftmaxV2
from npu_emu.ops.tensor import cumulative, reduction


def _register_reduction(op_type: str, op: Callable[[Sequence[int], bool], Op]) -> None:
    @parser(op_type)
    def reduce(
        x: Value, axes: Ints = (), *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Op:
        return op(axes if axes or noop_with_empty_axes else range(x.rank), keepdims)


def _register_search(op_type: str, op: Callable[[int, bool, bool], Op]) -> None:
    @parser(op_type)
    def search(*, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Op:
        return op(axis, keepdims, select_last_index)


def _register_running(op_type: str, op: Callable[[int, bool, bool], Op]) -> None:
    @parser(op_type)
    def running(x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Op:
        return op(axis, exclusive, reverse)


def _register_softmax(op_type: str, op: Callable[[Sequence[int]], Op]) -> None:
    @parser(op_type, opsets=since(13))
    def one_axis(*, axis: int = -1) -> Op:
        return op((axis,))

    @parser(op_type, opsets=before(13))
    def trailing_axes(x: Value, *, axis: int = 1) -> Op:
        return op(range(normal_axis(axis, x.rank), x.rank))


_register_reduction("ReduceL1", reduction.ReduceL1)
_register_reduction("ReduceL2", reduction.LpNormV2)
_register_reduction("ReduceLogSum", reduction.ReduceLogSum)
_register_reduction("ReduceLogSumExp", reduction.ReduceLogSumExp)
_register_reduction("ReduceMax", reduction.ReduceMax)
_register_reduction("ReduceMean", reduction.ReduceMean)
_register_reduction("ReduceMin", reduction.ReduceMin)
_register_reduction("ReduceProd", reduction.ReduceProd)
_register_reduction("ReduceSum", reduction.ReduceSum)
_register_reduction("ReduceSumSquare", reduction.SquareSumV1)
_register_search("ArgMax", reduction.ArgMaxV2)
_register_search("ArgMin", reduction.ArgMin)
_register_running("CumSum", cumulative.Cumsum)
_register_running("CumProd", cumulative.Cumprod)
_register_softmax("Softmax", SoftmaxV2)
_register_softmax("LogSoftmax", LogSoftmaxV2)


@parser("LogCumSumExp")
def log_cum_sum_exp(*, axis: int = 0) -> Op:
    return cumulative.CumulativeLogsumexp(axis)


@parser("Hardmax")
def hardmax(node: Emitter, x: Value, *, axis: int | None = None) -> Value:
    if node.opset >= 13:
        return node.emit(HardMax(-1 if axis is None else axis), x)
    rows = flatten(node, x, axis=normal_axis(1 if axis is None else axis, x.rank))
    return reshaped(node, node.emit(HardMax(), rows), x.shape)
