"""The limits of the nodes that ONNX does not define."""

from collections.abc import Mapping

from onnx import AttributeProto

from npu_emu.target.atc.limits.limit import Limit, any_of, needs
from npu_emu.target.atc.node import NodeFacts

_INT, _INTS = AttributeProto.INT, AttributeProto.INTS
_FLOAT, _FLOATS = AttributeProto.FLOAT, AttributeProto.FLOATS
_BOX_OPTIONS = [f"{name}{at}" for name in ("means", "stds") for at in range(4)]


def _needs_all(op_types: str, kinds: Mapping[str, int]) -> Limit:
    wanted = ", ".join(
        f"{name} ({AttributeProto.AttributeType.Name(kind).lower()})"
        for name, kind in kinds.items()
    )

    def is_one_missing(node: NodeFacts) -> bool:
        return not all(node.has(name, kind) for name, kind in kinds.items())

    rule = f"the parser needs the attributes {wanted}"
    return Limit(op_types, "refused", rule, is_one_missing, "set each of them, with that type")


def _reads_only_floats(op_types: str, names: list[str]) -> Limit:
    def is_one_mistyped(node: NodeFacts) -> bool:
        return any(name in node.attributes and not node.has(name, _FLOAT) for name in names)

    rule = "the parser keeps the default of an option that is not stored as a float"
    return Limit(op_types, "dropped", rule, is_one_mistyped, "write 2.0 for 2", " ".join(names))


def _is_unsupported_deformation(node: NodeFacts) -> bool | None:
    sides = [node.input(1).extent(axis) for axis in (2, 3)]
    too_large = (None if side is None else side > 63 for side in sides)
    return any_of(*too_large, node.integer("modulated", 1) == 0)


LIMITS = (
    Limit(
        "AdaptiveAvgPool2d AdaptiveMaxPool2d",
        "refused",
        "the parser needs an output_size of two sizes",
        lambda node: len(node.integers("output_size")) != 2,
        "set output_size to the height and the width",
        "output_size",
    ),
    _reads_only_floats("AscendQuant", ["scale", "offset"]),
    _needs_all("BoundingBoxDecode", {"max_shape": _INTS, "means": _FLOATS, "stds": _FLOATS}),
    _reads_only_floats("BoundingBoxDecode", ["wh_ratio_clip"]),
    needs("NPUBoundingBoxDecode", "max_shapes", _INTS),
    _reads_only_floats("NPUBoundingBoxDecode", [*_BOX_OPTIONS, "wh_ratio_clip"]),
    _needs_all("DeformableConv2D", {"pads": _INTS, "strides": _INTS}),
    Limit(
        "DeformableConv2D",
        "old_manual",
        "filter sides go up to 63, and the convolution must be modulated",
        _is_unsupported_deformation,
        "use a smaller filter, or add a mask of ones to the offsets",
        "modulated",
    ),
    needs("NMSRotated", "iou_threshold", _FLOAT),
    _needs_all(
        "PSROIPooling NPUPsRoiPooling",
        {"spatial_scale": _FLOAT, "output_dim": _INT, "group_size": _INT},
    ),
    _needs_all(
        "RoiAlignRotated", {"output_height": _INT, "output_width": _INT, "spatial_scale": _FLOAT}
    ),
    Limit(
        "RoiExtractor",
        "refused",
        "the parser needs two or more inputs",
        lambda node: len(node.inputs) < 2,
        "pass the feature maps and the RoIs",
    ),
)
