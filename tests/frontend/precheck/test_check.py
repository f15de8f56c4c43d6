import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

import npu_emu as npu
from npu_emu.frontend.registry import TABLE
from tests.support.nodes import ints, one_node
from tests.support.oracle import make_model, normal, run_onnxruntime

X = normal(2, 4)
IDS = np.zeros((2, 4), np.int64)


def found(model, *arguments, **options):
    report = npu.check_conversion(model, *arguments, **options)
    assert report.ok == all(finding.severity != "error" for finding in report.findings)
    return [(finding.severity, finding.cause, finding.node) for finding in report.findings]


def single(op_type, opset, *operands, **attributes):
    model, _ = one_node(op_type, opset, *operands, **attributes)
    model.graph.node[0].name = "n"
    return model


def with_free_batch(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


@pytest.mark.parametrize(
    ("op_type", "opset", "expected"),
    [
        ("Relu", 11, []),
        ("Relu", 18, []),
        ("Relu", 19, [("error", "opset", "n")]),
        ("Relu", 99, [("error", "opset", "n")]),
        ("Relu", 7, [("error", "opset", "n")]),
        ("Relu", 9, [("note", "opset", "")]),
        ("Gelu", 13, [("error", "no_parser", "n")]),
        ("Gelu", 20, [("error", "opset", "n"), ("error", "no_parser", "n")]),
        ("ReduceL2", 17, []),
        ("ReduceL2", 18, [("error", "no_parser", "n")]),
        ("ReduceL2", 20, [("error", "opset", "n")]),
        ("Mish", 18, [("note", "old_toolkit", "n")]),
        ("AscendAntiQuant", 22, []),
        ("Invented", 17, [("error", "no_parser", "n")]),
        ("NPUFusedInferAttentionScore", 17, [("warning", "unknown", "n")]),
        ("RoiAlignRotatedV2", 17, [("warning", "unknown", "n")]),
        ("MMCVRoIAlignRotated", 17, [("error", "no_parser", "n")]),
    ],
)
def test_a_parser_is_found_by_the_exact_opset(op_type, opset, expected):
    findings = found(single(op_type, opset, X))
    assert [f for f in findings if f[:2] != ("note", "unknown")] == expected


def test_a_new_opset_hides_no_other_finding():
    nodes = [
        make_node("Transpose", ["x"], ["a"]),
        make_node("Gelu", ["a"], ["b"], "gelu"),
        make_node("Shape", ["b"], ["y"], start=1),
    ]
    assert found(with_free_batch(make_model(nodes, {"x": X}, opset=20))) == [
        ("error", "opset", "Transpose_0"),
        ("error", "no_parser", "gelu"),
        ("error", "refused_attribute", "Transpose_0"),
        ("error", "unbound_shape", "x"),
        ("warning", "dropped_attribute", "Shape_1"),
    ]


def test_domains():
    model = single("Relu", 17, X, domain="com.microsoft")
    assert found(model) == [("error", "no_parser", "n"), ("warning", "old_toolkit", "")]
    model = single("NPUFastGelu", 17, X, domain="npu")
    assert npu.check_conversion(model).ok
    del model.opset_import[1]
    assert found(model) == [("error", "graph", "n")]
    model = single("Relu", 17, X)
    model.graph.node[0].domain = model.opset_import[0].domain = "ai.onnx"
    assert found(model) == []


def test_a_function_of_the_model_has_no_parser():
    body = [make_node("Relu", ["a"], ["b"])]
    function = helper.make_function("own", "Block", ["a"], ["b"], body, [])
    call = make_node("Block", ["x"], ["y"], domain="own")
    first = npu.check_conversion(make_model([call], {"x": X}, functions=[function])).findings[0]
    assert (first.severity, first.standing) == ("error", "assumed")
    assert "inline" in first.cure


def test_subgraphs_are_checked_with_the_tensors_that_they_capture():
    def branch(node):
        return helper.make_graph([node], "branch", [], [onnx.ValueInfoProto(name=node.output[0])])

    choice = make_node(
        "If",
        ["flag"],
        ["y"],
        then_branch=branch(make_node("Neg", ["late"], ["a"], "neg")),
        else_branch=branch(make_node("Transpose", ["late"], ["b"])),
    )
    nodes = [choice, make_node("Identity", ["x"], ["late"])]
    model = make_model(nodes, {"x": IDS, "flag": np.array(True)}, ["y"])
    expected = [("error", "refused_attribute", "Transpose_2"), ("note", "ai_cpu", "neg")]
    assert found(model, "Ascend310P3") == expected


@pytest.mark.parametrize(
    ("op_type", "operands", "soc", "expected"),
    [
        ("Sub", [IDS, IDS], "310", [("note", "ai_cpu", "n")]),
        ("Sub", [IDS, IDS], "310P3", []),
        ("Sub", [IDS, IDS], "910B1", []),
        ("Sub", [IDS.astype(np.int32)] * 2, "310P3", []),
        ("Where", [IDS > 0, IDS, IDS], "310", [("note", "ai_cpu", "n")]),
        ("Where", [IDS > 0, X, X], "310B1", []),
        ("Add", [X.astype(float)] * 2, "910B1", [("note", "ai_cpu", "n")]),
        ("Add", [IDS, IDS], "910B1", [("note", "unknown", "n")]),
        ("IsNaN", [X], "310P3", [("note", "ai_cpu", "n")]),
        ("IsNaN", [X], "910B1", []),
        ("Det", [normal(2, 2)], "910B1", [("note", "ai_cpu", "n")]),
        ("GlobalAveragePool", [normal(1, 2, 3, 3)], "310P3", []),
        ("Relu", [X.astype(ml_dtypes.bfloat16)], "310P3", [("error", "dtype", "n")]),
        ("Relu", [X.astype(ml_dtypes.bfloat16)], "910B1", []),
        ("Identity", [X.astype(np.complex64)], "910B1", [("warning", "dtype", "n")]),
        ("Relu", [X], "910A", []),
        ("Shrink", [X], "310", [("error", "no_kernel", "n")]),
        ("Relu", [IDS.astype(np.int16)], "910B1", [("note", "ai_cpu", "n")]),
        ("HardSigmoid", [X.astype(float)], "910B1", [("warning", "dtype", "n")]),
    ],
)
def test_where_a_node_runs(op_type, operands, soc, expected):
    assert found(single(op_type, 17, *operands), soc) == expected


def shape_arithmetic(op_type):
    nodes = [
        make_node(op_type, ["x"], ["a"]),
        make_node("Shape", ["a"], ["shape"]),
        make_node("Abs", ["shape"], ["y"], "abs"),
        make_node("Neg", ["stored"], ["z"]),
    ]
    return with_free_batch(make_model(nodes, {"x": X}, ["y", "z"], {"stored": IDS}))


def test_arithmetic_on_constants_and_static_shapes_folds():
    on_ai_cpu = ("note", "ai_cpu", "abs")
    assert found(shape_arithmetic("Relu"), "310P3", input_shapes={"x": [2, 4]}) == []
    assert on_ai_cpu in found(shape_arithmetic("Relu"), "310P3", input_shapes={"x": [-1, 4]})
    assert on_ai_cpu in found(shape_arithmetic("NonZero"), "310P3", input_shapes={"x": [2, 4]})


def test_free_dimensions():
    model = with_free_batch(single("Relu", 17, X))
    dynamic = {"input_shapes": {"in0": [None, 4]}}
    assert found(model) == [("error", "unbound_shape", "in0")]
    assert found(model, input_shapes={"in0": (3, 5)}) == []
    assert found(model, **dynamic) == [("note", "dynamic_shape", "in0")]
    assert ("error", "flag", "") in found(model, "310B1", **dynamic)
    assert found(model, "310B1", **dynamic, dynamic_batch_size="1,2") == []
    assert ("error", "graph", "in0") in found(model, input_shapes={"in0": [0, 4]})
    assert model == with_free_batch(single("Relu", 17, X))


def test_shapes_that_do_not_fit():
    assert found(single("Add", 17, X, X), input_shapes={"in0": [3, 4]}) == [
        ("warning", "unknown", "n")
    ]
    model = single("SpaceToDepth", 17, normal(1, 1, 4, 4), blocksize=2)
    assert found(model) == []
    assert found(model, input_shapes={"in0": [1, 1, 4, 5]}) == [("error", "graph", "n")]


def test_the_form_of_the_graph():
    nodes = [make_node("Relu", ["x"], ["a"]), make_node("Relu", ["a"], ["y"], "Relu_0")]
    assert found(make_model(nodes, {"x": X})) == [("error", "graph", "Relu_0")]
    assert found(single("Abs", 17, ints(1))) == [("error", "graph", "")]
    empty = single("Slice", 17, X, ints(0), ints(0))
    assert found(empty) == [("error", "graph", "n")]


def test_external_data_is_not_read(tmp_path):
    nodes = [make_node("MatMul", ["x", "w"], ["a"]), make_node("Reshape", ["a", "to"], ["y"])]
    model = make_model(nodes, {"x": X}, weights={"w": normal(4, 4), "to": np.array([8])})
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(model, tmp_path / "m.onnx", **options)
    (tmp_path / "weights").unlink()
    assert found(tmp_path / "m.onnx") == []


def test_names_that_are_not_text():
    content = single("Gelu", 17, X, approximate="none").SerializeToString()
    content = content.replace(b"in0", b"in\xff").replace(b"approx", b"\xffpprox")
    assert found(onnx.ModelProto.FromString(content)) == [("error", "no_parser", "n")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"soc": "Ascend1"}, "unknown chip"),
        ({"input_shapes": "in0:2,4"}, "input_shapes takes"),
        ({"input_shapes": {"in1": [2, 4]}}, "unknown input"),
        ({"input_shapes": {"in0": "2,4"}}, "list of sizes"),
        ({"input_shapes": {"in0": [2.5]}}, "whole number"),
        ({"input_shapes": {"in0": [-2]}}, "whole number"),
        ({"input_shapes": {"in0": [2**63]}}, "64 bits"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        npu.check_conversion(single("Relu", 17, X), **options)


def test_malformed_models():
    def refused(message, nodes, model=None):
        with pytest.raises(npu.NpuEmuError, match=message):
            npu.check_conversion(model or make_model(nodes, {"x": X}))

    refused("cycle", [make_node("Relu", ["b"], ["a"]), make_node("Relu", ["a"], ["b"])])
    refused("nothing defines", [make_node("Relu", ["ghost"], ["y"])])
    short = TensorProto(name="t", data_type=TensorProto.INT64, dims=[3], raw_data=b"0")
    refused("malformed", [make_node("Constant", [], ["y"], value=short)])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (single("Relu", 99, X), "opset 99 is too new"),
        (single("Gelu", 13, X), "no parser for ai.onnx::13::Gelu"),
        (single("Transpose", 17, X), "needs the attribute perm"),
        (single("Relu", 17, X.astype(ml_dtypes.bfloat16)), "no bfloat16"),
    ],
)
def test_only_strict_loading_raises_the_errors(model, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        npu.load(model, "Ascend310P3", strict=True)
    if model.graph.node[0].op_type != "Gelu":
        assert npu.load(model, "Ascend310P3").output_names


def test_strict_loading_takes_warnings_free_dimensions_and_plugins(monkeypatch):
    assert npu.load(with_free_batch(single("Shape", 17, X, start=1)), strict=True).output_names
    monkeypatch.setitem(TABLE, "Own", [])
    npu.parser("Own")(lambda: npu.ops.Relu())
    assert found(single("Own", 17, X)) == [("warning", "unknown", "n")]
    assert npu.load(single("Own", 17, X), strict=True).output_names


def test_mixed_dtypes_are_an_error():
    assert found(single("Concat", 13, X, X.astype(np.float16), axis=0)) == [("error", "graph", "n")]


def test_the_indices_of_topk_are_int32_until_they_are_cast():
    def flagged(*between):
        top = make_node("TopK", ["x", "k"], ["top", "at"])
        add = make_node("Add", [between[-1].output[0] if between else "at", "k"], ["y"], "add")
        model = make_model([top, *between, add], {"x": X}, weights={"k": np.array([2])})
        findings = npu.check_conversion(model).findings
        return [(f.node, f.adapt_cures) for f in findings if f.severity == "warning"]

    assert flagged() == flagged(make_node("Identity", ["at"], ["same"])) == [("add", True)]
    assert flagged(make_node("Cast", ["at"], ["wide"], to=TensorProto.INT64)) == []


@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "asymmetric"])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_a_nearest_resize_is_flagged_just_where_the_device_reads_other_pixels(
    coordinates, rounding
):
    for size, count in [(4, 8), (4, 12), (8, 4), (6, 4), (5, 5), (4, 1), (2, 5)]:
        ramp = np.arange(size, dtype=np.float32).reshape(1, 1, 1, size)
        form = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
        model, inputs = one_node("Resize", 13, ramp, None, None, ints(1, 1, 1, count), **form)
        [picked] = run_onnxruntime(model, inputs).values()
        shift = 0 if coordinates == "asymmetric" else 0.5
        on_device = [int((i + shift) * size / count) for i in range(count)]
        is_flagged = any(severity == "warning" for severity, *_ in found(model))
        assert is_flagged == (picked.ravel().tolist() != on_device), (size, count)


def test_a_finding_says_whether_adapt_cures_it():
    nodes = [make_node("Gelu", ["x"], ["a"]), make_node("Invented", ["a"], ["y"])]
    report = npu.check_conversion(make_model(nodes, {"x": X}, opset=20))
    cured = {f.op_type: f.adapt_cures for f in report.findings if f.cause == "no_parser"}
    assert cured == {"Gelu": True, "Invented": False}
    assert "npu-emu adapt" in str(report)
