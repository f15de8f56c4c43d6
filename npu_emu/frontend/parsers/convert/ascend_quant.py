"""The nodes that AMCT puts around the layers of a deploy model."""

import math
from typing import Literal

import numpy as np

from npu_emu.compiler.graph import Value
from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.int8_layers import Steps, Sums
from npu_emu.frontend.registry import parser
from npu_emu.frontend.scales import unpacked
from npu_emu.ops.convert.ascend_quant import (
    AscendAntiQuant,
    AscendDequant,
    AscendQuant,
    PackedRequant,
    RoundMode,
    fits_fp16,
)
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32

_DTYPES = (FLOAT32, FLOAT16)
# The fields of a req_scale above its float32, by their lowest bit.
_SHIFT_ON, _OFFSET, _IS_SIGNED, _UNUSED = 36, 37, 46, 47


@parser("AscendQuant")
def ascend_quant(
    node: Emitter,
    x: Value,
    *,
    scale: float | None = None,
    offset: float = 0.0,
    sqrt_mode: bool = False,
    round_mode: RoundMode = "Round",
    dst_type: str = "INT8",
) -> Value:
    require(dst_type == "INT8", f"dst_type {dst_type!r} is not modelled, only INT8")
    y = node.emit(AscendQuant(_checked(node, scale, offset), offset, sqrt_mode, round_mode), x)
    node.context.meanings[y.name] = Steps(offset)
    return y


@parser("AscendAntiQuant")
def ascend_anti_quant(
    node: Emitter,
    x: Value,
    *,
    scale: float | None = None,
    offset: float = 0.0,
    dtype: Literal[0, 1] = 0,
    sqrt_mode: bool = False,
) -> Value:
    op = AscendAntiQuant(_DTYPES[dtype], sqrt_mode, _checked(node, scale, offset), offset)
    return node.emit(op, x)


@parser("AscendDequant")
def ascend_dequant(
    node: Emitter,
    x: Value,
    deq_scale: np.ndarray,
    *,
    dtype: Literal[0, 1] = 0,
    sqrt_mode: bool = False,
    relu_flag: bool = False,
) -> Value:
    packed = _by_channel(node, "deq_scale", deq_scale, x)
    require(
        not np.any(packed >> 32),
        "deq_scale has a weight offset or a shift above bit 31, which is not modelled",
    )
    scale = _scales(node, "deq_scale", packed, x, 2 if sqrt_mode else 1)
    op = AscendDequant(_DTYPES[dtype], sqrt_mode, relu_flag, exceeds_fp16=not fits_fp16(scale))
    return node.emit(op, x, node.constant(scale))


@parser("AscendRequant")
def ascend_requant(
    node: Emitter, x: Value, req_scale: np.ndarray, *, relu_flag: bool = False
) -> Value:
    packed = _by_channel(node, "req_scale", req_scale, x)
    require(not np.any(packed >> _SHIFT_ON & 1), "req_scale has a shift, which is not modelled")
    require(not np.any(packed >> _UNUSED), f"req_scale sets bits above {_IS_SIGNED}")
    signed = np.unique(packed >> _IS_SIGNED)
    require(signed.size == 1, f"bit {_IS_SIGNED} of req_scale mixes int8 and uint8")
    offsets = ((packed >> _OFFSET & 0x1FF).astype(np.int32) ^ 0x100) - 0x100
    op = PackedRequant(relu_flag, dtype="int8" if signed[0] else "uint8")
    y = node.emit(op, x, *map(node.constant, (_scales(node, "req_scale", packed, x), offsets)))
    meaning = Steps(None, f"{node.context.node} has an offset for each channel")
    node.context.meanings[y.name] = meaning if np.ptp(offsets) else Steps(int(offsets.flat[0]))
    return y


def _checked(node: Emitter, scale: float | None, offset: float) -> float:
    require(math.isfinite(offset), f"its offset is {offset}, but must be finite")
    if scale is None:
        follows_atc = node.context.differs_in_atc("has no float scale, so ATC takes 0")
        require(follows_atc, "it has no scale")
        return 0.0
    require(0 < scale < math.inf, f"its scale is {scale:g}, but must be positive and finite")
    return scale


def _by_channel(node: Emitter, name: str, packed: np.ndarray, x: Value) -> np.ndarray:
    """The uint64 entries, in a shape that broadcasts against the sums `x`."""
    require(
        packed.dtype == np.uint64,
        f"{name} is {packed.dtype}, but must be uint64, with a float32 in the low 32 bits",
    )
    if packed.size == 1:
        return packed.reshape(())
    require(x.rank, f"{name} has {packed.size} entries, but its input is a scalar")
    meaning = node.context.meanings.get(x.name)
    axis = meaning.channel_axis if isinstance(meaning, Sums) else None
    if axis is None:  # No layer tells, so the shape must.
        likeliest = [-1] if x.rank < 3 else [-1, 1] if x.rank == 3 else [1, -1]
        axis = next((at for at in likeliest if x.shape[at] == packed.size), likeliest[0])
    require(
        packed.size == x.shape[axis],
        f"{name} has {packed.size} entries, but needs 1, or {x.shape[axis]} for the channels",
    )
    return packed.reshape(packed.size, *[1] * (x.rank - 1 - axis % x.rank))


def _scales(node: Emitter, name: str, packed: np.ndarray, x: Value, uses: int = 1) -> np.ndarray:
    """The float32 of each entry. After a pooling, its `uses` together also divide by the area."""
    scales = unpacked(packed)
    require(np.all(np.isfinite(scales)), f"{name} holds a scale that is not finite")
    meaning = node.context.meanings.get(x.name)
    if isinstance(meaning, Sums) and meaning.areas is not None:
        return scales / (meaning.areas ** (1 / uses)).astype(FLOAT32)
    return scales
