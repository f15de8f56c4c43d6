"""The dtypes in which the cube reads its factors, and the host precision that matches them."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import Tensor
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, is_float
from npu_emu.target.numerics.rounding import to_hf32

_TENSOR_CORE_DOTS = {
    FLOAT16: lax.DotAlgorithmPreset.F16_F16_F32,
    BFLOAT16: lax.DotAlgorithmPreset.BF16_BF16_F32,
}


def read_operands(a: Tensor, b: Tensor, numerics: Numerics, hf32: bool) -> tuple[Array, Array]:
    """The device data of both factors, in the dtype that accumulates: float32 or int32 at least."""
    require(
        is_float(a.desc.dtype) == is_float(b.desc.dtype),
        f"it cannot multiply {a.desc.dtype} by {b.desc.dtype}",
    )

    def read(x: Array) -> Array:
        if not is_float(x.dtype):
            return x.astype(jnp.int32) if x.dtype.itemsize < 4 else x
        return to_hf32(x) if hf32 and x.dtype == FLOAT32 else numerics.widen(x)

    x, y = read(a.data), read(b.data)
    common = np.promote_types(x.dtype, y.dtype)
    return x.astype(common), y.astype(common)


def product_precision(a: Tensor, b: Tensor, *, dot: bool) -> lax.PrecisionLike:
    """The fastest precision at which the host's products of these widened factors are exact.

    With `dot`, it may be a dot algorithm for GPUs, which must go through `host_matmul`.
    """
    dtype = a.desc.dtype
    if jax.default_backend() == "cpu" or dtype != b.desc.dtype or dtype not in _TENSOR_CORE_DOTS:
        return lax.Precision.HIGHEST
    # HIGH is TF32, which holds every fp16 and bf16 value; convolutions take no preset.
    return _TENSOR_CORE_DOTS[dtype] if dot else lax.Precision.HIGH


def host_matmul(a: Array, b: Array, precision: lax.PrecisionLike) -> Array:
    """`a @ b` at a precision from `product_precision`, on whichever platform compiles it."""
    chex.assert_equal(a.dtype, b.dtype)
    if not isinstance(precision, lax.DotAlgorithmPreset):
        product = lax.dot if a.ndim == b.ndim == 2 else jnp.matmul  # The first traces faster.
        return product(a, b, precision=precision)
    # A host with a GPU may still run this on its CPU devices, which lack these algorithms.
    return lax.platform_dependent(
        a,
        b,
        cpu=partial(jnp.matmul, precision=lax.Precision.HIGHEST),
        default=partial(jnp.matmul, precision=precision),
    )
