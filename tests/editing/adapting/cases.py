"""Models of one node that `adapt` edits, each with a sample."""

import numpy as np
from onnx import TensorProto

from tests.support.nodes import Stored, case, floats, integers, ints, scalar
from tests.support.oracle import normal

IMAGE, ROWS = normal(2, 4, 5, 6), normal(3, 8)
INFINITIES = np.array([np.inf, -np.inf, 1, -1, np.nan], np.float32)
QUERY, KEY, VALUE = normal(2, 4, 3, 8), normal(2, 2, 3, 8), normal(2, 2, 3, 8, seed=1)


def weights(*shape, seed=0):
    return Stored(normal(*shape, seed=seed))


def resize(opset, *operands, **attributes):
    return case("Resize", opset, IMAGE, None, *operands, **attributes)


def recurrent(op_type, gates, directions=1, states=0, **attributes):
    size = gates * 3
    stored = (
        weights(directions, size, 4),
        weights(directions, size, 3),
        weights(directions, 2 * size),
    )
    first = [normal(directions, 2, 3, seed=seed) for seed in range(states)]
    outputs = 3 if op_type == "LSTM" else 2
    operands = normal(5, 2, 4), *stored, None, *first
    return case(op_type, 14, *operands, outputs=outputs, hidden_size=3, **attributes)


