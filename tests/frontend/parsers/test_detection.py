"""The detection nodes: ONNX's against onnxruntime, and the custom ones against plain loops."""

import jax
import numpy as np
import pytest
from onnx import TensorProto, helper

import npu_emu as npu
from npu_emu import ops
from tests.support import detection
from tests.support.nodes import assert_refused, case, floats, ints, lowered, one_node, run
from tests.support.oracle import assert_close, assert_matches_onnxruntime, make_model, normal

X = normal(2, 5, 9, 11)
ROIS = detection.random_rois(12, 2, 18, 22, 0)
BOXES = np.sort(ROIS[:, 1:].reshape(-1, 2, 2), 1).reshape(-1, 4)
ALIGN = (X, BOXES, ROIS[:, 0].astype(np.int64))
BINS = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5}
NMS = (normal(2, 30, 4), np.round(normal(2, 3, 30), 1), ints(5), floats(0.1))
DEFORM = (X[:, :4], normal(6, 2, 2, 3), normal(2, 24, 5, 10))
WINDOW = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 0, 1]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        case("RoiAlign", 10, *ALIGN, **BINS, sampling_ratio=2),
        case("RoiAlign", 16, *ALIGN, **BINS),
        case("RoiAlign", 16, X - 2, *ALIGN[1:], **BINS, mode="max"),
        case("MaxRoiPool", 13, X - 2, ROIS, pooled_shape=[3, 2], spatial_scale=0.5),
        case("NonMaxSuppression", 11, *NMS, floats(0.5)),
        case("NonMaxSuppression", 11, *NMS, center_point_box=1),
        case("DeformConv", 19, *DEFORM, **WINDOW),
        case("DeformConv", 19, *DEFORM, normal(6), normal(2, 12, 5, 10), **WINDOW),
        case("SpaceToDepth", 13, normal(1, 3, 4, 6), blocksize=2),
        case("DepthToSpace", 13, normal(1, 20, 2, 3), blocksize=2, mode="CRD"),
    ],
)
def test_standard_nodes(model, inputs):
    assert_matches_onnxruntime(model, inputs)


def test_an_image_out_of_range_is_an_error_in_a_standard_node():
    assert_refused("index out of range", "RoiAlign", 16, X, BOXES, np.full(12, 2), **BINS)


@pytest.mark.parametrize(
    ("op_type", "operands", "attribute", "value"),
    [
        ("RoiAlign", ALIGN, "output_width", 0),
        ("MaxRoiPool", (X, ROIS), "pooled_shape", [2, 0]),
        ("DeformConv", DEFORM, "offset_group", 0),
        ("NPUBoundingBoxDecode", (BOXES, BOXES), "max_shapes", [0, 9]),
    ],
)
def test_a_refusal_names_the_attribute_as_the_node_does(op_type, operands, attribute, value):
    opset = 19 if op_type == "DeformConv" else 16
    assert_refused(f"{attribute} .*positive", op_type, opset, *operands, **{attribute: value})


