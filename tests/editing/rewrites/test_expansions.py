"""onnxruntime's own nodes and the early experimental ones: what `check` says, and their cure."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import npu_emu as npu
from tests.editing.adapting.support import (
    SOC,
    assert_cured,
    assert_equal_in_onnxruntime,
    fused_types,
    node,
    obstacles_to_atc,
    op_types,
    rewritten,
)
from tests.support.expanded_nodes import CASES, GAMMA, X
from tests.support.oracle import make_model, run_onnxruntime

BY_NAME = {str(case): case for case in CASES}
# ATC has no parser for the standard nodes of quantisation either.
EIGHT_BITS = {"DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"}
# The axes of activations that exports leave free: the batch, and the lengths.
FREE_AXES = {0: (), 1: (0,), 2: (0, 1), 3: (0, 1), 4: (0, 2), 5: (1, 3)}
TRANSFORMER_WORDS = ("Attention", "Embed", "Norm", "Gelu", "Gather")


def with_free_dimensions(model):
    for value in model.graph.input:
        dims = value.type.tensor_type.shape.dim
        for axis in FREE_AXES[len(dims)]:
            dims[axis].dim_param = f"{value.name}_{axis}"
    return model


def expanded(model, inputs):
    new, changes, obstacles = rewritten(model)
    assert not obstacles
    assert ("subject", "expanded into standard nodes") in [(c.node, c.message) for c in changes]
    assert [entry.domain for entry in new.opset_import] == [""]
    if any(op_type.startswith("Ascend") for op_type in op_types(new)):
        # Signed QDQ pairs become a deploy model's nodes, which onnx and onnxruntime lack.
        actual = npu.load(new, precision="reference")(inputs)
        np.testing.assert_equal(actual, run_onnxruntime(model, inputs))
    else:
        onnx.checker.check_model(new, full_check=True)
        assert_equal_in_onnxruntime(new, model, inputs)
    return new


@pytest.mark.parametrize("case", CASES, ids=str)
def test_check_finds_no_parser(case):
    findings = npu.check_conversion(case.model(), SOC).findings
    [found] = [found for found in findings if found.cause in ("no_parser", "unknown")]
    assert (found.severity, found.node) == ("error", "subject")
    assert "no parser" in found.message
    left = npu.check_conversion(rewritten(case.model())[0], SOC).findings
    assert found.adapt_cures == all((f.cause, f.node) != ("no_parser", "subject") for f in left)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=str)
def test_expanded(case):
    new = expanded(case.model(), case.inputs)
    has_empty_input = any(x.size == 0 for x in case.inputs.values())
    if not (EIGHT_BITS & {*op_types(new)} or case.op_type == "QLinearConv" or has_empty_input):
        assert obstacles_to_atc(new, case.inputs) == []


@pytest.mark.parametrize(
    "case", [c for c in CASES if any(word in c.op_type for word in TRANSFORMER_WORDS)], ids=str
)
@pytest.mark.slow
def test_expanded_with_free_dimensions(case):
    expanded(with_free_dimensions(case.model()), case.inputs)


def test_what_is_written_for_an_old_opset_fuses_again():
    for name, fused in (("SkipLayerNormalization", "LayerNorm"), ("Gelu", "Gelu")):
        case = replace(BY_NAME[name], attributes={})
        assert fused in fused_types(expanded(case.model(), case.inputs), case.inputs)


def test_an_experimental_node_that_became_standard_stays():
    model = make_model([node("ThresholdedRelu", "x", "y", alpha=0.5)], {"x": X}, opset=8)
    assert op_types(assert_cured(model, {"x": X})) == ["ThresholdedRelu"]


@pytest.mark.parametrize("opset", [14, 23])
def test_a_norm_in_fp16_squares_in_float32(opset):
    operands = [(X * 3000).astype(np.float16), GAMMA.astype(np.float16)]
    case = replace(BY_NAME["SimplifiedLayerNormalization"], operands=operands, outputs="y")
    model = replace(case, opset=opset).model()
    y = npu.load(rewritten(model)[0], precision="reference")(case.inputs)["y"]
    np.testing.assert_allclose(y, run_onnxruntime(model, case.inputs)["y"], rtol=2e-3, strict=True)


@pytest.mark.parametrize(
    "attributes", [{"do_rotary": 1}, {"unheard_of": 1}, {"num_heads": 3}], ids=str
)
def test_a_node_that_is_refused_stays(attributes):
    case = BY_NAME["Attention-padded"]
    model = replace(case, attributes=case.attributes | attributes).model()
    assert op_types(rewritten(model)[0]) == ["Attention"]