BOXES = np.float32([[[0, left, 10, left + 10] for left in (0, 1, 20, 21, 40, 46)]])
ASYMMETRIC = {"coordinate_transformation_mode": "asymmetric"}
CEILING = {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}
SPREADING = {"dilations": [2, 2], "strides": [2, 2]}
CROPPING = {"pads": [3, 1, 0, 6], "output_padding": [1, 0], **SPREADING}
FINDINGS = [
    case("Gelu", 20, ROWS),
    case("Gelu", 20, ROWS, approximate="tanh"),
    case("GroupNormalization", 21, IMAGE, weights(4), weights(4, seed=1), num_groups=2),
    case("RMSNormalization", 23, IMAGE, weights(5, 6), axis=2, epsilon=0.1),
    case("Swish", 24, ROWS, alpha=0.7),
    case("Mish", 22, ROWS),
    case("Attention", 23, QUERY, KEY, VALUE, is_causal=1),
    case("Attention", 23, QUERY, KEY, VALUE, normal(3, 3), scale=0.3),
    case("Attention", 23, QUERY, KEY, VALUE, None, KEY * 2, VALUE * 3, outputs=3),
    case(
        "Attention", 24, *(normal(2, 3, 8, seed=n) for n in range(3)), q_num_heads=2, kv_num_heads=2
    ),
    case("RotaryEmbedding", 23, QUERY, weights(9, 4), weights(9, 4, seed=1), integers(0, 9, 2, 3)),
    case("RotaryEmbedding", 23, QUERY, normal(2, 3, 4), normal(2, 3, 4, seed=1), interleaved=1),
    case("AffineGrid", 20, normal(2, 2, 3), ints(2, 1, 4, 5)),
    case("AffineGrid", 20, normal(2, 3, 4), ints(2, 1, 2, 3, 4), align_corners=1),
    case(
        "RotaryEmbedding",
        23,
        QUERY,
        normal(2, 3, 2),
        normal(2, 3, 2, seed=1),
        rotary_embedding_dim=4,
    ),
    case("ReduceMax", 20, ROWS > 1, ints(0)),
    case("ReduceMin", 20, ROWS > -1, ints(0), keepdims=0),
    case("Pad", 19, IMAGE, ints(1, 0, 2, 3), None, ints(-1, 1), mode="wrap"),
    case(
        "MaxPool",
        13,
        IMAGE,
        kernel_shape=[2, 3],
        dilations=[3, 2],
        pads=[1, 2, 1, 0],
        strides=[2, 1],
    ),
    case("CenterCropPad", 18, ROWS, ints(5, 4)),
    case("CastLike", 21, ROWS * 9, integers(0, 2, 1)),
    case("ArgMax", 13, integers(0, 2, 4, 7).astype(np.float32), axis=-1, select_last_index=1),
    case("ArgMin", 13, integers(0, 2, 7, 4).astype(np.float32), keepdims=0, select_last_index=1),
    case("Clip", 13, ROWS),
    case("Clip", 13, integers(-9, 9, 5)),
    case("DepthToSpace", 13, IMAGE, blocksize=1),
    case("Flatten", 13, IMAGE, axis=-2),
    case("Gather", 13, IMAGE, ints(-1, 0, -3), axis=2),
    case("GatherND", 13, IMAGE, integers(0, 5, 2, 4, 3, 1), batch_dims=2),
    case("Gemm", 13, ROWS, weights(8, 2), alpha=0.3),
    case("Gemm", 13, ROWS.astype(np.float16), normal(8, 2, dtype=np.float16), alpha=0.125),
    case("GridSample", 20, IMAGE, normal(2, 3, 3, 2)),
    case("IsInf", 13, INFINITIES, detect_negative=0),
    case("IsInf", 13, INFINITIES, detect_positive=0),
    case("LogSoftmax", 11, IMAGE),
    case("Mod", 13, integers(-20, 20, 40), ints(*[3, -7] * 20), fmod=1),
    case("Mod", 13, *(integers(1, 9, 40, dtype=np.int32) * n for n in (-7, 2)), fmod=1),
    case("Mod", 13, *(integers(1, 9, 40, dtype=np.int8) * n for n in (7, -2)), fmod=1),
    case("OneHot", 13, integers(0, 3, 2, 4), ints(3), floats(0, 1), axis=-2),
    case("ReduceMax", 13, IMAGE, keepdims=0),
    case("ReduceMean", 18, IMAGE, noop_with_empty_axes=1),
    case("ReduceL1", 18, IMAGE, noop_with_empty_axes=1),
    case("ScatterND", 16, ROWS, Stored(np.array([[-1, 2], [0, -2]])), normal(2)),
    case("Slice", 13, IMAGE, ints(1, 1), ints(9, 4), ints(-1, 1), ints(2, 2)),
    case("Slice", 13, ROWS, ints(-2), ints(-99), ints(1), ints(-3)),
    case("Transpose", 13, IMAGE),
    case("Conv", 13, IMAGE, weights(3, 4, 2, 2)),
    case("Conv", 13, IMAGE[None], weights(3, 2, 2, 3, 2), auto_pad="SAME_UPPER", strides=[1, 2, 2]),
    case("ConvTranspose", 13, IMAGE, weights(4, 3, 2, 3), dilations=[2, 3], strides=[2, 1]),
    case("ConvTranspose", 13, IMAGE, weights(4, 3, 2, 3), weights(6), group=2, **CROPPING),
    case("ConvTranspose", 13, IMAGE, weights(4, 3, 2, 3), auto_pad="SAME_UPPER", **SPREADING),
    case("ConvTranspose", 13, IMAGE, weights(4, 3, 2, 3), auto_pad="SAME_LOWER", **SPREADING),
    case("ConvTranspose", 13, IMAGE, weights(4, 3, 2, 3), output_shape=[9, 13], **SPREADING),
    case("ConvTranspose", 13, IMAGE[0], weights(5, 3, 2), dilations=[2]),
    case("AveragePool", 13, IMAGE, kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER"),
    case("AveragePool", 19, IMAGE, kernel_shape=[2, 2], dilations=[2, 3]),
    case("AveragePool", 19, IMAGE, kernel_shape=[2, 3], dilations=[2, 1], pads=[1, 1, 0, 1]),
    case("LpPool", 13, IMAGE, kernel_shape=[2, 2], auto_pad="SAME_LOWER"),
    case("MaxPool", 13, IMAGE, kernel_shape=[2, 2], storage_order=1),
    resize(13, floats(1, 1, 2, 3), nearest_mode="ceil", **ASYMMETRIC),
    resize(13, floats(1, 1, 1.5, 0.6), nearest_mode="floor", **ASYMMETRIC),
    resize(19, floats(1, 1, 2, 3), coordinate_transformation_mode="half_pixel_symmetric"),
    case("NonMaxSuppression", 17, BOXES, normal(1, 2, 6), ints(4), floats(0.5)),
    case("NonMaxSuppression", 17, BOXES, normal(1, 2, 6), ints(4)),
    resize(13, None, ints(2, 4, 7, 4), nearest_mode="ceil"),
    resize(13, floats(1, 1, 1.5, 0.6), mode="linear"),
    resize(13, None, ints(2, 4, 9, 7), mode="cubic", cubic_coeff_a=-0.5),
    resize(18, None, ints(3, 2), mode="linear", antialias=1, axes=[3, 2]),
    resize(
        19,
        floats(1, 1, 1.5, 1.4),
        mode="linear",
        coordinate_transformation_mode="half_pixel_symmetric",
    ),
    case("Resize", 11, IMAGE, floats(), floats(), ints(2, 4, 7, 4), nearest_mode="ceil"),
    recurrent("RNN", 1, 2, direction="bidirectional"),
    recurrent("GRU", 3, states=1, linear_before_reset=1),
    recurrent("GRU", 3, direction="reverse", clip=0.5),
    recurrent("GRU", 3, states=1, activations=["Sigmoid", "Relu"]),
    recurrent("LSTM", 4, states=2, clip=0.5),
    recurrent("LSTM", 4, states=2, activations=["Sigmoid", "Relu", "Softsign"]),
]
LOWERED = [
    case("AveragePool", 22, IMAGE, dilations=[1, 1], **CEILING),
    case("MaxPool", 22, IMAGE, pads=[1, 1, 1, 1], **CEILING),
    case("Cast", 24, IMAGE, to=TensorProto.FLOAT16, saturate=1, round_mode="up"),
    case("GridSample", 22, IMAGE, normal(2, 3, 3, 2), mode="cubic", padding_mode="border"),
    case("Pad", 21, IMAGE, ints(1, 0, 2, 3), scalar(7), ints(-1, 1)),
    case("ReduceL2", 18, IMAGE, ints(-1, 1), keepdims=0),
    case("ReduceMin", 20, IMAGE),
    case("ReduceSum", 20, IMAGE, ints(1)),
    case("Reshape", 21, IMAGE, ints(8, -1), allowzero=1),
    case("Resize", 19, IMAGE, None, floats(2), mode="linear", axes=[-1], antialias=0),
    case("Split", 20, IMAGE, outputs=3, axis=2, num_outputs=3),
]
RAISED = [
    case("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 3.0], mode="linear"),
    case("Upsample", 9, IMAGE, floats(1, 1, 1.5, 3)),
    case("Resize", 10, IMAGE, floats(1, 1, 2, 3)),
    case("Resize", 10, IMAGE, floats(1, 1, 0.6, 0.7)),
    case("Slice", 9, IMAGE, starts=[1], ends=[3], axes=[2]),
    case("Clip", 7, IMAGE, min=0.0),
    case("Pad", 9, IMAGE, pads=[0, 0, 1, 1] * 2, value=2.0),
]
