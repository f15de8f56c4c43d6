"""The conversions between floats, int8 and int32 sums that an AMCT deploy model is made of.

On a chip each follows the device's steps, in every precision mode. At reference precision each is
the formula of AMCT's fake-quant model.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu._base.frozen import set_fields
from npu_emu._base.jax_internals import materialised
from npu_emu.errors import require, require_known
from npu_emu.layout import Format, Tensor, TensorDesc
from npu_emu.layout.tensor import relayout
from npu_emu.ops.core.broadcasting import Elementwise, broadcast_shape, spread
from npu_emu.ops.core.images import channels_last, from_channels_last
from npu_emu.target.numerics import REFERENCE, Numerics, exact, fixpipe
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32, as_dtype, is_float

RoundMode = Literal["Round", "Floor", "Ceil", "Trunc"]

_ROUNDINGS = {"Round": jnp.rint, "Floor": jnp.floor, "Ceil": jnp.ceil, "Trunc": jnp.trunc}
_LEAST_FP16, _LARGEST_FP16 = 2.0**-14, 65504.0


def fits_fp16(scale: Any) -> bool:
    """Whether every scale is a normal fp16 number in size. ATC applies any other as two roots."""
    sizes = np.abs(scale)
    return bool(np.all((sizes >= _LEAST_FP16) & (sizes <= _LARGEST_FP16)))


def _saturated_half(x: Array) -> Array:
    """A finite or infinite x in fp16, but still wide. Two selects are faster than `jnp.clip`."""
    below = jnp.where(x > _LARGEST_FP16, _LARGEST_FP16, x)
    return REFERENCE.step(jnp.where(below < -_LARGEST_FP16, -_LARGEST_FP16, below), FLOAT16)


def _nearest_int8(x: Array) -> Array:
    """rint of a float32, clamped, with 0 for NaN. On a CPU, `jnp.rint` and a cast take far longer.

    Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
    """
    bias = np.float32(3 << 22)
    bits, zero = lax.bitcast_convert_type(x + bias, np.int32), int(bias.view(np.int32))
    return jnp.where(jnp.isnan(x), zero, jnp.clip(bits, zero - 128, zero + 127)).astype(np.int8)


def _half_constant(number: Any) -> Any:
    if isinstance(number, Array):
        return _saturated_half(number)
    return float(np.float16(np.clip(np.float32(number), -_LARGEST_FP16, _LARGEST_FP16)))


def _reciprocal(number: Any) -> Any:
    return 1 / number if isinstance(number, Array) else float(np.float32(1 / number))


class _Converting(Elementwise):
    """The abstract base. The result has the C0 of its own dtype: 32 for int8, and else 16."""

    def convert(self, *arrays: Any, numerics: Numerics) -> Array:
        raise NotImplementedError

    def kernel(self, *inputs: Tensor, numerics: Numerics) -> Tensor:
        layout = inputs[0].desc
        shape = broadcast_shape(tuple(x.desc for x in inputs))
        require(shape == layout.origin_shape, "its scale does not broadcast against its data")
        if layout.format is Format.NC1HWC0 and layout.blocking.names == tuple("NCHW"):
            return self._on_pixels(inputs, numerics)
        operands = [
            data if x.desc.same_layout(layout) else spread(x.desc.blocking.unpack(data), layout)
            for x, data in zip(inputs, self.arrays(inputs, numerics))
        ]
        y = Tensor.like(layout, self.convert(*operands, numerics=numerics))
        return relayout(y, y.desc.replace(c0=None))

    def _on_pixels(self, inputs: tuple[Tensor, ...], numerics: Numerics) -> Tensor:
        """On a channels-last view, whose transposes XLA cancels against the convolutions'."""
        image = inputs[0].desc
        pixels, *others = self.arrays(inputs, numerics)
        factors = (
            lax.broadcast_to_rank(x.desc.blocking.unpack(data), 4).transpose(0, 2, 3, 1)
            for x, data in zip(inputs[1:], others)
        )
        y = self.convert(channels_last(pixels, image), *factors, numerics=numerics)
        if y.dtype.itemsize == 1:  # XLA would not vectorise it together with the pads that follow.
            y = materialised(y)
        return from_channels_last(y, image.replace(dtype=y.dtype, c0=None))


