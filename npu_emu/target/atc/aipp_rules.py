"""What ATC refuses in an AIPP block, and what is probably a mistake.

The ranges are from CANN 9's guide, and most refusals from the operator library of 2022.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npu_emu.errors import blame, require_known, warn
from npu_emu.target.atc import colour
from npu_emu.target.atc.aipp_file import (
    FIELDS,
    MATRIX_FIELDS,
    MODELLED_FORMATS,
    RESERVED_FIELDS,
    AippBlock,
)
from npu_emu.target.chips import Chip

_AXES = {"h": ("height", "top", "bottom"), "w": ("width", "left", "right")}


class Span(NamedTuple):
    """One axis of an image on its way to the model. A size is None until a call gives it."""

    source: int | None
    start: int
    kept: int | None
    before: int
    after: int


def blocks_by_input(blocks: Sequence[AippBlock], inputs: Sequence[str]) -> dict[str, AippBlock]:
    found: dict[str, AippBlock] = {}
    for block in blocks:
        name, rank = block["related_input_name"], block["related_input_rank"]
        key = "related_input_name" if name else "related_input_rank"
        block.require(
            bool(name) == bool(blocks[0]["related_input_name"]) and not (name and rank),
            key,
            "all blocks must use related_input_rank, or all related_input_name",
        )
        block.require(
            name or rank < len(inputs),
            key,
            f"related_input_rank is {rank}, but the model's inputs are {', '.join(inputs)}",
        )
        name = name or inputs[rank]
        with blame(block.place(key)):
            require_known("input", [name], inputs)
        block.require(name not in found, key, f"this is a second block for the input {name!r}")
        found[name] = block
    return found


def check_block(block: AippBlock) -> None:
    """Refuse what is wrong for every model, and warn of what is unlikely to be meant."""
    mode, format = block["aipp_mode"], block["input_format"]
    block.require(mode != "undefined", "aipp_mode", "the block needs aipp_mode: static")
    block.require(
        mode == "static",
        "aipp_mode",
        "dynamic AIPP gets its parameters at run time, so this file does not determine the "
        "result; write the values that your program sets as a block with aipp_mode: static",
    )
    formats = ", ".join(MODELLED_FORMATS)
    block.require(format != "UNDEFINED", "input_format", f"it needs an input_format: {formats}")
    block.require(
        format in MODELLED_FORMATS, "input_format", f"{format} is not modelled, only {formats}"
    )
    block.require(not block["resize"], "resize", "AIPP cannot resize on these chips")
    block.require(
        format != "YUV400_U8" or not block["csc_switch"],
        "csc_switch",
        "YUV400_U8 has one channel, so csc_switch must be false",
    )
    for name, value in block.given.items():
        if (limits := FIELDS[name].limits) and _is_used(block, name):
            low, high = limits
            block.require(low <= value <= high, name, f"{name} is {value:g}, not {low} to {high}")
    block.require(block["src_image_size_w"] != 1, "src_image_size_w", "the least width is 2")
    for name, message in _doubts(block):
        warn(f"{block.place(name)}: {message}")


def colour_matrix(block: AippBlock) -> colour.Matrix | None:
    """Give the matrix with its defaults filled in, or None if the colours are not converted."""
    if not block["csc_switch"]:
        return None
    from_yuv = _is_yuv(block)
    default = colour.as_bgr(colour.VIDEO_TO_RGB.matrix) if from_yuv else colour.RGB_TO_VIDEO.matrix
    return tuple(block.given.get(name, entry) for name, entry in zip(MATRIX_FIELDS, default))


def find_span(block: AippBlock, chip: Chip, axis: str, wanted: int | None) -> Span:
    """Follow the axis "h" or "w" to a model that takes `wanted` pixels, or any number if None."""
    word, *sides = _AXES[axis]
    source_field, crop_field = f"src_image_size_{axis}", f"crop_size_{axis}"
    start_field = f"load_start_pos_{axis}"
    crops, pads, source = block["crop"], block["padding"], block[source_field]
    block.require(
        source or not (crops or pads), source_field, f"crop or padding needs {source_field}"
    )
    source = source or wanted
    start, kept = (block[start_field], block[crop_field] or wanted) if crops else (0, source)
    before, after = (block[f"{side}_padding_size"] if pads else 0 for side in sides)
    if crops:
        block.require(
            block[crop_field] or not pads, crop_field, f"crop with padding needs {crop_field}"
        )
        block.require(kept, crop_field, f"the model's {word} is free; give it, or {crop_field}")
        block.require(
            (end := start + (kept or 0)) <= block[source_field],
            crop_field,
            f"the crop from {start} to {end} leaves the image, whose {word} is {source}",
        )
    if kept:
        size = before + kept + after
        block.require(
            wanted in (None, size),
            crop_field if crops else source_field,
            f"AIPP gives the {word} {size}, but the model takes {wanted}",
        )
        widest = chip.architecture.aipp_widest_padded
        block.require(
            not (pads and axis == "w" and size > widest),
            "padding",
            f"{chip.name} pads to a width of at most {widest}, not {size}",
        )
    if block["input_format"] == "YUV420SP_U8":
        takes_odd = chip.architecture.aipp_takes_odd_heights
        needs = f"YUV420SP_U8 on {chip.name} needs an even"
        is_fine = not source or source % 2 == 0 or (takes_odd and axis == "h")
        block.require(is_fine, source_field, f"{needs} {word}, not {source}")
        block.require(takes_odd or start % 2 == 0, start_field, f"{needs} {start_field}")
    return Span(source, start, kept, before, after)


def _is_yuv(block: AippBlock) -> bool:
    return block["input_format"].startswith("YUV")


def _is_used(block: AippBlock, name: str) -> bool:
    if name.startswith(("crop_size", "load_start_pos")):
        return block["crop"]
    return block["padding"] if "padding" in name else True


def _doubts(block: AippBlock) -> Iterator[tuple[str, str]]:
    """Yield each field that is probably a mistake, with the reason."""
    for name in RESERVED_FIELDS:
        if block[name]:
            yield name, f"{name} is reserved, and has no effect here"
    scales = (f"var_reci_chn_{channel}" for channel in range(4))
    if name := next((name for name in scales if block[name] > 1), ""):
        yield name, f"{name} is {block[name]:g}; it takes the reciprocal of a deviation"
    if (matrix := colour_matrix(block)) is None:
        return
    from_yuv = _is_yuv(block)
    if missing := [name for name in MATRIX_FIELDS if name not in block.given]:
        which = "the matrix" if len(missing) == len(matrix) else ", ".join(missing)
        way = "YUV to BGR" if from_yuv else "RGB to YUV"
        yield "csc_switch", f"the default of {way}, BT.601 narrow range, is used for {which}"
    conversion = colour.find_conversion(matrix, from_yuv)
    if conversion is None:
        yield "matrix_r0c0", "the matrix is none of those that ATC's guide publishes"
        return
    bias = "input_bias_0" if from_yuv else "output_bias_0"
    if conversion.bias[0] == 0 and block[bias] == 16:
        yield bias, f"the matrix is {conversion.name}, which goes with {bias}: 0, but that is 16"
