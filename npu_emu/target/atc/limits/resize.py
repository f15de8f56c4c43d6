"""The limits of Resize and Upsample."""

from collections.abc import Callable

import numpy as np

from npu_emu.target.atc.limits.limit import Limit, any_of
from npu_emu.target.atc.node import NodeFacts, TensorFacts

_USE_GATHER = "use Gather with constant indices"
_AS_THE_DEVICE = {
    ("half_pixel", "round_prefer_ceil"),
    ("pytorch_half_pixel", "round_prefer_ceil"),
    ("asymmetric", "floor"),
}
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_LONGEST_AXIS = 1 << 20


def _mode(node: NodeFacts) -> str:
    return node.text("mode", "nearest")


def _coordinates(node: NodeFacts) -> str:
    default = "asymmetric" if node.opset < 11 else "half_pixel"
    return node.text("coordinate_transformation_mode", default)


def _rounding(node: NodeFacts) -> str:
    return node.text("nearest_mode", "floor" if node.opset < 11 else "round_prefer_floor")


def _scales(node: NodeFacts) -> TensorFacts | None:
    """Read the node's scales, or give None if it has sizes instead."""
    if node.has_input(3) and node.input(3).extent(0) != 0:
        return None
    return node.input(1 if node.opset < 11 else 2)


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
    if scales is None or _mode(node) == "nearest":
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


def _picks_other_pixels(node: NodeFacts) -> bool | None:
    if _mode(node) != "nearest":
        return False
    form, scales = (_coordinates(node), _rounding(node)), _scales(node)
    is_alike = form in _AS_THE_DEVICE and scales is None
    if (target := (scales or node.input(3)).value) is None:
        return False if is_alike else None

    def differs(axis: int, number: float) -> bool | None:
        size = node.input(0).extent(axis)
        if is_alike and size is None:
            return False
        if (
            size is None
            and scales
            and number % 1 == 0
            and (number == 1 or "corners" not in form[0])
        ):
            size = 3  # The pattern repeats with every pixel.
        count = int(np.float32(size or 0) * np.float32(number)) if scales else int(number)
        if not size or not 0 < count <= _LONGEST_AXIS:
            return None
        return _pixels_differ(*form, size, count, number if scales else count / size)

    axes = node.integers("axes") or range(target.size)
    return any_of(*map(differs, axes, np.nan_to_num(target).ravel().tolist()))


def _pixels_differ(coordinates: str, rounding: str, size: int, count: int, scale: float) -> bool:
    """Whether the device reads other pixels than ONNX, as `size` of them become `count`."""
    at = np.arange(count)
    centres, corners = (at + 0.5) / scale - 0.5, at * (size - 1) / max(count - 1, 1)
    places = {
        "half_pixel": centres,
        "pytorch_half_pixel": centres * (count > 1),
        "half_pixel_symmetric": centres + (size - count / scale) / 2,
        "tf_half_pixel_for_nn": centres + 0.5,
        "align_corners": corners,
        "asymmetric": at / scale,
    }
    if coordinates not in places or rounding not in _ROUNDINGS:
        return True
    wanted = _ROUNDINGS[rounding](places[coordinates].round(5)).clip(0, size - 1)
    if coordinates == "align_corners":  # Chips differ on ties.
        readings = [np.floor(corners + 0.5), np.rint(corners)]
    else:
        is_centred = coordinates in ("half_pixel", "pytorch_half_pixel")
        readings = [(2 * at + is_centred) * size // (2 * count)]
    return any(not np.array_equal(wanted, read) for read in readings)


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
        "for nearest, the parser ignores nearest_mode, and the device reads other pixels",
        _picks_other_pixels,
        f"use asymmetric with floor, or half_pixel with round_prefer_ceil; or {_USE_GATHER}",
        "coordinate_transformation_mode nearest_mode",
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
        "the parser keeps only the whole size that a scale gives, which shifts the samples",
        _truncates_a_size,
        "give sizes, or scales that make whole sizes",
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