@dataclass(frozen=True)
class AscendQuant(_Converting):
    """round(x * scale + offset), clamped to int8. With `sqrt_mode` the scale is applied twice.

    A device rounds each step to fp16. The reference adds a whole offset after it has rounded.
    """

    scale: float
    offset: float = 0.0
    sqrt_mode: bool = False
    round_mode: RoundMode = "Round"

    def validate(self) -> None:
        require_known("round_mode", [self.round_mode], _ROUNDINGS)

    def convert(self, x: Array, *, numerics: Numerics) -> Array:
        return self.with_scale(x, self.scale, numerics)

    def with_scale(self, x: Array, scale: Any, numerics: Numerics) -> Array:
        """`scale` may be traced. The stored one still decides whether it is applied as roots."""
        require(is_float(x.dtype), f"it takes floats, not {x.dtype}")
        rounded = _ROUNDINGS[self.round_mode]
        if numerics.is_reference:
            whole = round(self.offset) if self.round_mode == "Round" else 0
            steps = x * 0
            if self.scale:
                steps = exact.divide(x, _reciprocal(scale ** (1 + self.sqrt_mode)))
            q = rounded(steps + (self.offset - whole)) + whole
        else:
            scales = [scale] * (2 if self.sqrt_mode else 1)
            if not self.sqrt_mode and not fits_fp16(self.scale):
                scales = [math.copysign(1, s) * abs(scale) ** 0.5 for s in (self.scale, 1)]
            steps = numerics.step(x, FLOAT16)
            # An overflow from here on is clamped alike, whether it saturates or not.
            for each in scales:
                steps = REFERENCE.step(steps * _half_constant(each), FLOAT16)
            steps = REFERENCE.step(steps + _half_constant(self.offset), FLOAT16)
            q = steps if self.round_mode == "Round" else rounded(steps)
        return _nearest_int8(q.astype(FLOAT32))


@dataclass(frozen=True)
class _ToFloat(_Converting):
    dtype: Any = FLOAT32
    sqrt_mode: bool = False

    def validate(self) -> None:
        set_fields(self, dtype=as_dtype(self.dtype))

    def result_dtype(self, *inputs: TensorDesc | None) -> np.dtype:
        return self.dtype


@dataclass(frozen=True)
class AscendAntiQuant(_ToFloat):
    """(x - offset) * scale for an int8 x. With `sqrt_mode` the scale is applied twice."""

    scale: float = 1.0
    offset: float = 0.0

    def convert(self, x: Array, *, numerics: Numerics) -> Array:
        return self.with_scale(x, self.scale, numerics)

    def with_scale(self, x: Array, scale: Any, numerics: Numerics) -> Array:
        """`scale` may be traced."""
        require(x.dtype == np.int8, f"it takes int8, not {x.dtype}")
        if numerics.is_reference:
            return (x.astype(FLOAT32) - self.offset) * scale ** (2 if self.sqrt_mode else 1)
        y = x.astype(FLOAT32) - _half_constant(self.offset)
        for _ in range(2 if self.sqrt_mode else 1):
            y = numerics.step(y * _half_constant(scale), FLOAT16)
        return y


@dataclass(frozen=True)
class AscendDequant(_ToFloat):
    """int32 sums times a float32 scale that broadcasts against them, and Relu if `relu_flag`.

    A device gives fp16 values, saturated, whatever `dtype` is. The 310 and 910 hold the scale in
    fp16, and apply its root twice if it `exceeds_fp16`; later chips hold its high 19 bits.
    """

    relu_flag: bool = False
    exceeds_fp16: bool = False

    fp32_inputs = (1,)
    no_gradient = (1,)

    def convert(self, x: Array, scale: Array, *, numerics: Numerics) -> Array:
        require(x.dtype == np.int32, f"it takes int32 sums, not {x.dtype}")
        scales = [scale] * (2 if self.sqrt_mode else 1)
        if numerics.forms.dequant_scale_in_fp16:
            if self.exceeds_fp16 and not self.sqrt_mode:
                root = jnp.sqrt(jnp.abs(scale))
                scales = [jnp.copysign(root, scale), root]
            scales = list(map(_saturated_half, scales))
        elif not numerics.is_reference:
            scales = [fixpipe.held_scale(each.astype(FLOAT32)) for each in scales]
        y = x.astype(scales[0].dtype)
        for each in scales:
            y = y * each if numerics.is_reference else _saturated_half(y * each)
        return jnp.maximum(y, 0) if self.relu_flag else y


@dataclass(frozen=True)
class PackedRequant(_Converting):
    """The device's AscendRequant: int32 sums to 8 bits, with no fp16 in between.

    rint(x * f32(scale * factor)) is clamped to 9 bits, and then shifted by `shift` and by the
    optional int32 `offset`, and clamped to `dtype`. A device holds the scale's high 19 bits.
    """

    relu_flag: bool = False
    factor: float = 1.0
    shift: int = 0
    dtype: Any = "int8"

    fp32_inputs = (1,)
    no_gradient = (1,)

    def validate(self) -> None:
        set_fields(self, dtype=as_dtype(self.dtype))

    @property
    def op_type(self) -> str:
        return "AscendRequant"

    def convert(
        self, x: Array, scale: Array, offset: Array | None = None, *, numerics: Numerics
    ) -> Array:
        require(x.dtype == np.int32, f"it takes int32 sums, not {x.dtype}")
        scale = scale * self.factor
        if not numerics.is_reference:
            scale = fixpipe.held_scale(scale.astype(FLOAT32))
        steps = jnp.rint(x.astype(scale.dtype) * scale)
        q = jnp.clip(steps, 0 if self.relu_flag else -256, 255).astype(np.int32) + self.shift
        info = jnp.iinfo(self.dtype)
        return jnp.clip(q if offset is None else q + offset, info.min, info.max).astype(self.dtype)
