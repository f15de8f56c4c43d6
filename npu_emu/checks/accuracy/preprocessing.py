"""How far an AIPP file is from the float preprocessing that a model was trained with."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from npu_emu.checks.data.images import Preprocess
from npu_emu.frontend.image_input import ImageInput
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.ops.convert.aipp import Aipp
from npu_emu.target.atc import colour

# Whole-number colours may be 1.5 levels off, and a mean that is cut to a whole number 1 more.
_MOST_LEVELS = 2.5
_LUMA = np.array([0.299, 0.587, 0.114])
_RGB_OF_YUV = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])


class _Fault(NamedTuple):
    cause: str
    mend: Callable[[Aipp], Aipp]


@dataclass(frozen=True)
class _Gap:
    """The difference on one batch, in levels of 0 to 255."""

    largest: float
    mean: float
    op: Aipp
    images: np.ndarray


class PreprocessingCheck:
    """Sets each AIPP input against `preprocess`, on the pixels that AIPP keeps.

    It does nothing if there is no `preprocess`, or one that only says how to resize.
    """

    def __init__(self, inputs: Sequence[Declared], preprocess: Preprocess | None) -> None:
        self._wanted = wanted = preprocess or Preprocess()
        only_resizes = wanted == Preprocess(resize=wanted.resize, size=wanted.size) != Preprocess()
        is_asked = preprocess is not None and not only_resizes
        self._inputs = [entry for entry in inputs if is_asked and isinstance(entry, ImageInput)]
        self.is_asked = bool(self._inputs)
        self._worst: dict[str, _Gap] = {}

    def add(self, feeds: Mapping[str, Any]) -> None:
        for entry in self._inputs:
            images = np.asarray(feeds[entry.name])
            gap = _measure(entry.op(images.shape), images, self._wanted)
            if entry.name not in self._worst or gap.largest > self._worst[entry.name].largest:
                self._worst[entry.name] = gap

    def notes(self) -> list[str]:
        return [
            f"AIPP on {name!r} matches the float preprocessing to {gap.largest:.2f} of 255 levels."
            for name, gap in self._worst.items()
            if gap.largest <= _MOST_LEVELS
        ]

    def doubts(self) -> list[str]:
        """Describe each difference. That rests on what the bytes are, so it is a doubt."""
        return [
            f"AIPP on {name!r} is up to {gap.largest:.1f} of 255 levels from the float "
            f"preprocessing ({gap.mean:.1f} on average), if the images arrive as "
            f"{_assumed_bytes(gap.op)}: {_explanation(gap, self._wanted)}"
            for name, gap in self._worst.items()
            if not gap.largest <= _MOST_LEVELS
        ]


def _assumed_bytes(op: Aipp) -> str:
    names = {"YUV420SP_U8": "NV12 in BT.601 full range", "YUV400_U8": "gray"}
    return names.get(op.input_format, "RGB")


def _measure(op: Aipp, images: np.ndarray, wanted: Preprocess) -> _Gap:
    count = min(op.channels, 3)
    actual = np.zeros_like(pixels := _pixels(op, images, wanted)[..., :count])
    for at, plane in enumerate(op.levels(images)[:count]):
        actual[..., at] = (plane - op.mean_chn[at] - op.min_chn[at]) * op.var_reci_chn[at]
    mean, scale = (np.resize(values, count) for values in (wanted.mean, wanted.scale or 1))
    gaps = np.abs(actual - (pixels - mean) * scale) / np.where(scale == 0, 1, np.abs(scale))
    return _Gap(float(gaps.max(initial=0)), float(gaps.sum() / max(gaps.size, 1)), op, images)


def _pixels(op: Aipp, images: np.ndarray, wanted: Preprocess) -> np.ndarray:
    """Decode the cropped images in floats, with the model's channels on the last axis."""
    planes = replace(op, rbuv_swap_switch=False, matrix=None).levels(images)
    pixels = np.stack(planes, axis=-1).astype(np.float64)
    if op.channels == 1:
        return pixels[..., :1] if op.is_yuv else (pixels @ _LUMA)[..., None]
    if len(planes) == 1:
        return pixels.repeat(3, axis=-1)
    if op.is_yuv:
        pixels = ((pixels - colour.FULL_RANGE) @ _RGB_OF_YUV.T).clip(0, 255)
    return pixels[..., ::-1] if wanted.channels == "BGR" else pixels


def _explanation(gap: _Gap, wanted: Preprocess) -> str:
    """Name the fewest faults whose mending closes the gap."""
    faults = list(_possible_faults(gap.op, wanted))
    for count in range(1, len(faults) + 1):
        for chosen in combinations(faults, count):
            op = gap.op
            for fault in chosen:
                op = fault.mend(op)
            if _measure(op, gap.images, wanted).largest <= _MOST_LEVELS:
                return ", and ".join(fault.cause for fault in chosen)
    return "no swap, matrix, mean or scale explains that"


def _possible_faults(op: Aipp, wanted: Preprocess) -> Iterator[_Fault]:
    def swapped(op: Aipp) -> Aipp:
        return replace(op, rbuv_swap_switch=not op.rbuv_swap_switch)

    if op.input_format == "YUV420SP_U8":
        yield _Fault("U and V are swapped (invert rbuv_swap_switch)", swapped)
        yield from _matrix_faults(op, wanted)
    elif not op.is_yuv:
        yield _Fault("red and blue are swapped (invert rbuv_swap_switch)", swapped)
        if op.matrix:
            cause = "the colours are converted (turn csc_switch off)"
            yield _Fault(cause, lambda op: replace(op, matrix=None))
    mean, scale = (np.resize(values, 3).tolist() for values in (wanted.mean, wanted.scale or 1))
    yield _Fault(
        f"the mean differs (mean_chn plus min_chn should be {_spelt(mean)})",
        lambda op: replace(op, mean_chn=(0, 0, 0), min_chn=mean),
    )
    yield _Fault(
        f"the scale differs (var_reci_chn should be {_spelt(scale)})",
        lambda op: replace(op, var_reci_chn=scale),
    )


def _matrix_faults(op: Aipp, wanted: Preprocess) -> Iterator[_Fault]:
    _, right, bias = colour.JPEG_TO_RGB
    right = colour.as_bgr(right) if wanted.channels == "BGR" else right
    found = "csc_switch is off"
    if op.matrix:
        matrix = tuple(op.matrix)
        yield _Fault(
            "red and blue are swapped (exchange rows 0 and 2 of the matrix)",
            lambda op: replace(op, matrix=colour.as_bgr(matrix)),
        )
        known = colour.find_conversion(matrix, from_yuv=True)
        found = f"it is {known.name if known else 'unpublished'} with the bias {_spelt(op.bias)}"
    yield _Fault(
        f"the matrix is wrong ({found}; it should be {_spelt(right)} with the bias {_spelt(bias)})",
        lambda op: replace(op, matrix=right, bias=bias),
    )


def _spelt(numbers: Sequence[float]) -> str:
    return " ".join(f"{number:g}" for number in numbers)
