"""Changes to where and how a model ends, as by ATC's --out_nodes and --output_type."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from npu_emu.errors import require, require_known


def cut_at(graph: ir.Graph, outputs: Sequence[str]) -> None:
    """End `graph` at these tensors or node outputs, and drop the nodes that they do not need."""
    ends = dict.fromkeys(find_tensors(graph, outputs))
    graph.outputs.clear()
    graph.outputs.extend(ends)
    RemoveUnusedNodesPass()(ir.Model(graph, ir_version=onnx.IR_VERSION))


def cast_outputs(graph: ir.Graph, dtypes: np.dtype | Sequence[tuple[str, np.dtype]]) -> None:
    """`dtypes` is one dtype for all outputs, or (output, dtype) pairs."""
    if not isinstance(dtypes, np.dtype):
        values = find_tensors(graph, [name for name, _ in dtypes])
        wanted = {value: dtype for value, (_, dtype) in zip(values, dtypes)}
    else:
        wanted = {value: dtypes for value in graph.outputs if value.producer()}
    for value, dtype in wanted.items():
        require(
            value in graph.outputs, f"{value.name!r} is not an output, so it has no output type"
        )
        require(value.producer(), f"output {value.name!r} is not computed, so its type stays")
        to = {"to": int(ir.DataType.from_numpy(dtype))}
        cast = ir.node("Cast", [value], to, version=onnx.defs.onnx_opset_version())
        cast.name, cast.outputs[0].name = f"{value.name}/output_type", value.name
        value.name = f"{value.name}/before_output_type"
        graph.append(cast)
        graph.outputs[graph.outputs.index(value)] = cast.outputs[0]


def find_tensors(graph: ir.Graph, names: Sequence[str]) -> list[ir.Value]:
    """Each of `names` is that of a computed tensor, or "<node>:<index>"."""
    values = {f"{node.name}:{i}": value for node in graph for i, value in enumerate(node.outputs)}
    values |= {value.name: value for node in graph for value in node.outputs if value.name}
    values = {name: value for name, value in values.items() if value.name}
    require_known("tensor or node output", names, values)
    return [values[name] for name in names]
