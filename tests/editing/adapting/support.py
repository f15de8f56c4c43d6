"""The edits that need no data, judged by onnxruntime."""

import onnx
import onnx_ir as ir
from onnx import helper

import npu_emu as npu
from npu_emu.editing.adapting.pipeline import rewrite
from npu_emu.frontend.options import Options
from tests.support.oracle import assert_close, run_onnxruntime

SOC = "Ascend310P3"


def node(op_type, inputs, outputs, **attributes):
    """Named after its first output. Names are given with spaces between, and - for none."""
    inputs, outputs = ([name.strip("-") for name in text.split()] for text in (inputs, outputs))
    return helper.make_node(op_type, inputs, outputs, next(filter(None, outputs)), **attributes)


def subgraph(nodes, inputs, outputs):
    """`inputs` and `outputs` are pairs of an element type and a shape, by name."""
    reads, writes = (
        [helper.make_tensor_value_info(name, *declared) for name, declared in values.items()]
        for values in (inputs, outputs)
    )
    return helper.make_graph(nodes, "body", reads, writes)


def freed(model, *axes):
    """With these axes of its first input free."""
    for axis in axes:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"free{axis}"
    return model


def op_types(model):
    return [each.op_type for each in model.graph.node]


def fused_types(model, inputs):
    return [each.op_type for each in npu.load(model, fusion=True).lower(inputs).nodes]


def rewritten(model, soc=SOC, **input_shapes):
    """The new proto, the changes and the nodes that bar a lower opset."""
    before = model.SerializeToString()
    draft, obstacles = rewrite(model, Options.from_keywords(soc, input_shapes=input_shapes))
    assert model.SerializeToString() == before
    return ir.to_proto(draft.model), draft.changes, obstacles


def assert_equal_in_onnxruntime(new, old, inputs, tolerance=1e-5):
    actual, expected = run_onnxruntime(new, inputs), run_onnxruntime(old, inputs)
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert_close(actual[name], array, tolerance)


def obstacles_to_atc(model, inputs):
    shapes = {name: x.shape for name, x in inputs.items()}
    findings = npu.check_conversion(model, SOC, input_shapes=shapes).findings
    return [found.message for found in findings if found.severity != "note"]


def assert_cured(model, inputs, expected=None):
    """`expected` stands in for a model that onnxruntime cannot run. Gives the new model."""
    new, changes, obstacles = rewritten(model)
    assert changes
    assert obstacles == obstacles_to_atc(new, inputs) == []
    onnx.checker.check_model(new, full_check=True)
    if expected is None:
        assert_equal_in_onnxruntime(new, model, inputs)
    for actual, array in zip(run_onnxruntime(new, inputs).values(), expected or ()):
        assert_close(actual, array)
    return new
