"""The limits of the standard operators, but for those with windows and Resize."""

from onnx import AttributeProto, TensorProto

from npu_emu.target.atc.limits.limit import LeftOut, Limit, any_of, needs, outside
from npu_emu.target.atc.node import NodeFacts

_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
_UNIFORM_TYPES = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64)
_GATES = {"GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_OTHER_VALUES = (
    "value_int value_ints value_float value_floats value_string value_strings sparse_value"
)


def _casts_to_no_device_type(node: NodeFacts) -> bool | None:
    target = node.integer("to")
    if target == TensorProto.UNDEFINED or target not in TensorProto.DataType.values():
        return True
    # Which of the types of 8 bits and fewer have a device type is not known.
    return None if target > TensorProto.BFLOAT16 else False


def _draws_no_float(node: NodeFacts) -> bool | None:
    dtype = node.integer("dtype", TensorProto.FLOAT)
    return None if dtype == TensorProto.BFLOAT16 else dtype not in _FLOATS


def _shifts_wide_unsigned_left(node: NodeFacts) -> bool | None:
    if node.text("direction") != "LEFT":
        return False
    dtype = node.input(0).dtype
    return None if dtype is None else dtype in ("uint16", "uint32", "uint64")


def _fills_unsupported_shape(node: NodeFacts) -> bool | None:
    shape = node.outputs[0].shape if node.outputs else None
    return None if shape is None else not 1 <= len(shape) <= 8 or 0 in shape


def _has_negative_indices(node: NodeFacts) -> bool | None:
    indices = node.input(1).value
    return None if indices is None else bool((indices < 0).any())


def _sets_recurrent_options(node: NodeFacts) -> bool:
    activations = [name.lower() for name in node.texts("activations")]
    gates = _GATES[node.op_type]
    return (
        activations not in ([], gates, gates * 2)
        or "clip" in node.attributes
        or any(map(node.integer, ("linear_before_reset", "input_forget", "layout")))
    )


def _flattens_for_log_softmax(node: NodeFacts) -> bool | None:
    axis, rank = node.integer("axis", 1), node.input(0).rank
    if node.opset >= 13 or axis == -1:
        return False
    return None if rank is None else axis != rank - 1


def _depends_on_fmod(node: NodeFacts) -> bool | None:
    if (node.input(0).dtype or "").startswith("uint"):
        return False
    return True if node.integer("fmod") else None


def _lists_no_axes(node: NodeFacts) -> bool | None:
    if not node.has_input(1):
        return not node.integers("axes")
    count = node.input(1).extent(0)
    return None if count is None else count == 0


def _is_no_op(node: NodeFacts) -> bool | None:
    return bool(node.integer("noop_with_empty_axes")) and _lists_no_axes(node)


def _strides_over_last_axis(node: NodeFacts) -> bool | None:
    if not node.has_input(4):
        return False
    steps, axes, rank = node.input(4).value, node.input(3).value, node.input(0).rank
    if steps is not None and (steps == 1).all():
        return False
    if steps is None or (axes is None and node.has_input(3)):
        return None
    sliced = range(steps.size) if axes is None else axes.ravel().tolist()
    strided = [axis for axis, step in zip(sliced, steps.ravel()) if step != 1]
    return any_of(-1 in strided, None if rank is None else rank - 1 in strided)


def _miscounts_outputs(node: NodeFacts) -> bool:
    counts = (len(node.integers("split")), node.integer("num_outputs"), node.input(1).extent(0))
    return any(count and count != len(node.outputs) for count in counts)


def _takes_part_of_the_shape(node: NodeFacts) -> bool:
    rank = node.input(0).rank
    ends_early = "end" in node.attributes and (rank is None or node.integer("end") < rank)
    return ends_early or node.integer("start") != 0


