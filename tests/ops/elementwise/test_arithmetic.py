import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from npu_emu import ops
from npu_emu.layout import pack
from npu_emu.ops.core.broadcasting import common_dtype
from npu_emu.target.numerics.dtypes import BFLOAT16
from tests.support.links import assert_backward_is_the_vjp
from tests.support.oracle import normal


def test_the_common_dtype_is_that_of_standard_promotion():
    names = "bool int8 uint8 int16 int32 uint32 int64 uint64 float16 float32 float64 complex64"
    pairs = list(itertools.product([BFLOAT16, *map(np.dtype, names.split())], repeat=2))
    with jax.enable_x64(True):
        actual = [common_dtype(*pair) for pair in pairs]
        with jax.numpy_dtype_promotion("standard"):
            assert actual == [jnp.result_type(*pair) for pair in pairs]


@pytest.mark.parametrize(
    ("op", "x", "y", "expected"),
    [
        (ops.Add(), np.float16([1.5]), np.int32([2]), np.float16([3.5])),
        (ops.Sub(), np.int8([-100]), np.uint8([200]), np.int16([-300])),
        (ops.Mul(), np.float32([3, 3]), np.array([True, False]), np.float32([3, 0])),
        (ops.RealDiv(), np.int32([3]), np.float32([2]), np.float32([1.5])),
        (ops.ConcatD(0), np.float32([0.1]), np.float16([2]), np.float32([0.1, 2])),
    ],
)
def test_a_direct_call_takes_mixed_dtypes(op, x, y, expected):
    np.testing.assert_array_equal(op(x, y).data, expected, strict=True)


def test_relu_links_to_its_backward_operator():
    x = normal(2, 19, 3, 2)
    x[0, :, 0] = 0
    assert_backward_is_the_vjp(ops.Relu(), pack(x, "NC1HWC0"))
