"""The limits of Resize and Upsample."""

from npu_emu.target.atc.limits.limit import Limit, any_of
from npu_emu.target.atc.node import NodeFacts, TensorFacts

_HALF_PIXEL = ("half_pixel", "pytorch_half_pixel")
_NEAREST_COORDINATES = (*_HALF_PIXEL, "align_corners", "asymmetric")
_DEFAULT_ROUNDING, _DEVICE_ROUNDING = "round_prefer_floor", "round_prefer_ceil"
_USE_GATHER = "use Gather with constant indices, or compare the results on a device"


def _mode(node: NodeFacts) -> str:
    return node.text("mode", "nearest")


def _coordinates(node: NodeFacts) -> str:
    default = "asymmetric" if node.opset < 11 else "half_pixel"
    return node.text("coordinate_transformation_mode", default)


def _rounding(node: NodeFacts) -> str:
    return node.text("nearest_mode", _DEFAULT_ROUNDING)


def _scales(node: NodeFacts) -> TensorFacts | None:
    """Read the node's scales, or give None if it has sizes instead."""
    if node.has_input(3) and node.input(3).extent(0) != 0:
        return None
    return node.input(1 if node.opset < 11 else 2)


def _sets_another_rounding(node: NodeFacts) -> bool:
    return _mode(node) == "nearest" and _rounding(node) not in (_DEFAULT_ROUNDING, _DEVICE_ROUNDING)


def _sets_ignored_options(node: NodeFacts) -> bool:
    """Exporters also write options that the mode does not use, and those do no harm."""
    mode, crops = _mode(node), _coordinates(node) == "tf_crop_and_resize"
    return (
        (mode == "cubic" and node.number("cubic_coeff_a", -0.75) != -0.75)
        or (mode == "cubic" and node.integer("exclude_outside") != 0)
        or (mode != "nearest" and node.integer("antialias") != 0)
        or (crops and node.number("extrapolation_value", 0) != 0)
        or node.integers("axes") not in ([], list(range(node.input(0).rank or 0)))
        or node.text("keep_aspect_ratio_policy", "stretch") != "stretch"
    )


def _truncates_a_size(node: NodeFacts) -> bool | None:
    scales = _scales(node)
    if scales is None:
        return False
    if scales.value is None:
        return None
    axes = node.integers("axes") or range(scales.value.size)
    fractional = [
        (node.input(0).extent(axis), scale)
        for axis, scale in zip(axes, scales.value.ravel().tolist())
        if scale % 1
    ]
    return any_of(*(None if size is None else size * scale % 1 != 0 for size, scale in fractional))


def _may_round_a_tie(node: NodeFacts) -> bool | None:
    if node.opset < 11 or _mode(node) != "nearest" or _rounding(node) != _DEFAULT_ROUNDING:
        return False
    scales = _scales(node)
    if scales is None or scales.value is None:
        return None
    # Under a whole scale, no half-pixel coordinate lies midway between two pixels.
    is_whole = all(scale % 1 == 0 for scale in scales.value.ravel().tolist())
    return not (is_whole and _coordinates(node) in _HALF_PIXEL)


def _is_cubic_or_variable(node: NodeFacts) -> bool:
    size = _scales(node) or node.input(3)
    return _mode(node) not in ("nearest", "linear") or not size.is_constant


def _is_unsupported_volume(node: NodeFacts) -> bool | None:
    if _mode(node) == "linear" and _coordinates(node) in ("align_corners", "pytorch_half_pixel"):
        return False
    rank = node.input(0).rank
    return None if rank is None else rank == 5


LIMITS = (
    Limit(
        "Resize",
        "refused",
        "from opset 11 the parser needs the slots of roi and scales",
        lambda node: node.opset >= 11 and len(node.inputs) < 3,
        "give the inputs as X, an empty name and scales",
    ),
    Limit(
        "Resize",
        "refused",
        "at opset 10 the parser refuses cubic interpolation",
        lambda node: node.opset == 10 and _mode(node) == "cubic",
        "export at opset 11 or later",
    ),
    Limit(
        "Resize",
        "dropped",
        f"the parser ignores nearest_mode, and the manual gives {_DEVICE_ROUNDING} for the device",
        _sets_another_rounding,
        _USE_GATHER,
        "nearest_mode",
    ),
    Limit(
        "Resize",
        "dropped",
        "the parser ignores the options for cubic weights, crops, antialiasing, axes and aspect",
        _sets_ignored_options,
        "give a size for every axis, and for the other options, resample with constant MatMuls",
        "cubic_coeff_a exclude_outside extrapolation_value antialias axes keep_aspect_ratio_policy",
    ),
    Limit(
        "Resize",
        "dropped",
        "for nearest, the parser treats this coordinate mode as asymmetric",
        lambda node: _mode(node) == "nearest" and _coordinates(node) not in _NEAREST_COORDINATES,
        _USE_GATHER,
        "coordinate_transformation_mode",
    ),
    Limit(
        "Resize",
        "dropped",
        "the parser keeps only the whole size that a scale gives, which shifts the samples",
        _truncates_a_size,
        "give sizes, or scales that make whole sizes",
    ),
    Limit(
        "Resize",
        "manual",
        "for nearest, the device rounds a tie up, where ONNX rounds it down",
        _may_round_a_tie,
        f"set nearest_mode={_DEVICE_ROUNDING} and check the accuracy, or use Gather",
    ),
    Limit(
        "Resize",
        "manual",
        "the mode must be nearest or linear, and the scales or sizes constant",
        _is_cubic_or_variable,
        "use linear in place of cubic, and bind the input shapes",
        "mode",
    ),
    Limit(
        "Resize",
        "manual",
        "five axes need linear mode, with align_corners or pytorch_half_pixel",
        _is_unsupported_volume,
        "resize in two steps of four axes",
        "mode coordinate_transformation_mode",
    ),
    Limit(
        "Upsample",
        "refused",
        "the parser takes only the modes nearest and linear",
        lambda node: _mode(node) not in ("nearest", "linear"),
        "set mode to one of them",
        "mode",
    ),
)
