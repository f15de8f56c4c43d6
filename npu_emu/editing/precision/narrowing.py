"""Runs in int32 the int64 nodes that would fall to the AI CPU, if no input can overflow them."""

import numpy as np
import onnx_ir as ir

from npu_emu.editing.drafting.draft import Draft
from npu_emu.editing.drafting.rules import Rule, sweep
from npu_emu.editing.drafting.site import Operand, Results, Site
from npu_emu.editing.precision.intervals import Intervals
from npu_emu.frontend.onnx_io.inference import schema_of
from npu_emu.frontend.onnx_io.values import contents, settled
from npu_emu.target.atc.parsers import device_op_of
from npu_emu.target.chips import Chip

_INT32, _INT64 = ir.DataType.INT32, ir.DataType.INT64
# The least int32 is left out, because it has no negation.
_LIMIT = np.iinfo(np.int32).max
_CANDIDATES = """Abs ArgMax ArgMin Clip CumSum Equal Expand Greater GreaterOrEqual Less LessOrEqual
    Max Min Mod Neg Range ReduceMax ReduceMin ReduceSum Sub Where"""


def narrow_int64(draft: Draft, chip: Chip) -> None:
    intervals = Intervals(draft.nodes())
    safe = {node for node in draft.nodes() if node.op_type in _CANDIDATES.split()}

    def gains(op_type: str) -> bool:
        dtypes = chip.kernels(device_op_of("", op_type)).core or ()
        return "int32" in dtypes and "int64" not in dtypes

    def fits(node: ir.Node) -> bool:
        data = [x for x, is_data in zip(node.inputs, _data_slots(node)) if is_data]
        if not data or any(x is None or x.dtype is not _INT64 for x in data):
            return False
        values = [*data, *(y for y in node.outputs if y.dtype is not ir.DataType.BOOL)]
        return all(y and y.dtype and max(map(abs, intervals.of(y))) <= _LIMIT for y in values)

    safe = {node for node in safe if schema_of(node) and gains(node.op_type) and fits(node)}
    message = "runs in int32, which its values fit whatever the inputs"
    rule = Rule("*", "int64", message, lambda site: _in_int32(site) if site.node in safe else None)
    sweep(draft, [rule])


def _data_slots(node: ir.Node) -> list[bool]:
    """For each input, whether it is there and holds data, and not a shape or a condition."""
    formals = settled(schema_of(node)).inputs
    names = [formals[min(at, len(formals) - 1)].type_str for at in range(len(node.inputs))]
    return [name == "T" and x is not None for name, x in zip(names, node.inputs)]


def _in_int32(site: Site) -> Results:
    def narrowed(x: ir.Value) -> Operand:
        if (array := contents(x)) is not None:
            return array.astype(np.int32)
        cast = x.producer()
        if cast and cast.op_type == "Cast" and settled(cast.inputs[0]).dtype is _INT32:
            return cast.inputs[0]
        return site.op("Cast", x, to=int(_INT32))

    slots = zip(site.node.inputs, _data_slots(site.node))
    [y] = site.again(*(narrowed(x) if x and is_data else x for x, is_data in slots))
    return site.op("Cast", y, to=int(_INT64)) if y.dtype is _INT32 else y
