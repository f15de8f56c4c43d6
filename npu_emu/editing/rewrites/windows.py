"""Convolution and pooling, with the geometry that ATC's parsers need written out."""

import math

import numpy as np

from npu_emu.editing.drafting.rules import Rule
from npu_emu.editing.drafting.site import Results, Site
from npu_emu.frontend.onnx_io.values import (
    contents,
    dtype_of,
    extent,
    int64s,
    settled,
    static_shape,
)

_LRN_DEFAULTS = {"alpha": 1e-4, "bias": 1, "beta": 0.75}


def _kernel_shape(site: Site) -> Results | None:
    is_conv = site.node.op_type == "Conv"
    enough = ("kernel_shape", "pads", "strides", "dilations") if is_conv else ("kernel_shape",)
    if any(map(site.get, enough)):
        return None
    return site.again(kernel_shape=list(static_shape(site.input(1))[2:]))


def _sides(site: Site) -> list[int]:
    return site.get("kernel_shape") or list(static_shape(site.input(1))[2:])


def _per_axis(site: Site, name: str) -> list[int]:
    return site.get(name) or [1] * len(_sides(site))


def _spans(site: Site) -> list[int]:
    """The extent of a window on each axis, with its dilation."""
    return [(side - 1) * step + 1 for side, step in zip(_sides(site), _per_axis(site, "dilations"))]


def _is_dilated(site: Site) -> bool:
    return any(step != 1 for step in site.get("dilations", []))


def _explicit_pads(site: Site) -> Results | None:
    mode, op_type = site.get("auto_pad", "NOTSET"), site.node.op_type
    if op_type == "Conv":
        is_needed = mode.startswith("SAME") and len(_sides(site)) == 3
    else:
        is_needed = mode != "NOTSET" and (site.get("ceil_mode") or _is_dilated(site))
        is_needed = is_needed or mode == "SAME_LOWER"
    # Runtimes disagree on the size that ceil_mode gives with VALID.
    if not is_needed or (mode == "VALID" and site.get("ceil_mode")):
        return None
    totals = []
    for axis, (span, stride) in enumerate(zip(_spans(site), _per_axis(site, "strides")), 2):
        reach = (
            1 if stride == 1 or mode == "VALID" else (extent(site.input(0), axis) - 1) % stride + 1
        )
        totals.append(0 if mode == "VALID" else max(span - reach, 0))
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    pads = more + less if mode == "SAME_LOWER" else less + more
    return site.again(auto_pad=None, ceil_mode=None, pads=pads)


def _dilated_average(site: Site) -> Results | None:
    x, sides, pads = site.input(0), _sides(site), site.get("pads", [])
    if not _is_dilated(site) or site.get("ceil_mode") or site.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    geometry = {name: site.get(name) for name in ("kernel_shape", "strides", "dilations", "pads")}
    channels, dtype, area = extent(x, 1), dtype_of(x), math.prod(sides)
    weights = np.full((channels, 1, *sides), 1 / area, dtype)
    mean = site.op("Conv", x, weights, group=channels, **geometry)
    if site.get("count_include_pad") or not any(pads):
        return mean
    image = np.ones((1, 1, *(extent(x, axis + 2) for axis in range(len(sides)))), dtype)
    return site.op("Div", mean, site.op("Conv", image, weights[:1], **geometry))


def _dilated_maximum(site: Site) -> Results | None:
    """A tap in the padding reads another pixel of its window, which leaves the maximum alone."""
    x, sides = site.input(0), _sides(site)
    if not _is_dilated(site) or len(sides) != 2 or site.is_read(1):
        return None
    if site.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    geometry = zip(
        sides, _per_axis(site, "strides"), site.get("dilations"), site.get("pads", [0, 0])
    )
    for axis, (side, stride, step, before) in enumerate(geometry, 2):
        starts = np.arange(extent(site.node.outputs[0], axis), dtype=np.int64) * stride - before
        taps = np.add.outer(np.arange(side) * step, starts)
        inside = (taps >= 0) & (taps < extent(site.input(0), axis))
        if not inside.any(0).all():
            return None
        taps = np.where(inside, taps, np.where(inside, taps, 0).max(0))
        x = site.op("Gather", x, taps.T.ravel(), axis=axis)
    return site.op("MaxPool", x, kernel_shape=sides, strides=sides)