_REFUSED = (
    Limit(
        "ArgMax ArgMin",
        "refused",
        "the parser refuses select_last_index=1",
        lambda node: node.integer("select_last_index") != 0,
        "reverse the axis first and subtract the result from its last index",
    ),
    Limit(
        "BitShift",
        "refused",
        "the parser needs direction as LEFT or RIGHT",
        lambda node: node.text("direction") not in ("LEFT", "RIGHT"),
        "set direction to one of them",
        "direction",
    ),
    Limit(
        "Cast",
        "refused",
        "the parser needs a target type that the device has",
        _casts_to_no_device_type,
        "cast to float16, float32 or an integer type",
        "to",
    ),
    Limit(
        "Clip",
        "refused",
        "from opset 11 the parser needs a bound",
        lambda node: node.opset >= 11 and not (node.has_input(1) or node.has_input(2)),
        "remove the node, which does nothing",
    ),
    Limit(
        "Col2Im",
        "refused",
        "the parser takes only images with two spatial axes",
        lambda node: outside(node.input(1).extent(0), 2, 2),
        "add an axis of size 1 to a 1-D image, or use ScatterND",
    ),
    needs("Concat", "axis", AttributeProto.INT),
    Limit(
        "DepthToSpace",
        "refused",
        "the parser needs a blocksize of 2 or more",
        lambda node: node.integer("blocksize") < 2,
        "set blocksize, or remove a node whose blocksize is 1",
        "blocksize",
    ),
    Limit(
        "SpaceToDepth",
        "refused",
        "the parser needs a positive blocksize",
        lambda node: node.integer("blocksize") < 1,
        "set blocksize",
        "blocksize",
    ),
    needs("Einsum", "equation", AttributeProto.STRING),
    Limit(
        "GatherND",
        "refused",
        "the parser takes only batch_dims=0",
        lambda node: node.integer("batch_dims") != 0,
        "put the batch coordinates into the indices",
        "batch_dims",
    ),
    Limit(
        "IsInf",
        "refused",
        "the parser cannot detect one sign alone",
        lambda node: any(node.integer(f"detect_{s}", 1) != 1 for s in ("positive", "negative")),
        "detect both, and combine that with Greater or Less",
        "detect_positive detect_negative",
    ),
    Limit(
        "LRN",
        "refused",
        "the parser needs an odd size",
        lambda node: node.integer("size") % 2 == 0,
        "write it with Pad, AveragePool, Pow and Div",
        "size",
    ),
    needs("RandomNormal", "shape", AttributeProto.INTS),
    Limit(
        "RandomNormal RandomNormalLike RandomUniformLike",
        "refused",
        "the parser draws only floats",
        _draws_no_float,
        "draw float32 and add a Cast",
        "dtype",
    ),
    Limit(
        "RandomUniform",
        "refused",
        "the parser draws only float16, float32, int32 and int64",
        lambda node: node.integer("dtype", TensorProto.FLOAT) not in _UNIFORM_TYPES,
        "draw float32 and add a Cast",
        "dtype",
    ),
    Limit(
        "ScatterND",
        "refused",
        "the parser refuses reduction=mul",
        lambda node: node.text("reduction") == "mul",
        "if no index repeats, use GatherND, Mul and a plain ScatterND",
    ),
    Limit(
        "Slice",
        "refused",
        "below opset 10 the parser needs the attributes starts and ends",
        lambda node: node.opset < 10 and not (node.integers("starts") and node.integers("ends")),
        "set both",
    ),
    Limit(
        "Split",
        "refused",
        "the parser needs as many outputs as there are parts",
        _miscounts_outputs,
        "give the node one output for each part",
        "split num_outputs",
    ),
    Limit(
        "NonMaxSuppression",
        "crash",
        "ATC fails or crashes unless the node has all five inputs",
        lambda node: not all(map(node.has_input, range(5))),
        "give the missing ones as constants: 0 boxes, an IoU of 0 and a very low score",
    ),
    needs("TopK", "k", AttributeProto.INT, below_opset=10),
    needs("Transpose", "perm", AttributeProto.INTS, "set perm to the axes in reverse order"),
    needs("Unsqueeze", "axes", AttributeProto.INTS, below_opset=13),
)

