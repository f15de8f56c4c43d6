"""Lowers the opset of a model: of all its nodes, or of none."""

import numpy as np
import onnx
import onnx_ir as ir

from npu_emu.editing.drafting.draft import Draft, Uncured
from npu_emu.editing.opsets.steps import ONLY_NEW_DTYPES, STEPS, Form, Obstacle
from npu_emu.frontend.onnx_io.inference import schema_of
from npu_emu.frontend.onnx_io.normalise import find_schema
from npu_emu.frontend.onnx_io.values import Unsettled, attribute

_IR_VERSION = 8
"""That of opsets 15 to 18."""


def lower_opset(draft: Draft) -> list[Uncured]:
    """Go down to the draft's target. If nodes bar that, they are given and nothing is changed."""
    if draft.target == draft.opset:
        return []
    forms, obstacles = _plan(draft, draft.target)
    if not obstacles:
        _commit(draft, forms)
    return obstacles


def _plan(draft: Draft, opset: int) -> tuple[list[Form], list[Uncured]]:
    forms, obstacles = [], []
    for node in draft.nodes():
        if node.domain or not onnx.defs.has(node.op_type):
            continue
        try:
            forms.append(_form_at(node, opset))
        except (Obstacle, Unsettled) as error:
            reason = str(error) or "that needs an operand or a size that is not known"
            message = f"it cannot be written at opset {opset}: {reason}"
            obstacles.append(Uncured(node.name or "", node.op_type, message))
    return forms, obstacles


def _form_at(node: ir.Node, opset: int) -> Form:
    form = Form(node, list(node.inputs), {name: attribute(node, name) for name in node.attributes})
    schema, older = schema_of(node), find_schema(node.op_type, opset)
    if schema is None or older is None:
        raise Obstacle("the operator is newer")
    if schema.since_version > opset:
        _require_dtypes(node, older)
    while schema and (version := schema.since_version) > opset:
        if step := STEPS.get((node.op_type, version)):
            step(form)
        elif node.op_type not in ONLY_NEW_DTYPES.get(version, "").split():
            raise Obstacle(f"its meaning may have changed at opset {version}")
        schema = find_schema(node.op_type, version - 1)
    return form


def _require_dtypes(node: ir.Node, schema: onnx.defs.OpSchema) -> None:
    for values, formals in ((node.inputs, schema.inputs), (node.outputs, schema.outputs)):
        padded = list(formals)
        if padded and padded[-1].option == schema.FormalParameterOption.Variadic:
            padded += padded[-1:] * len(values)
        for value, formal in zip(values, padded):
            if value is not None and value.dtype and isinstance(value.type, ir.TensorType):
                name = value.dtype.name.lower()
                if f"tensor({name})" not in formal.types:
                    raise Obstacle(f"there it takes no {name}")


def _commit(draft: Draft, forms: list[Form]) -> None:
    draft.note("opset", "", f"the opset is lowered from {draft.opset} to {draft.target}")
    for form in forms:
        if _give_form(draft, form) and draft.is_the_users(form.node):
            draft.note("opset", form.node, f"written in the form of opset {draft.target}")
    draft.graph.opset_imports[""] = draft.target
    for node in draft.nodes():
        node.version = node.version if node.domain else draft.target
        node.metadata_props.clear()
    for graph in draft.model.graphs():
        graph.metadata_props.clear()
    for value in draft.values():
        value.metadata_props.clear()
    if all((value.dtype or 0) <= ir.DataType.BFLOAT16 for value in draft.values()):
        draft.model.ir_version = min(draft.model.ir_version, _IR_VERSION)


def _give_form(draft: Draft, form: Form) -> bool:
    """Give the node its new form; says whether that differs from the old one."""
    node, name = form.node, f"{form.node.name}/constant"
    inputs = [draft.constant(x, name) if isinstance(x, np.ndarray) else x for x in form.inputs]
    is_changed = inputs != list(node.inputs)
    node.resize_inputs(len(inputs))
    for slot, value in enumerate(inputs):
        node.replace_input_with(slot, value)
    for key in node.attributes.keys() - form.attributes.keys():
        del node.attributes[key]
        is_changed = True
    for key, held in form.attributes.items():
        if held != attribute(node, key):
            node.attributes[key] = ir.convenience.convert_attribute(key, held)
            is_changed = True
    return is_changed
