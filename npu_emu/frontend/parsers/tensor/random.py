"""Nodes that draw random numbers.

The draws are made on the host while a node is parsed. So every run of a model, in any precision,
whole or tiled, gets the same ones.
"""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np

from npu_emu._base import limits
from npu_emu.compiler.graph import Value
from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.onnx_io.tensors import onnx_dtype
from npu_emu.frontend.parsers.tensor.movement import reshaped
from npu_emu.frontend.registry import parser
from npu_emu.frontend.schema import Ints
from npu_emu.layout import TensorDesc
from npu_emu.ops import Add, Cast, Mul
from npu_emu.ops.elementwise.arithmetic import Less
from npu_emu.ops.tensor.movement import BroadcastTo
from npu_emu.ops.tensor.reduction import ArgMaxV2
from npu_emu.target.numerics.dtypes import is_float

_BELOW_ONE = 1 - 2.0**-11

Distribution = Callable[..., np.ndarray]


def _draw(
    node: Emitter, distribution: Distribution, shape: Sequence[int], seed: float | None
) -> np.ndarray:
    """The last axis, which is time in speech models, may grow without changing earlier draws."""
    builder = node.context.builder
    require(not builder.open_bodies, "it must draw anew on each trip, so its loop is unrolled")
    require(min(shape, default=0) >= 0, f"its shape {list(shape)} has a negative size")
    limits.check_fits_memory("its draws", 8 * math.prod(shape))
    name = node.context.origin[0]
    builder.draws[name] += 1
    stream = (name if seed is None else repr(float(seed))).encode(errors="backslashreplace")
    rng = np.random.default_rng([node.context.options.seed, builder.draws[name], *stream])
    return np.asarray(distribution(rng, size=tuple(shape)[::-1])).T


def _uniform(
    node: Emitter, shape: Sequence[int], dtype: np.dtype, seed: float | None
) -> np.ndarray:
    """In [0, 1), in steps that `dtype` holds, so that no draw is rounded up to 1."""
    steps = 2.0 ** (jnp.finfo(dtype).nmant + 1)
    return np.floor(_draw(node, np.random.Generator.random, shape, seed) * steps) / steps


def _float_dtype(code: int | None, default: np.dtype) -> np.dtype:
    dtype = onnx_dtype(code) if code else default
    require(is_float(dtype), f"it draws floats, not {dtype}; set its dtype")
    return dtype


@parser("RandomNormal")
def random_normal(
    node: Emitter,
    *,
    shape: Ints,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    like = TensorDesc(shape, onnx_dtype(dtype))
    return random_normal_like(node, like, mean=mean, scale=scale, seed=seed)


@parser("RandomNormalLike")
def random_normal_like(
    node: Emitter,
    x: TensorDesc,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    draws = _draw(node, np.random.Generator.standard_normal, x.origin_shape, seed)
    return node.constant(mean + scale * draws, _float_dtype(dtype, x.dtype))


@parser("RandomUniform")
def random_uniform(
    node: Emitter,
    *,
    shape: Ints,
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    like = TensorDesc(shape, onnx_dtype(dtype))
    return random_uniform_like(node, like, low=low, high=high, seed=seed)


@parser("RandomUniformLike")
def random_uniform_like(
    node: Emitter,
    x: TensorDesc,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    result = _float_dtype(dtype, x.dtype)
    return node.constant(low + (high - low) * _uniform(node, x.origin_shape, result, seed), result)


@parser("Bernoulli")
def bernoulli(
    node: Emitter, x: Value, *, dtype: int | None = None, seed: float | None = None
) -> Value:
    """1 with the probability x. No draw is so near 1 that fp16 rounds it up, so 1 stays certain."""
    draws = np.minimum(_uniform(node, x.shape, _float_dtype(None, x.dtype), seed), _BELOW_ONE)
    ones = node.emit(Less(), node.constant(draws, x.dtype), x)
    return node.emit(Cast(onnx_dtype(dtype) if dtype else x.dtype), ones)


@parser("Multinomial")
def multinomial(
    node: Emitter, x: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Value:
    """(batch, sample_size) classes from logits (batch, classes), by the Gumbel-max trick."""
    require(x.rank == 2, f"it takes logits of shape (batch, classes), not {x.shape}")
    batch, classes = x.shape
    noise = _draw(node, np.random.Generator.gumbel, (batch, sample_size, classes), seed)
    keys = node.emit(Add(), reshaped(node, x, (batch, 1, classes)), node.constant(noise, x.dtype))
    return node.emit(Cast(onnx_dtype(dtype)), node.emit(ArgMaxV2(2, False, False), keys))


@parser("Dropout")
def dropout(
    node: Emitter,
    x: Value,
    ratio: float = 0.5,
    training_mode: bool = False,
    *,
    seed: int | None = None,
) -> tuple[Value, ...]:
    if training_mode and ratio:
        require(0 < ratio < 1, f"its ratio must lie in [0, 1), not {ratio}")
        mask = _draw(node, np.random.Generator.random, x.shape, seed) >= ratio
        builder, name = node.context.builder, node.context.origin[0]
        name = builder.names.claim(f"{name}/{ratio:g}/mask")
        factors = builder.param(np.asarray(mask / (1 - ratio), x.dtype), name)
        node.context.dropout_ratios[name] = ratio
        y = node.emit(Mul(), x, factors)
        return (y,) if node.output_count == 1 else (y, node.emit(Cast(bool), factors))
    if node.output_count == 1:
        return (x,)
    kept = node.constant(1, bool if node.opset >= 10 else x.dtype)
    return x, node.emit(BroadcastTo(x.shape), kept)