_DROPPED = (
    Limit(
        "Constant",
        "dropped",
        "the parser reads no attribute but value",
        lambda node: any(name in node.attributes for name in _OTHER_VALUES.split()),
        "store the constant as a dense tensor in value, or as an initializer",
        _OTHER_VALUES,
    ),
    Limit(
        "Gemm",
        "dropped",
        "the parser ignores alpha when there is no input C",
        lambda node: node.number("alpha", 1) != 1 and not node.has_input(2),
        "multiply B by alpha, or add a C of zeros",
        "alpha",
    ),
    Limit(
        "GridSample",
        "dropped",
        "the parser passes an empty string for a missing mode or padding_mode",
        lambda node: False if node.text("mode") and node.text("padding_mode") else None,
        "set both",
    ),
    Limit(
        "GRU LSTM",
        "dropped",
        "the parser ignores every attribute but direction and hidden_size",
        _sets_recurrent_options,
        "transpose around the node for layout; for the others, unroll it into MatMul and gates",
        "linear_before_reset activations clip input_forget layout",
    ),
    Limit(
        "LogSoftmax",
        "dropped",
        "the parser normalises one axis, the last by default, where opsets below 13 flatten",
        _flattens_for_log_softmax,
        "reshape to two axes around the node, and set axis=-1",
        "axis",
    ),
    Limit(
        "Mod",
        "dropped",
        "the parser ignores fmod, and the sign of the device's remainder is not known",
        _depends_on_fmod,
        "keep both operands positive, or write it with Div, Mul and Sub",
        "fmod",
    ),
    Limit(
        "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd",
        "dropped",
        "the parser ignores noop_with_empty_axes=1",
        _is_no_op,
        "replace the node with Identity, or with Abs for a norm",
    ),
    Limit(
        "RoiAlign",
        "dropped",
        "the parser ignores mode, so the device averages",
        lambda node: node.text("mode", "avg") != "avg",
        "use mode=avg, or pool to a finer grid and add a MaxPool, and check the accuracy",
        "mode",
    ),
    Limit(
        "Shape",
        "dropped",
        "the parser ignores start and end, so the device gives the whole shape",
        _takes_part_of_the_shape,
        "take the whole shape and Slice it",
        "start end",
    ),
)

_IN_THE_MANUAL = (
    Limit(
        "BitShift",
        "old_manual",
        "a left shift does not take uint16, uint32 or uint64",
        _shifts_wide_unsigned_left,
        "multiply by a power of two",
    ),
    Limit(
        "ConstantOfShape",
        "old_manual",
        "the result must have 1 to 8 axes, none of them empty",
        _fills_unsupported_shape,
        "store the result as an initializer",
    ),
    Limit(
        "Expand",
        "manual",
        "the target shape must be a constant",
        lambda node: not node.input(1).is_constant,
        "bind the input shapes, or store the target shape as an initializer",
    ),
    Limit(
        "EyeLike",
        "old_manual",
        "only the main diagonal is supported",
        lambda node: node.integer("k") != 0,
        "store the result as an initializer",
        "k",
    ),
    Limit(
        "Flatten",
        "old_manual",
        "axis must not be negative",
        lambda node: node.integer("axis", 1) < 0,
        "add the input's rank to axis",
        "axis",
    ),
    Limit(
        "Gather",
        "old_manual",
        "indices must not be negative",
        _has_negative_indices,
        "add the size of the axis to negative indices",
    ),
    Limit(
        "MatMul",
        "old_manual",
        "each operand must have 1 to 6 axes",
        lambda node: any_of(outside(node.input(0).rank, 1, 6), outside(node.input(1).rank, 1, 6)),
        "merge the batch axes with Reshape",
    ),
    Limit(
        "OneHot",
        "old_manual",
        "axis must be -1 or more",
        lambda node: node.integer("axis", -1) < -1,
        "add the output's rank to axis",
        "axis",
    ),
    Limit(
        "ReduceMax",
        "manual",
        "with no axes listed, the device may not reduce them all",
        lambda node: not node.integer("noop_with_empty_axes") and _lists_no_axes(node),
        "list every axis",
    ),
    Limit(
        "ScatterND",
        "manual",
        "indices must not be negative",
        _has_negative_indices,
        "add the size of the axis to negative indices",
    ),
    Limit(
        "Slice",
        "manual",
        "the step on the last axis must be 1",
        _strides_over_last_axis,
        "use Gather, or transpose around the node",
    ),
)

LIMITS = (*_REFUSED, *_DROPPED, *_IN_THE_MANUAL)

LEFT_OUT = (
    LeftOut(
        "Slice",
        "manual",
        "the data must have more than one axis",
        "exporters slice shape vectors in most models, and those convert",
    ),
)