def _dilated_transposed_conv(site: Site) -> Results | None:
    """The zeros go between the pixels. Between the weights, they would turn an inf into NaN."""
    if not _is_dilated(site):
        return None
    x, weights, groups = site.input(0), settled(contents(site.input(1))), site.get("group", 1)
    (channels, each, *sides), strides = weights.shape, _per_axis(site, "strides")
    axes, ones = range(2, weights.ndim), [1] * len(sides)
    if not np.isfinite(weights).all():
        return None
    pads = np.transpose([_pads_as_conv(site, at) for at in range(len(sides))])
    if strides != ones:
        unit = np.ones((channels, 1, *ones), weights.dtype)
        x = site.op("ConvTranspose", x, unit, group=channels, kernel_shape=ones, strides=strides)
    mirrored = np.flip(weights, tuple(axes)).reshape(groups, -1, each, *sides).swapaxes(1, 2)
    operands = x, mirrored.reshape(groups * each, -1, *sides).copy(), *site.node.inputs[2:]
    window = {"dilations": site.get("dilations"), "pads": pads.clip(0).ravel().tolist()}
    y = site.op("Conv", *operands, group=groups, **window)
    if pads.min() >= 0:
        return y
    ends = np.where(pads[1] < 0, pads[1], np.iinfo(np.int64).max)
    return site.op("Slice", y, (-pads[0]).clip(0), ends, int64s(*axes))


def _pads_as_conv(site: Site, at: int) -> tuple[int, int]:
    """For the Conv that does a ConvTranspose's work on one axis. A negative one crops."""
    span, stride, mode = _spans(site)[at], _per_axis(site, "strides")[at], site.get("auto_pad", "")
    zeros = [0] * 2 * len(_sides(site))
    extra = (site.get("output_padding") or zeros)[at]
    before, after = (site.get("pads") or zeros)[at :: len(_sides(site))]
    if (sizes := site.get("output_shape")) or mode.startswith("SAME"):
        total = span + extra - stride
        if sizes:
            total += stride * extent(site.input(0), at + 2) - sizes[at - len(_sides(site))]
        before = (max(total, 0) + (mode != "SAME_UPPER")) // 2
        after = (total if sizes else max(total, 0)) - before
    return span - 1 - before, span - 1 - after + extra


def _unread_storage_order(site: Site) -> Results | None:
    if not site.get("storage_order") or site.is_read(1):
        return None
    return site.again(storage_order=None)


def _even_response_window(site: Site) -> Results | None:
    x, size = site.input(0), site.get("size")
    if size % 2:
        return None
    wide = np.promote_types(dtype_of(x), np.float32)  # The squares would overflow fp16.
    alpha, bias, beta = (np.array(site.get(*each), wide) for each in _LRN_DEFAULTS.items())
    x = site.cast(x, wide)
    planes = site.op("Reshape", site.op("Mul", x, x), int64s(0, 1, extent(x, 1), -1))
    window = {"kernel_shape": [size, 1], "pads": [size // 2 - 1, 0, size // 2, 0]}
    mean = site.op("AveragePool", planes, count_include_pad=1, **window)
    divisor = site.op("Pow", site.op("Add", site.op("Mul", mean, alpha), bias), beta)
    y = site.op("Div", x, site.op("Reshape", divisor, site.op("Shape", x)))
    return site.cast(y, dtype_of(site.input(0)))


RULES = (
    Rule("Conv ConvTranspose", "attribute", "kernel_shape is written out", _kernel_shape),
    Rule("AveragePool Conv LpPool", "attribute", "auto_pad is written as pads", _explicit_pads),
    Rule("AveragePool", "attribute", "dilations are applied by a depthwise Conv", _dilated_average),
    Rule("ConvTranspose", "attribute", "dilations are applied by a Conv", _dilated_transposed_conv),
    Rule("MaxPool", "attribute", "dilations are applied by Gathers", _dilated_maximum),
    Rule("MaxPool", "attribute", "its unused storage_order is removed", _unread_storage_order),
    Rule("LRN", "attribute", "its even size is applied by an AveragePool", _even_response_window),
)
