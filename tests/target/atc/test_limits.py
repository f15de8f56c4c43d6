"""Each limit gets a node that breaks it, and the same node after its cure."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import npu_emu as npu
from npu_emu.target.atc.limits import LIMITS, limits_of
from tests.support.nodes import Stored, floats, ints, one_node, scalar


def data(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def node(*operands, opset=17, **attributes):
    return opset, operands, attributes


ROWS, IMAGE, WIDE, VOLUME = data(4, 6), data(1, 2, 8, 8), data(1, 2, 8, 4097), data(1, 2, 4, 4, 4)
FILTER, FILTER_3D = data(2, 2, 3, 3), data(2, 2, 3, 3, 3)
COUNTS, BYTES = data(4, dtype=np.uint32), data(4, dtype=np.uint8)
WINDOW = {"kernel_shape": [2, 2]}
DOUBLED = (IMAGE, None, floats(1, 1, 2, 2))
GATES = (data(3, 1, 2), data(1, 6, 2), data(1, 6, 2))
PSROI = {"spatial_scale": 1.0, "output_dim": 2, "group_size": 1}
DECODE = {"max_shape": [8, 8], "means": [0.0] * 4, "stds": [1.0] * 4}
DEFORM = {"opset": 11, "pads": [0], "strides": [1]}
ROTATED = {"output_height": 2, "output_width": 2}
ONE = numpy_helper.from_array(np.array(1))


def changed(op_type, words, operands, broken, cured, **common):
    """A case whose nodes differ only in their attributes."""
    return op_type, words, node(*operands, **common, **broken), node(*operands, **common, **cured)


def sliced(axis):
    return node(ROWS, ints(0), ints(4), ints(axis), ints(2))


def scattered(index, **attributes):
    return node(ROWS, Stored(np.array([[index]])), data(1, 6), **attributes)


CASES = [
    changed("ArgMax", "select_last", [ROWS], {"select_last_index": 1}, {"select_last_index": 0}),
    changed("BitShift", "LEFT or", [BYTES, BYTES], {}, {"direction": "LEFT"}),
    changed("BitShift", "left", [COUNTS] * 2, {"direction": "LEFT"}, {"direction": "RIGHT"}),
    changed("Cast", "target", [ROWS], {"to": 99}, {"to": TensorProto.INT32}),
    ("Clip", "bound", node(ROWS), node(ROWS, None, scalar(6))),
    ("Clip", "bound", node(ROWS), node(ROWS, opset=10)),
    (
        "Col2Im",
        "spatial",
        node(data(1, 2, 3), ints(4), ints(2), opset=18),
        node(data(1, 2, 3), ints(1, 4), ints(1, 2), opset=18),
    ),
    changed("Concat", "axis", [ROWS, ROWS], {}, {"axis": 0}),
    changed("DepthToSpace", "blocksize", [data(1, 4, 2, 2)], {"blocksize": 1}, {"blocksize": 2}),
    changed("SpaceToDepth", "blocksize", [IMAGE], {"blocksize": 2.0}, {"blocksize": 2}),
    changed("Einsum", "equation", [ROWS], {}, {"equation": "ij->ji"}),
    changed("GatherND", "batch", [ROWS, data(4, 1, dtype=int)], {"batch_dims": 1}, {}),
    changed("IsInf", "sign", [ROWS], {"detect_negative": 0}, {"detect_negative": 1}),
    changed("LRN", "odd", [IMAGE], {"size": 4}, {"size": 5}),
    changed("RandomNormal", "shape", [], {}, {"shape": [2]}),
    changed("RandomNormalLike", "floats", [ROWS], {"dtype": TensorProto.INT32}, {}),
    changed("RandomUniform", "draws", [], {"dtype": TensorProto.DOUBLE}, {}, shape=[2]),
    ("ScatterND", "mul", scattered(0, reduction="mul"), scattered(0, reduction="add")),
    ("ScatterND", "negative", scattered(-1), scattered(3)),
    changed("Slice", "starts", [ROWS], {}, {"ends": [2]}, opset=9, starts=[0]),
    ("Slice", "step", sliced(1), sliced(0)),
    ("Slice", "step", sliced(-1), sliced(-2)),
    ("Split", "outputs", node(ROWS, ints(1, 3)), node(ROWS, ints(1, 3), outputs=2)),
    changed("Split", "outputs", [ROWS], {}, {"outputs": 2}, opset=18, num_outputs=2),
    changed("TopK", "attribute k", [ROWS], {}, {"k": 2}, opset=9, outputs=2),
    changed("Transpose", "perm", [ROWS], {}, {"perm": [1, 0]}),
    ("Unsqueeze", "axes", node(ROWS, opset=12), node(ROWS, ints(0), opset=13)),
    changed("Constant", "value", [], {"value_int": 1}, {"value": ONE}),
    ("Gemm", "alpha", node(ROWS, ROWS.T, alpha=2.0), node(ROWS, ROWS.T, data(4), alpha=2.0)),
    changed("Gemm", "alpha", [ROWS, ROWS.T], {"alpha": 2.0}, {"alpha": 1.0}),
    changed("GRU", "ignores", GATES, {"linear_before_reset": 1}, {"linear_before_reset": 0}),
    changed(
        "GRU",
        "ignores",
        GATES,
        {"activations": ["Relu", "Tanh"]},
        {"activations": ["Sigmoid", "Tanh"]},
    ),
    changed("LogSoftmax", "flatten", [IMAGE], {}, {"axis": 3}, opset=12),
    ("LogSoftmax", "flatten", node(IMAGE, axis=1, opset=12), node(IMAGE, axis=1)),
    ("Mod", "fmod", node(ROWS, ROWS, fmod=1), node(BYTES, BYTES, fmod=1)),
    (
        "ReduceMean",
        "noop",
        node(ROWS, opset=18, noop_with_empty_axes=1),
        node(ROWS, ints(0), opset=18, noop_with_empty_axes=1),
    ),
    changed("ReduceMax", "no axes", [ROWS], {}, {"axes": [0, 1]}),
    changed("RoiAlign", "mode", [IMAGE, data(1, 4), ints(0)], {"mode": "max"}, {"mode": "avg"}),
    changed("Shape", "start", [IMAGE], {"start": 1}, {"start": 0}),
    changed("Shape", "start", [IMAGE], {"end": -1}, {"end": 4}),
    (
        "ConstantOfShape",
        "axes",
        node(data(9, dtype=np.int64)),
        node(data(8, dtype=np.int64)),
    ),
    ("Expand", "constant", node(ROWS, np.array([4, 6])), node(ROWS, ints(4, 6))),
    changed("EyeLike", "diagonal", [ROWS], {"k": 1}, {"k": 0}),
    changed("Flatten", "negative", [IMAGE], {"axis": -1}, {"axis": 3}),
    ("Gather", "negative", node(ROWS, ints(0, -1)), node(ROWS, ints(0, 3))),
    ("MatMul", "axes", node(data(*[1] * 7), data(1, 1)), node(data(*[1] * 6), data(1, 1))),
    changed("OneHot", "axis", [BYTES, scalar(3), floats(0, 1)], {"axis": -2}, {"axis": 0}),
    changed("AveragePool", "1 to 3", [IMAGE], {}, WINDOW),
    changed(
        "LpPool", "LOWER", [IMAGE], {"auto_pad": "SAME_LOWER"}, {"auto_pad": "SAME_UPPER"}, **WINDOW
    ),
    changed(
        "AveragePool", "dilations", [IMAGE], {"dilations": [1, 2]}, {"dilations": [1, 1]}, **WINDOW
    ),
    changed("AveragePool", "ceil", [IMAGE], {"auto_pad": "VALID"}, {}, ceil_mode=1, **WINDOW),
    changed(
        "AveragePool", "only padding", [IMAGE], {"pads": [0, 0, 0, 2]}, {"pads": [1] * 4}, **WINDOW
    ),
    ("AveragePool", "wide", node(WIDE, **WINDOW), node(WIDE[..., 1:], **WINDOW)),
    changed("AveragePool", "areas", [WIDE], {"kernel_shape": [2, 129]}, {"kernel_shape": [2, 128]}),
    changed("LpPool", "ceil", [IMAGE], {"ceil_mode": 1}, {"ceil_mode": 0}, opset=18, **WINDOW),
    changed("Conv", "at least", [IMAGE, FILTER], {}, {"strides": [1, 1]}),
    (
        "Conv",
        "three",
        node(VOLUME, FILTER_3D, auto_pad="SAME_UPPER"),
        node(IMAGE, FILTER, auto_pad="SAME_UPPER"),
    ),
    changed("Conv", "go up", [IMAGE, FILTER], {"strides": [1, 64]}, {"strides": [1, 63]}),
    changed("ConvTranspose", "kernel_shape", [IMAGE, FILTER], {}, {"kernel_shape": [3, 3]}),
    changed("ConvTranspose", "dilation", [IMAGE, FILTER], {"dilations": [2, 2]}, {}),
    changed("MaxPool", "kernel_shape", [IMAGE], {}, WINDOW),
    changed("MaxPool", "storage", [IMAGE], {"storage_order": 1}, {}, **WINDOW),
    changed("MaxPool", "dilation", [IMAGE], {"dilations": [2, 2]}, {}, **WINDOW),
    changed("MaxPool", "areas", [IMAGE], {"strides": [64, 1]}, {"strides": [63, 1]}, **WINDOW),
    ("Resize", "slots", node(IMAGE, floats(1, 1, 2, 2)), node(*DOUBLED)),
    changed("Resize", "refuses cubic", DOUBLED[::2], {"mode": "cubic"}, {}, opset=10),
    changed("Resize", "nearest_mode", DOUBLED, {}, {"mode": "linear"}, nearest_mode="floor"),
    changed(
        "Resize", "antialias", DOUBLED, {"antialias": 1}, {"cubic_coeff_a": -0.5}, mode="linear"
    ),
    changed(
        "Resize",
        "whole size",
        [IMAGE, None, floats(1, 1, 1, 1.3)],
        {"mode": "linear"},
        {"mode": "nearest"},
    ),
    (
        "NonMaxSuppression",
        "five",
        node(data(1, 3, 4), data(1, 1, 3), ints(2), floats(0.5)),
        node(data(1, 3, 4), data(1, 1, 3), ints(2), floats(0.5), floats(0)),
    ),
    ("Resize", "constant", node(IMAGE, None, data(4)), node(IMAGE, None, None, ints(1, 2, 9, 9))),
    ("Resize", "five", node(VOLUME, None, floats(1, 1, 2, 2, 2)), node(*DOUBLED)),
    changed("Upsample", "modes", DOUBLED[::2], {"mode": "bilinear"}, {"mode": "linear"}, opset=9),
    changed(
        "AdaptiveAvgPool2d", "two", [IMAGE], {"output_size": [2]}, {"output_size": [2, 2]}, opset=11
    ),
    changed("AscendQuant", "float", [IMAGE], {"offset": 1}, {"offset": 1.0}),
    changed("BoundingBoxDecode", "needs", [ROWS, ROWS], DECODE | {"stds": [1] * 4}, DECODE),
    changed("BoundingBoxDecode", "keeps", [ROWS], {"wh_ratio_clip": 1}, {"wh_ratio_clip": 1.0}),
    changed("NPUBoundingBoxDecode", "needs", [ROWS], DECODE, {"max_shapes": [8, 8]}),
    changed("NPUBoundingBoxDecode", "keeps", [ROWS], {"stds3": 2}, {"stds3": 2.0}),
    changed("DeformableConv2D", "needs", [IMAGE, FILTER], {"opset": 11, "pads": [0]}, DEFORM),
    changed("DeformableConv2D", "modulated", [IMAGE, FILTER], {"modulated": 0}, {}, **DEFORM),
    changed("NMSRotated", "iou", [ROWS], {}, {"iou_threshold": 0.5}),
    changed("PSROIPooling", "needs", [IMAGE], PSROI | {"spatial_scale": 1}, PSROI, opset=11),
    changed("RoiAlignRotated", "needs", [IMAGE], {}, {"spatial_scale": 1.0}, **ROTATED),
    ("RoiExtractor", "inputs", node(IMAGE, opset=11), node(IMAGE, ROWS, opset=11)),
    changed("NPURmsNorm", "epsilon", [ROWS, ROWS], {"epsilon": 1e-5}, {"epsilon": 1e-6}),
    ("NPURmsNorm", "two inputs", node(ROWS, ROWS, ROWS), node(ROWS, ROWS)),
    changed("NPUGeglu", "ignores", [ROWS], {"dim": 0}, {"dim": 1}),
    changed("NPUDynamicQuant", "dst_type", [ROWS], {"dst_type": 29}, {"dst_type": 2}),
    changed("NPUMoeGatingTopKSoftmax", "needs", [ROWS], {}, {"k": 2}),
]

SEVERITIES = {"refused": "error", "crash": "error", "ai_cpu": "note", "old_ai_cpu": "note"}


def limit_named(op_type, words):
    [limit] = [limit for limit in limits_of(op_type) if words in limit.rule]
    return limit


def findings_of(limit, op_type, opset, operands, attributes):
    report = npu.check_conversion(one_node(op_type, opset, *operands, **attributes)[0])
    return [found for found in report.findings if found.message.startswith(limit.rule)]


@pytest.mark.parametrize(
    ("op_type", "words", "broken", "cured"), CASES, ids=[f"{c[0]}-{c[1]}" for c in CASES]
)
def test_a_broken_limit_is_found_and_a_cured_one_is_not(op_type, words, broken, cured):
    limit = limit_named(op_type, words)
    [found] = findings_of(limit, op_type, *broken)
    assert found.severity == SEVERITIES.get(limit.kind, "warning")
    assert found.cause != "unknown"
    assert (found.node, found.cure) == ("node", limit.cure)
    assert findings_of(limit, op_type, *cured) == []


UNDECIDED = [
    changed(
        "GridSample",
        "empty",
        [IMAGE, data(1, 2, 2, 2)],
        {},
        {"mode": "bilinear", "padding_mode": "zeros"},
    ),
    ("Gather", "negative", node(ROWS, np.array([1])), node(ROWS, ints(1))),
    ("Mod", "fmod", node(*[data(4, dtype=np.int32)] * 2), node(BYTES, BYTES)),
    changed("NPURotaryMul", "halves", [IMAGE] * 3, {"rotary_mode": "interleave"}, {}),
]


@pytest.mark.parametrize(("op_type", "words", "open_case", "settled"), UNDECIDED)
def test_what_the_file_does_not_settle_is_unknown(op_type, words, open_case, settled):
    limit = limit_named(op_type, words)
    [found] = findings_of(limit, op_type, *open_case)
    assert (found.severity, found.cause) == ("note", "unknown")
    assert findings_of(limit, op_type, *settled) == []


def test_every_limit_has_a_case():
    assert {limit_named(*case[:2]) for case in CASES + UNDECIDED} == set(LIMITS)


@pytest.mark.parametrize("op_type", sorted({limit.op_types.split()[0] for limit in LIMITS}))
def test_conditions_read_nodes_with_no_operands_and_mistyped_attributes(op_type):
    names = {name for limit in limits_of(op_type) for name in limit.shown.split()}
    model, _ = one_node(op_type, 11, **dict.fromkeys(names, "text"))
    assert not npu.check_conversion(model).ok
