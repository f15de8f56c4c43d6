"""Each `blocked_kernel` gives the bits of its operator's default kernel, with and without jit."""

import chex
import jax
import numpy as np
import pytest

from npu_emu import ops
from npu_emu.layout import pack, unpack
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.operands import as_tuple
from npu_emu.ops.nn.batch_norm import BNInference
from npu_emu.ops.nn.pooling import LpPool, MaxPoolWithArgmaxV2
from npu_emu.target.numerics import REFERENCE
from tests.support.oracle import assert_close, normal

WINDOW = {"ksize": (1, 1, 3, 2), "strides": (1, 1, 2, 1), "pads": (1, 0, 0, 1), "ceil_mode": True}
LARGE = {"ksize": (1, 1, 9, 8), "strides": (1, 1, 2, 1)}
WHOLE = {"ksize": (1, 1, 12, 11), "strides": (1, 1, 1, 1)}
VOLUME = {"ksize": (1, 1, 2, 2, 1), "strides": (1,) * 5, "pads": (1, 0) * 3, "data_format": "NCDHW"}
SHAPE, POOLED = (2, 19, 12, 11), (2, 19, 6, 11)


def operand(shape, seed):
    x = normal(*shape, seed=seed)
    return as_tensor(x) if x.ndim == 1 else pack(x, "NC1HWC0" if x.ndim == 4 else "NDC1HWC0")


CASES = [
    (ops.MaxPoolV3(**WINDOW), [SHAPE]),
    (ops.MaxPoolV3(**LARGE), [SHAPE]),
    (ops.MaxPoolV3(**VOLUME), [(2, 19, 3, 4, 5)]),
    (MaxPoolWithArgmaxV2(**WINDOW), [SHAPE]),
    (ops.AvgPoolV2(**WINDOW), [SHAPE]),
    (ops.AvgPoolV2(**LARGE), [SHAPE]),
    (ops.AvgPoolV2(**WHOLE), [SHAPE]),
    (LpPool(**WINDOW, p=3), [SHAPE]),
    (ops.MaxPoolV3Grad(**WINDOW), [SHAPE, POOLED, POOLED]),
    (ops.AvgPoolV2Grad(**WINDOW, orig_input_shape=SHAPE), [POOLED]),
]


@pytest.mark.parametrize(("op", "shapes"), CASES, ids=[op.op_type for op, _ in CASES])
def test_gives_the_bits_of_the_default_kernel(op, shapes):
    def run(kernel):
        inputs = [operand(shape, seed) for seed, shape in enumerate(shapes)]
        return as_tuple(jax.jit(lambda *xs: kernel(*xs, numerics=REFERENCE))(*inputs))

    for blocked, default in zip(run(op.blocked_kernel), run(op.kernel), strict=True):
        assert blocked.desc == default.desc
        actual, expected = (y.desc.blocking.unpack(np.asarray(y.data)) for y in (blocked, default))
        np.testing.assert_array_equal(actual, expected)


def transposes(kernel, shapes):
    """The transposes in the program of `kernel`, except those of one value for each channel."""
    inputs = [operand(shape, 0) for shape in shapes]
    program = jax.jit(lambda *xs: kernel(*xs, numerics=REFERENCE)).lower(*inputs).as_text()
    return [line for line in program.splitlines() if ".transpose" in line and "x1x1x" not in line]


@pytest.mark.parametrize(("op", "shapes"), CASES, ids=[op.op_type for op, _ in CASES])
def test_only_the_default_kernel_transposes_the_device_data(op, shapes):
    assert not transposes(op.blocked_kernel, shapes)
    assert transposes(op.kernel, shapes)


def test_batch_norm_computes_on_the_device_data():
    assert not transposes(BNInference().kernel, [SHAPE, (19,), (19,)])


class TestWithAndWithoutJit(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_max_pooling(self):
        x, op = normal(1, 19, 4, 6), ops.MaxPoolV3((1, 1, 2, 2), (1, 1, 2, 2))
        y = self.variant(lambda x: op.blocked_kernel(x, numerics=REFERENCE))(pack(x, "NC1HWC0"))
        np.testing.assert_array_equal(unpack(y), x.reshape(1, 19, 2, 2, 3, 2).max((3, 5)))

    @chex.variants(with_jit=True, without_jit=True)
    def test_a_matrix_product(self):
        a, b = normal(5, 19), normal(19, 7)
        multiply = self.variant(lambda *xs: ops.MatMulV2().blocked_kernel(*xs, numerics=REFERENCE))
        assert_close(unpack(multiply(pack(a, "FRACTAL_NZ"), pack(b, "FRACTAL_NZ"))), a @ b)
