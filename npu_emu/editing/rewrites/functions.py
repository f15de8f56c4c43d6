"""Standard nodes that have no parser, replaced by the function body in their schema."""

from typing import Any

import onnx
import onnx_ir as ir

from npu_emu.editing.drafting.rules import Rule
from npu_emu.editing.drafting.site import Results, Site
from npu_emu.editing.opsets.choice import has_body, has_parser
from npu_emu.errors import NpuEmuError
from npu_emu.frontend.functions import as_model
from npu_emu.frontend.onnx_io.inference import as_proto, schema_of, type_proto
from npu_emu.frontend.onnx_io.normalise import normalise
from npu_emu.frontend.onnx_io.values import settled


def _function_body(site: Site) -> Results | None:
    node = site.node
    if has_parser(node, site.draft.target) or not has_body(node):
        return None
    for x in filter(None, node.inputs):
        settled(x.type)
    schema: Any = schema_of(node)
    types: list[onnx.TypeProto] = list(map(type_proto, node.inputs))
    try:
        model = as_model(schema, as_proto(node), site.draft.opset, types)
    except NpuEmuError:
        return None
    body: ir.Graph = normalise(model, lambda op_type: False).graph
    results = iter(site.inline(body, [x for x in node.inputs if x is not None]))
    return [next(results) if y.name else None for y in node.outputs]


RULES = (Rule("*", "replace", "replaced by the nodes that define it in ONNX", _function_body),)
