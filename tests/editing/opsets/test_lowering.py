import numpy as np
import onnx
import pytest

from npu_emu.editing.opsets.steps import ONLY_NEW_DTYPES, STEPS
from tests.editing.adapting.cases import CEILING, IMAGE, LOWERED, RAISED
from tests.editing.adapting.support import (
    assert_cured,
    assert_equal_in_onnxruntime,
    freed,
    fused_types,
    node,
    obstacles_to_atc,
    op_types,
    rewritten,
)
from tests.support.nodes import case, integers, one_node
from tests.support.oracle import make_model, normal


def opset_of(model):
    return next(entry.version for entry in model.opset_import if not entry.domain)


@pytest.mark.parametrize(("model", "inputs"), LOWERED)
def test_a_node_goes_down_to_opset_17(model, inputs):
    new = assert_cured(model, inputs)
    assert (opset_of(new), new.ir_version, op_types(new)) == (17, 8, op_types(model))


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        case("BitwiseAnd", 21, integers(0, 9, 5, dtype=np.int32), np.array([6], np.int32)),
        case("ScatterND", 20, normal(4), np.array([[1], [1]]), normal(2), reduction="max"),
        pytest.param(
            freed(one_node("Split", 20, IMAGE, outputs=2, num_outputs=2)[0], 0), {"in0": IMAGE}
        ),
    ],
)
def test_what_needs_opset_18_stops_there(model, inputs):
    assert opset_of(assert_cured(model, inputs)) == 18


def test_reduce_l2_has_no_parser_at_opset_18():
    inputs = {"x": IMAGE, "n": integers(0, 9, 5, dtype=np.int32)}
    nodes = [node("BitwiseNot", "n", "m"), node("ReduceL2", "x axes", "y")]
    assert_cured(make_model(nodes, inputs, ["m", "y"], {"axes": [1]}, opset=20), inputs)


def test_a_node_that_bars_opset_17_late_does_not_strand_the_others():
    nodes = [node("Split", "x", "a b", num_outputs=2), node("ReduceL2", "a axes", "y")]
    model = make_model(nodes, {"x": IMAGE}, ["b", "y"], {"axes": [1]}, opset=20)
    assert opset_of(assert_cured(freed(model, 0), {"x": IMAGE})) == 18


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        case(
            "Resize",
            19,
            IMAGE,
            None,
            np.ones(1, np.float32),
            axes=[2],
            coordinate_transformation_mode="half_pixel_symmetric",
        ),
        case("DFT", 20, normal(1, 4, 6, 1)),
        case("GridSample", 20, normal(1, 1, 2, 3, 4), normal(1, 2, 2, 2, 3)),
        case("Pad", 19, IMAGE, np.ones(8, np.int64), mode="wrap"),
        case("IsInf", 20, IMAGE.astype(onnx.helper.tensor_dtype_to_np_dtype(17))),
        case("MaxPool", 22, IMAGE, pads=[1, 1, 1, 0], **CEILING),
    ],
)
def test_a_node_with_no_older_equal_is_named_and_not_relabelled(model, inputs):
    new, _, obstacles = rewritten(model)
    assert [(each.node, each.op_type) for each in obstacles] == [("node", op_types(model)[0])]
    assert opset_of(new) == opset_of(model)
    assert "too new" in obstacles_to_atc(new, inputs)[0]


def test_the_tables_agree_with_the_schemas():
    def outline(schema):
        defaults = {name: str(held.default_value) for name, held in schema.attributes.items()}
        return defaults, [(each.name, each.option) for each in (*schema.inputs, *schema.outputs)]

    for version, names in ONLY_NEW_DTYPES.items():
        for name in names.split():
            new, old = (onnx.defs.get_schema(name, at) for at in (version, version - 1))
            assert (new.since_version, outline(new)) == (version, outline(old)), name
    assert all(onnx.defs.get_schema(name, at).since_version == at for name, at in STEPS)


def test_a_custom_node_takes_the_model_to_its_parser():
    inputs = {"x": IMAGE}
    nodes = [
        node("LayerNormalization", "x scale bias", "y"),
        node("AdaptiveAvgPool2d", "y", "z", domain="mine", output_size=[1, 1]),
    ]
    stored = {"scale": normal(6), "bias": normal(6, seed=1)}
    model = make_model(nodes, inputs, ["y", "z"], stored, opset=20)
    new = rewritten(model)[0]
    assert [(entry.domain, entry.version) for entry in new.opset_import] == [("", 16)]
    assert obstacles_to_atc(new, inputs) == []
    for each in new, model:
        del each.graph.node[-1], each.graph.output[-1]
    assert_equal_in_onnxruntime(new, model, inputs)
    assert "LayerNorm" in fused_types(new, inputs)


@pytest.mark.parametrize(("model", "inputs"), RAISED)
def test_an_old_opset_is_raised(model, inputs):
    assert opset_of(assert_cured(model, inputs)) == 11