SCORES = (normal(1, 8, 4, 4), normal(1, 5, 2))
POSITIONS = {"spatial_scale": 0.5, "output_dim": 2, "group_size": 2}
CODED = (normal(3, 4), normal(3, 4))
KEPT = (normal(1, 3, 1, 4), normal(1, 3, 2))
LIMITS = {
    "score_threshold": 0.5,
    "iou_threshold": 0.25,
    "max_size_per_class": 2,
    "max_total_size": 3,
}
NMS_OP = ops.BatchMultiClassNonMaxSuppression(**LIMITS)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "op"),
    [
        ("PSROIPooling", SCORES, POSITIONS | {"pooled_width": 2}, ops.PSROIPoolingV2(0.5, 2, 2)),
        ("NPUPsRoiPooling", SCORES, POSITIONS | {"domain": "npu"}, ops.PSROIPoolingV2(0.5, 2, 2)),
        (
            "BoundingBoxDecode",
            CODED,
            {"max_shape": [8, 9], "means": [1.0] * 4, "stds": [2.0] * 4},
            ops.BoundingBoxDecode((8, 9), (1,) * 4, (2,) * 4),
        ),
        (
            "NPUBoundingBoxDecode",
            CODED,
            {"max_shapes": [8, 9], "means1": 1.0, "stds3": 2.0, "wh_ratio_clip": 0.5},
            ops.BoundingBoxDecode((8, 9), (0, 1, 0, 0), (1, 1, 1, 2), 0.5),
        ),
        ("NPUBoundingBoxEncode", CODED, {"means2": 1.0}, ops.BoundingBoxEncode((0, 0, 1, 0))),
        ("YoloxBoundingBoxDecode", (CODED[0], CODED[1][None]), {}, ops.YoloxBoundingBoxDecode()),
        ("BatchMultiClassNMS", KEPT, LIMITS | {"image_size": [8, 8]}, NMS_OP),
        ("NPUBatchNms", KEPT, LIMITS | {"domain": "npu", "transpose_box": 0}, NMS_OP),
        (
            "NPURoiAlign",
            (X, ROIS),
            {"spatial_scale": 0.5, "pooled_height": 3, "pooled_width": 2},
            ops.ROIAlign(0.5, 3, 2, sample_num=2, roi_end_mode=1),
        ),
        ("RoiExtractor", (X, ROIS), {"roi_scale_factor": 0}, ops.RoiExtractor()),
        (
            "DeformableConv2D",
            (X, normal(2, 5, 1, 1), normal(2, 3, 6, 8)),
            {"strides": [2], "pads": [1, 2], "groups": 0, "defomable_groups": 1},
            ops.DeformableConv2D((1, 1, 2, 2), (1, 1, 2, 2)),
        ),
    ],
)
def test_custom_nodes_become_their_device_operators(op_type, operands, attributes, op):
    assert lowered(*one_node(op_type, 11, *operands, **attributes), strict=True).op == op


def test_what_atc_would_not_take():
    assert_refused(
        "lacks the attribute 'group_size'",
        "PSROIPooling",
        11,
        *SCORES,
        spatial_scale=1.0,
        output_dim=2,
    )
    assert_refused("transpose_box", "NPUBatchNms", 11, *KEPT, **LIMITS, transpose_box=1)
    assert_refused("one value or", "DeformableConv2D", 11, X, X, X, strides=[1], pads=[1] * 4)
    with pytest.warns(npu.NpuEmuWarning, match="no parser"):
        lowered(*one_node("PSROIPooling", 17, *SCORES, **POSITIONS))
    with pytest.warns(npu.NpuEmuWarning, match="stds0=2, but ATC takes 1"):
        node = lowered(*one_node("NPUBoundingBoxDecode", 11, *CODED, max_shapes=[8, 9], stds0=2))
    assert node.op.stds[0] == 1
    with pytest.warns(npu.NpuEmuWarning, match="limit"):
        lowered(*one_node("BatchMultiClassNMS", 11, *KEPT, **LIMITS | {"max_total_size": 1001}))


TURNED = detection.random_rotated_rois(6, 2, 18, 22, 0)
ROTATED = {"spatial_scale": 0.5, "sampling_ratio": 1, "aligned": 0, "clockwise": 1}
V2 = ROTATED | {"pooled_height": 3, "pooled_width": 2}
POOLED = np.float32(
    detection.rotated_align(X, TURNED, 0.5, 1, (3, 2), aligned=False, clockwise=True)
)


@pytest.mark.slow
def test_rotated_roi_align_in_each_spelling():
    nhwc = one_node("RoiAlignRotatedV2", 11, X.transpose(0, 2, 3, 1), TURNED[:5].T, **V2)
    assert_close(*run(*nhwc), POOLED[:5].transpose(0, 2, 3, 1))
    assert_close(*run(*one_node("RoiAlignRotatedV2", 11, X, TURNED[:5], **V2)), POOLED[:5])
    assert_close(*run(*one_node("RoiAlignRotated", 11, X, TURNED, **ROTATED | BINS)), POOLED)
    with pytest.warns(npu.NpuEmuWarning, match="no parser"):
        lowered(*one_node("MMCVRoIAlignRotated", 11, X, TURNED, domain="mmcv", **BINS))
    lowered(*nhwc, soc="Ascend310P3")  # An add-on package has it, so nothing warns.


