"""Resize, whose parser drops most attributes, in forms that depend on none of those."""

import numpy as np

from npu_emu.editing.drafting.evaluation import by_emulator
from npu_emu.editing.drafting.rules import Rule
from npu_emu.editing.drafting.site import Results, Site
from npu_emu.frontend.onnx_io.inference import FreeSize, as_proto, sizes_in, sizes_of
from npu_emu.frontend.onnx_io.values import (
    Unsettled,
    contents,
    dtype_of,
    extent,
    rank,
    settled,
)
from npu_emu.frontend.precheck.facts import facts_of
from npu_emu.target.atc.limits import limits_of

_SCALES, _SIZES = 2, 3
_LONGEST_RESAMPLED_AXIS = 4096
# A scale such as 0.6 is no float32, so a sample that falls on a pixel grazes the next one.
_ROUNDED_ZERO = 1e-6


def _coordinates(site: Site) -> str:
    return site.get("coordinate_transformation_mode", "half_pixel")


def _is_plain(site: Site) -> bool:
    """Whether each axis is resized by itself, and from within the image."""
    is_stretched = site.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    return is_stretched and _coordinates(site) != "tf_crop_and_resize"


def _needs_a_cure(site: Site) -> bool:
    seen = facts_of(site.node)
    is_new_mode = _coordinates(site) == "half_pixel_symmetric"
    return is_new_mode or any(limit.is_broken(seen) is not False for limit in limits_of("Resize"))


def _target(site: Site) -> tuple[int, np.ndarray]:
    """The slot that gives the new size, and its contents, among which may be `FreeSize`s."""
    has_sizes = site.input(_SIZES) is not None and extent(site.input(_SIZES), 0) > 0
    slot = _SIZES if has_sizes else _SCALES
    array = contents(site.input(slot))
    return slot, settled(sizes_in(site.input(slot)) if array is None else array)


def _resized_axes(site: Site) -> list[int]:
    slot, target = _target(site)
    shape = sizes_of(site.input(0))
    axes = [at for at, n in enumerate(target) if n != (shape[at] if slot == _SIZES else 1)]
    if site.get("axes") or any(isinstance(target[at], FreeSize) for at in axes):
        raise Unsettled
    return axes


def _all_axes(site: Site) -> Results | None:
    x, axes = site.input(0), site.get("axes")
    if not axes or not _is_plain(site):
        return None
    slot, target = _target(site)
    settled(contents(site.input(slot)))
    given = {axis % rank(x): number for axis, number in zip(axes, target)}
    rest = {at: extent(x, at) if slot == _SIZES else 1 for at in range(rank(x)) if at not in given}
    whole = np.array([(given | rest)[at] for at in range(rank(x))], target.dtype)
    return site.again(x, *_slots(site, slot, whole), axes=None)


def _slots(site: Site, slot: int, target: np.ndarray) -> list[np.ndarray | None]:
    """The inputs after the image. Below opset 13, unused ones must be there, and empty."""
    unused = np.zeros(0, np.float32) if site.draft.opset < 13 else None
    return [*[unused] * (slot - 1), target]


def _whole_scales(site: Site) -> Results | None:
    """With a free batch, exporters compute the sizes from the input's own shape."""
    x, (slot, target) = site.input(0), _target(site)
    if contents(site.input(slot)) is not None or not _is_plain(site):
        return None
    scales = np.ones(rank(x), np.float32)
    for axis in _resized_axes(site):
        scales[axis], remainder = divmod(target[axis], extent(x, axis))
        if remainder:
            return None
    return site.again(x, *_slots(site, _SCALES, scales))


def _repeated_pixels(site: Site) -> Results | None:
    """Under a whole scale, half_pixel_symmetric repeats every pixel, as half_pixel does."""
    x, rounding = site.input(0), site.get("nearest_mode", "round_prefer_floor")
    if site.get("mode", "nearest") != "nearest" or not rounding.startswith("round"):
        return None
    if _coordinates(site) != "half_pixel_symmetric" or not _is_plain(site) or rank(x) != 4:
        return None
    slot, target = _target(site)
    if any(target[at] % (extent(x, at) if slot == _SIZES else 1) for at in _resized_axes(site)):
        return None
    return site.again(coordinate_transformation_mode="half_pixel", nearest_mode="round_prefer_ceil")


def _resized(site: Site, axis: int, columns: np.ndarray) -> np.ndarray:
    """What the node does along `axis`, done to each column of a matrix."""
    slot, target = _target(site)
    pair = np.array(
        [target[axis], columns.shape[1] if slot == _SIZES else 1], dtype_of(site.input(slot))
    )
    arrays = [columns, *_slots(site, slot, pair)]
    probe = as_proto(site.node)
    probe.input[:] = ["" if x is None else f"input{at}" for at, x in enumerate(arrays)]
    return by_emulator(probe, site.draft.opset, arrays)[0]


def _gathered(site: Site) -> Results | None:
    x = site.input(0)
    if site.get("mode", "nearest") != "nearest":
        return None
    if not (_is_plain(site) and _needs_a_cure(site)):
        return None
    for axis in _resized_axes(site):
        positions = np.arange(extent(x, axis), dtype=np.float32)[:, None]
        x = site.op("Gather", x, _resized(site, axis, positions)[:, 0].astype(np.int64), axis=axis)
    return x


def _interpolated(site: Site) -> Results | None:
    """A MatMul would weigh every other pixel by 0, and so turn one inf into a row of NaN."""
    x = site.input(0)
    if site.get("mode", "nearest") == "nearest" or dtype_of(x).kind != "f":
        return None
    if not (_is_plain(site) and _needs_a_cure(site)):
        return None
    for axis in _resized_axes(site):
        if extent(x, axis) > _LONGEST_RESAMPLED_AXIS:
            return None
        pixels, weights = _taps(_resized(site, axis, np.eye(extent(x, axis), dtype=np.float32)))
        weights = weights.reshape(*weights.shape, *[1] * (rank(x) - 1 - axis)).astype(dtype_of(x))
        terms = site.op("Mul", site.op("Gather", x, pixels, axis=axis), weights)
        x = site.along("ReduceSum", terms, [axis], keepdims=0)
    return x


def _taps(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixels that each row of `matrix` reads, and their weights, as (taps, rows).

    A row with taps to spare reads its heaviest pixel again, and shares that one's weight out.
    """
    counts = (np.abs(matrix) > _ROUNDED_ZERO).sum(1)
    pixels = np.argsort(-np.abs(matrix), 1)[:, : counts.max(initial=1)].T
    pixels = np.where(np.arange(len(pixels))[:, None] < counts, pixels, pixels[0])
    shares = np.where(pixels == pixels[0], len(pixels) - counts + 1, 1)
    return pixels.astype(np.int64), matrix[np.arange(len(matrix)), pixels] / shares


RULES = (
    Rule("Resize", "attribute", "its size is given for every axis", _all_axes),
    Rule("Resize", "attribute", "its sizes are given as constant scales", _whole_scales),
    Rule("Resize", "attribute", "it picks the same pixels by half_pixel", _repeated_pixels),
    Rule("Resize", "attribute", "written as Gathers with constant indices", _gathered),
    Rule("Resize", "attribute", "written as weighted sums of Gathers", _interpolated),
)
