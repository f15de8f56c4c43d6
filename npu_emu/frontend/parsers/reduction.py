"""The Reduce nodes, and softmax."""

from npu_emu.frontend.signatures import Ints
from npu_emu.frontend.table import before, parser, since
from npu_emu.graph import Value
from npu_emu.ops import Op, SoftmaxV2, reduction
from npu_emu.ops.lanes import normal_axis
from npu_emu.ops.softmax import LogSoftmaxV2


def _register_reduction(op: type[reduction._Reduction]) -> None:
    @parser(op.__name__)
    def reduce(
        x: Value, axes: Ints = (), *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Op:
        return op(axes if axes or noop_with_empty_axes else range(x.rank), keepdims)


def _register_softmax(op_type: str, op: type[SoftmaxV2]) -> None:
    @parser(op_type, opsets=since(13))
    def one_axis(*, axis: int = -1) -> Op:
        return op((axis,))

    @parser(op_type, opsets=before(13))
    def trailing_axes(x: Value, *, axis: int = 1) -> Op:
        return op(range(normal_axis(axis, x.rank), x.rank))


for _op in reduction._Reduction.__subclasses__():
    _register_reduction(_op)
_register_softmax("Softmax", SoftmaxV2)
_register_softmax("LogSoftmax", LogSoftmaxV2)
