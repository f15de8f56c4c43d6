"""The limits of convolution and pooling."""

import math

from onnx import AttributeProto

from npu_emu.target.atc.limits.limit import Limit, any_of, needs
from npu_emu.target.atc.node import NodeFacts

_WIDEST = 4096
_GEOMETRY = ("kernel_shape", "pads", "strides", "dilations")
_USE_PADS = "write the padding out in pads, and remove auto_pad"
_SET_KERNEL = "set kernel_shape to the spatial sizes of the filter"
_LARGE_WINDOW = "the AI Core takes strides up to 63, window sides up to 255 and areas up to 256"


def _pads_to_same(node: NodeFacts) -> bool:
    return node.text("auto_pad").startswith("SAME")


def _is_dilated(node: NodeFacts) -> bool:
    return any(dilation != 1 for dilation in node.integers("dilations"))


def _exceeds(node: NodeFacts, name: str, most: int) -> bool:
    return any(number > most for number in node.integers(name))


def _is_too_wide(node: NodeFacts) -> bool | None:
    width = node.input(0).extent(-1)
    return None if width is None else width > _WIDEST


def _has_large_window(node: NodeFacts) -> bool:
    area = math.prod(node.integers("kernel_shape"))
    return _exceeds(node, "strides", 63) or _exceeds(node, "kernel_shape", 255) or area > 256


def _kernel_sides(node: NodeFacts) -> list[int | None]:
    """The list is empty if neither the attribute nor the filter's shape is known."""
    return list(node.integers("kernel_shape") or (node.input(1).shape or ())[2:])


def _is_same_in_3d(node: NodeFacts) -> bool | None:
    if not _pads_to_same(node):
        return False
    sides = _kernel_sides(node)
    return len(sides) == 3 if sides else None


def _is_large_convolution(node: NodeFacts) -> bool | None:
    return any_of(
        *(None if side is None else side > 255 for side in _kernel_sides(node) or [None]),
        _exceeds(node, "dilations", 255),
        _exceeds(node, "pads", 255),
        _exceeds(node, "strides", 63),
        _is_too_wide(node),
    )


def _may_average_only_padding(node: NodeFacts) -> bool:
    sides = node.integers("kernel_shape") * 2
    is_covered = any(pad >= side for pad, side in zip(node.integers("pads"), sides))
    return is_covered and not node.integer("count_include_pad")


def _is_unsupported_max_pool(node: NodeFacts) -> bool | None:
    return any_of(
        _is_dilated(node) and len(node.integers("kernel_shape")) == 2,
        node.integer("ceil_mode") != 0 and node.text("auto_pad") == "VALID",
        _is_too_wide(node),
    )


LIMITS = (
    Limit(
        "AveragePool LpPool",
        "refused",
        "the parser needs a kernel_shape of 1 to 3 sizes",
        lambda node: not 1 <= len(node.integers("kernel_shape")) <= 3,
        "set kernel_shape, and pool further axes in a second node",
        "kernel_shape",
    ),
    Limit(
        "AveragePool LpPool",
        "dropped",
        "the parser treats SAME_LOWER as SAME_UPPER",
        lambda node: node.text("auto_pad") == "SAME_LOWER",
        _USE_PADS,
    ),
    Limit(
        "AveragePool",
        "dropped",
        "the parser ignores dilations",
        _is_dilated,
        "use a depthwise Conv with equal weights",
        "dilations",
    ),
    Limit(
        "AveragePool",
        "manual",
        "ceil_mode has no effect together with auto_pad",
        lambda node: node.integer("ceil_mode") != 0 and node.text("auto_pad", "NOTSET") != "NOTSET",
        _USE_PADS,
        "auto_pad",
    ),
    Limit(
        "AveragePool",
        "manual",
        "a window that holds only padding has no defined mean unless the padding counts",
        _may_average_only_padding,
        "make the pads smaller than the window, or set count_include_pad=1",
        "kernel_shape pads",
    ),
    Limit(
        "AveragePool",
        "manual",
        f"the input may be at most {_WIDEST} wide",
        _is_too_wide,
        "swap the height and the width, or split the input",
    ),
    Limit(
        "AveragePool",
        "ai_cpu",
        _LARGE_WINDOW,
        _has_large_window,
        "pool in several smaller steps, or use ReduceMean",
        "kernel_shape strides",
    ),
    Limit(
        "LpPool",
        "dropped",
        "the parser ignores ceil_mode and dilations",
        lambda node: node.integer("ceil_mode") != 0 or _is_dilated(node),
        "pad the end for ceil_mode; for dilations, use Abs, Pow and a depthwise Conv",
        "ceil_mode dilations",
    ),
    Limit(
        "Conv",
        "refused",
        "the parser needs at least one of kernel_shape, pads, strides and dilations",
        lambda node: not any(map(node.integers, _GEOMETRY)),
        _SET_KERNEL,
    ),
    Limit(
        "Conv",
        "refused",
        "the parser refuses SAME padding in three dimensions",
        _is_same_in_3d,
        _USE_PADS,
        "auto_pad",
    ),
    Limit(
        "Conv",
        "old_manual",
        f"filter sides, dilations and pads go up to 255, strides to 63 and the width to {_WIDEST}",
        _is_large_convolution,
        "split the filter or the input, or move the padding into a Pad node",
        " ".join(("width", *_GEOMETRY)),
    ),
    needs("ConvTranspose", "kernel_shape", AttributeProto.INTS, _SET_KERNEL),
    Limit(
        "ConvTranspose",
        "old_manual",
        "SAME padding and dilation are not supported",
        lambda node: _pads_to_same(node) or _is_dilated(node),
        "write the padding out in pads, and spread a dilated filter with zeros",
        "auto_pad dilations",
    ),
    needs("MaxPool MaxUnpool", "kernel_shape", AttributeProto.INTS),
    Limit(
        "MaxPool",
        "refused",
        "the parser refuses storage_order=1",
        lambda node: node.integer("storage_order") != 0,
        "remove storage_order, and convert the indices if they are used",
    ),
    Limit(
        "MaxPool",
        "old_manual",
        f"2-D dilation, ceil_mode with VALID, and widths over {_WIDEST} are not supported",
        _is_unsupported_max_pool,
        "take the Max of shifted Slices, write the padding out in pads, or split the input",
        "width dilations ceil_mode auto_pad",
    ),
    Limit(
        "MaxPool",
        "old_ai_cpu",
        _LARGE_WINDOW,
        _has_large_window,
        "pool in several smaller steps, or use ReduceMax",
        "kernel_shape strides",
    ),
)
