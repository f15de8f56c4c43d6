"""Resize, one axis at a time, by tables of source pixels that are worked out on the host."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu._base.jax_internals import materialised
from npu_emu.errors import require, unknown
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.cuttable import TileOp
from npu_emu.ops.core.forms import WithForms, by_steps
from npu_emu.ops.core.images import as_image
from npu_emu.ops.core.lanes import addressable, along_axis, normal_axis, with_extents
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.nn import interpolation
from npu_emu.ops.steps.sampling import BILINEAR_RESIZE
from npu_emu.slicing import AxisType, Cut
from npu_emu.slicing.cuts import Range
from npu_emu.target.kernel_steps import FORMULA
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import is_float

Mode = Literal["nearest", "linear", "cubic"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
NearestMode = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_TIE_WIDTH = 1e-6
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE_WIDTH),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE_WIDTH),
    "floor": np.floor,
    "ceil": np.ceil,
}
_LONGEST_AXIS = 1 << 24
_MOST_UNROLLED_TAPS = 8


class _Taps(NamedTuple):
    """For each output position: source indices and weights (n, taps), and whether it has any."""

    indices: np.ndarray
    weights: np.ndarray
    inside: np.ndarray


class _Part(NamedTuple):
    """A tile: the outputs `first` to `last`, on an axis whose whole input has `extent`."""

    axis: int
    extent: int
    first: int
    last: int


@dataclass(frozen=True)
class ResizeD(WithForms):
    """x with the extents `sizes` on `axes`, by ONNX's definition. Images are in NC1HWC0.

    `scales` stands in for sizes / extents in the coordinates, and `roi` is (*starts, *ends).
    A pixel whose weight is 0 is not read, so its inf or NaN does not spread. `parts` is set by
    `tile`.
    """

    sizes: Sequence[int]
    axes: Sequence[int] = (2, 3)
    scales: Sequence[float] = ()
    roi: Sequence[float] = ()
    mode: Mode = "nearest"
    coordinate_transformation_mode: Coordinates = "half_pixel"
    nearest_mode: NearestMode = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    extrapolation_value: float = 0.0
    antialias: bool = False
    parts: tuple[_Part, ...] = ()

    forms = BILINEAR_RESIZE

    def fp16_form(self, inputs: Descs, numerics: Numerics) -> str:
        [x] = inputs
        is_image = x and x.rank == 4 and all(x.blocking.names[a] in "HW" for a in self._axes(x))
        crops = self.coordinate_transformation_mode == "tf_crop_and_resize"
        is_bilinear = is_image and self.mode == "linear" and not (self.antialias or crops)
        return self.listed_form(numerics) if is_bilinear else FORMULA

    def validate(self) -> None:
        for name, choices in (
            ("mode", Mode),
            ("coordinate_transformation_mode", Coordinates),
            ("nearest_mode", NearestMode),
        ):
            if getattr(self, name) not in get_args(choices):
                raise unknown(name, getattr(self, name), get_args(choices))
        count = len(self.axes)
        require(
            len(self.sizes) == count and all(0 <= n <= _LONGEST_AXIS for n in self.sizes),
            f"sizes takes {count} extents from 0 to {_LONGEST_AXIS:,}, not {self.sizes}",
        )
        require(
            len(self.scales) in (0, count) and all(scale > 0 for scale in self.scales),
            f"scales takes {count} positive values, not {self.scales}",
        )
        require(len(self.roi) in (0, 2 * count), f"roi takes {2 * count} values, not {self.roi}")

    def layouts(self, x: TensorDesc) -> Descs:
        if x.rank == 4:
            image = as_image(x)
            if all(image.blocking.names[axis] in "HW" for axis in self._axes(x)):
                return (image,)
        return (addressable(x),)

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        data = numerics.widen(x.data)
        if 0 in self.sizes:
            empty = with_extents(x.desc, dict(zip(self._axes(x.desc), self.sizes)))
            return Tensor.like(empty, jnp.zeros(empty.shape, data.dtype))
        rounds = self.mode != "nearest" and not is_float(data.dtype)
        y = Tensor.like(x.desc, data.astype(float) if rounds else data)
        tables = {axis: self._taps(x.desc, axis) for axis in reversed(self._axes(x.desc))}
        for axis, taps in tables.items():
            y = along_axis(functools.partial(_resample, taps), axis, y)
        if steps := self.steps((x.desc,), numerics):
            sides = [(x.desc.blocking.axes[a][0], t.indices, t.weights) for a, t in tables.items()]
            y = Tensor.like(y.desc, by_steps(y.data, functools.partial(steps, sides), data))
        for axis, taps in tables.items():
            if not taps.inside.all():
                y = along_axis(functools.partial(self._extrapolate, taps), axis, y)
        return Tensor.like(y.desc, jnp.rint(y.data).astype(data.dtype)) if rounds else y

    def cuts(self, x: TensorDesc) -> list[Cut]:
        axes = self._axes(x)
        return [
            *free_cuts(axis for axis in range(x.rank) if axis not in axes),
            *(Cut(AxisType.SLIDINGWINDOW, {0: (axis,)}, {0: (axis,)}) for axis in axes),
        ]

    def tile(self, cut: Cut, span: Range, inputs: tuple[TensorDesc, ...]) -> TileOp:
        if cut.type is not AxisType.SLIDINGWINDOW:
            return super().tile(cut, span, inputs)
        [x], [axis] = inputs, cut.inputs[0]
        whole = self._part(x, axis)
        part = whole._replace(first=whole.first + span[0], last=whole.first + span[1])
        others = (other for other in self.parts if other.axis != axis)
        read = self._taps(x, axis).indices[span[0] : span[1] + 1]
        return TileOp(replace(self, parts=(*others, part)), {0: (int(read.min()), int(read.max()))})

    def _axes(self, x: TensorDesc) -> list[int]:
        axes = [normal_axis(axis, x.rank) for axis in self.axes]
        require(len(set(axes)) == len(axes), f"axes {self.axes} repeats an axis")
        return axes

    def _part(self, x: TensorDesc, axis: int) -> _Part:
        whole = _Part(axis, x.origin_shape[axis], 0, self.sizes[self._axes(x).index(axis)] - 1)
        return next((part for part in self.parts if part.axis == axis), whole)

    def _taps(self, x: TensorDesc, axis: int) -> _Taps:
        at, part = self._axes(x).index(axis), self._part(x, axis)
        require(part.extent, f"it cannot fill axis {axis} from an extent of 0")
        positions = self._positions(at, part.extent)[part.first : part.last + 1]
        indices, weights = self._neighbours(positions[:, None], at, part.extent)
        indices = indices.clip(0, part.extent - 1).astype(np.int32)
        crops = self.coordinate_transformation_mode == "tf_crop_and_resize"
        inside = ((positions >= 0) & (positions <= part.extent - 1)) | (not crops)
        if part in self.parts:  # A tile's input starts at the first pixel that it reads.
            indices -= indices.min()
        return _Taps(indices, weights, inside)

    def _scale(self, at: int, extent: int) -> float:
        return self.scales[at] if self.scales else self.sizes[at] / extent

    def _positions(self, at: int, extent: int) -> np.ndarray:
        """Where each output lies on the input axis, in pixels."""
        size, mode = self.sizes[at], self.coordinate_transformation_mode
        # float32 decides on which side of a boundary a nearest pixel falls, as in onnxruntime.
        dtype = np.float32 if self.mode == "nearest" else np.float64
        outputs: np.ndarray = np.arange(size, dtype=dtype)
        scale = self._scale(at, extent)
        match mode:
            case "asymmetric":
                return outputs / scale
            case "tf_half_pixel_for_nn":
                return (outputs + 0.5) / scale
            case "align_corners":
                return outputs * (extent - 1) / max(size - 1, 1)
            case "tf_crop_and_resize":
                start, end = self.roi[at :: len(self.axes)] or (0, 1)
                if size == 1:
                    return np.full(1, (start + end) / 2 * (extent - 1))
                return start * (extent - 1) + outputs * (end - start) * (extent - 1) / (size - 1)
            case "pytorch_half_pixel" if size == 1:
                return outputs
            case "half_pixel_symmetric":
                return (outputs + (1 - size) / 2) / scale + (extent - 1) / 2
        return (outputs + 0.5) / scale - 0.5

    def _neighbours(
        self, positions: np.ndarray, at: int, extent: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pixels around `positions` (n, 1), which may lie outside, and their weights."""
        if self.mode == "nearest":
            return _ROUNDINGS[self.nearest_mode](positions.astype(float)), np.ones(positions.shape)
        stretch = max(1 / self._scale(at, extent), 1) if self.antialias else 1
        reach = math.ceil(stretch * (1 if self.mode == "linear" else 2))
        indices = np.floor(positions) + np.arange(1 - reach, reach + 1)
        distances = (indices - positions) / stretch
        if self.mode == "linear":
            weights = interpolation.triangle(distances)
        else:
            weights = interpolation.cubic(distances, self.cubic_coeff_a)
        if self.exclude_outside:
            weights *= (indices >= 0) & (indices < extent)
        total = weights.sum(1, keepdims=True)
        return indices, weights / np.where(total, total, 1)

    def _extrapolate(self, taps: _Taps, x: Array, axis: int) -> Array:
        filler = jnp.asarray(self.extrapolation_value).astype(x.dtype)
        return jnp.where(_on_axis(taps.inside, axis, x.ndim), x, filler)