def test_six_rotated_rois_fit_both_forms():
    model, inputs = one_node("RoiAlignRotatedV2", 11, X, TURNED, **V2)
    with pytest.raises(npu.NpuEmuError, match="rotated_roi_format"):
        run(model, inputs)
    assert_close(*run(model, inputs, rotated_roi_format="NCHW"), POOLED)
    for shape in ["n", 5, 3, 2], [6, 3, 2, 11]:
        model.graph.output[0].CopyFrom(
            helper.make_tensor_value_info("out0", TensorProto.FLOAT, shape)
        )
        assert npu.load(model).lower(inputs).outputs[0].shape == (6, *shape[1:])


@pytest.mark.slow
def test_a_two_stage_detector_with_a_pyramid_is_one_jitted_function():
    node, down = helper.make_node, {"strides": [2, 2]}
    anchors = np.float32([[x, y, x + s, y + s] for x in (0, 9) for y in (2, 7) for s in (6, 20)])
    limits = {
        "score_threshold": 0.0,
        "iou_threshold": 0.5,
        "max_size_per_class": 5,
        "max_total_size": 5,
    }
    nodes = [
        node("Conv", ["image", "w2"], ["c2"], **down),
        node("Conv", ["c2", "w3"], ["p3"], **down),
        node("Resize", ["p3", "", "twice"], ["up"]),
        node("Add", ["c2", "up"], ["p2"]),
        node("Flatten", ["p3"], ["flat"]),
        node("MatMul", ["flat", "rpn"], ["logits"]),
        node("Reshape", ["logits", "column"], ["objectness"]),
        node("BatchMultiClassNMS", ["anchors", "objectness"], ["proposals", "s", "c"], **limits),
        node("Concat", ["zeros", "proposals"], ["batched"], axis=2),
        node("Reshape", ["batched", "rows"], ["rois"]),
        node(
            "RoiExtractor",
            ["p2", "p3", "rois"],
            ["bins"],
            finest_scale=5,
            spatial_scale=[0.5, 0.25],
            pooled_height=2,
            pooled_width=2,
        ),
        node("Flatten", ["bins"], ["features"]),
        node("MatMul", ["features", "head"], ["votes"]),
        node("Reshape", ["votes", "by_class"], ["confidence"]),
        node("Reshape", ["proposals", "shared"], ["candidates"]),
        node(
            "BatchMultiClassNMS",
            ["candidates", "confidence"],
            ["boxes", "scores", "classes", "count"],
            **limits,
        ),
    ]
    weights = {
        "w2": normal(4, 3, 2, 2),
        "w3": normal(4, 4, 2, 2),
        "twice": np.float32([1, 1, 2, 2]),
        "rpn": normal(256, 8),
        "anchors": anchors[None, :, None],
        "zeros": np.zeros((1, 5, 1), "f"),
        "head": normal(16, 2),
        "column": [1, 8, 1],
        "rows": [5, 5],
        "by_class": [1, 5, 2],
        "shared": [1, 5, 1, 4],
    }
    inputs, outputs = {"image": normal(1, 3, 32, 32)}, ["p2", "p3", "objectness", *nodes[-1].output]
    model = npu.load(make_model(nodes, inputs, outputs, weights, 13), precision="reference")
    results = jax.device_get(jax.jit(model.apply)(model.params, inputs))

    proposals = detection.batch_nms(weights["anchors"], results["objectness"], 0, 0.5, 5, 5)[0]
    rois, pyramid = np.pad(proposals[0], ((0, 0), (1, 0))), [results["p2"], results["p3"]]
    bins, levels = detection.extract_rois(pyramid, rois, (0.5, 0.25), (2, 2), finest=5)
    assert set(levels) == {0, 1}
    votes = bins.reshape(1, 5, 16) @ weights["head"]
    expected = detection.batch_nms(proposals[:, :, None], votes, 0, 0.5, 5, 5)
    assert expected[3] > 1
    for name, array in zip(nodes[-1].output, expected):
        assert_close(results[name], array)