def _resample(taps: _Taps, x: Array, axis: int) -> Array:
    if taps.indices.shape[1] == 1:
        return _read(x, taps.indices[:, 0], axis)
    # Otherwise XLA recomputes the producer once for each tap.
    x = materialised(x)

    def weighted(seen: Array, weights: np.ndarray) -> Array:
        weights = _on_axis(weights, axis, seen.ndim).astype(x.dtype)
        return (seen if weights.all() else jnp.where(weights != 0, seen, 0)) * weights

    if taps.indices.shape[1] > _MOST_UNROLLED_TAPS:
        return weighted(jnp.take(x, taps.indices, axis, mode="clip"), taps.weights).sum(axis + 1)
    terms = (weighted(_read(x, i, axis), w) for i, w in zip(taps.indices.T, taps.weights.T))
    return functools.reduce(jnp.add, terms)


def _read(x: Array, indices: np.ndarray, axis: int) -> Array:
    """x at `indices`. Repeating every element alike is a broadcast, which beats a gather."""
    repeats, rest = divmod(len(indices), x.shape[axis])
    if not rest and np.array_equal(indices, np.arange(len(indices)) // repeats):
        return jnp.repeat(x, repeats, axis)
    return jnp.take(x, indices, axis, mode="clip")


def _on_axis(values: np.ndarray, axis: int, rank: int) -> np.ndarray:
    return values.reshape((1,) * axis + values.shape + (1,) * (rank - axis - values.ndim))
