"""The literal cube kernels, against NumPy loops and against the kernels on the host's GEMM."""

from itertools import product

import jax
import numpy as np
import pytest

import npu_emu as npu
from npu_emu import ops
from npu_emu.layout import pack, unpack
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.images import Window
from npu_emu.ops.cube.matmul import GemmV2
from npu_emu.ops.cube.mmad import img2col, mmad
from npu_emu.target.numerics import REFERENCE
from tests.support.oracle import assert_close, normal


def both_kernels(op, *inputs, numerics=REFERENCE):
    """The origin arrays that the literal and the default kernel give."""
    tensors = [as_tensor(x) for x in inputs]

    def run(*tensors):
        literal, fast = (k(*tensors, numerics=numerics) for k in (op.blocked_kernel, op.kernel))
        assert literal.desc == fast.desc
        return unpack(literal), unpack(fast)

    return jax.jit(run)(*tensors)


def looped_conv(x, w, bias, strides, pads, dilations, groups):
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(pads[::2], pads[1::2])])
    reach = [d * (k - 1) + 1 for k, d in zip(w.shape[2:], dilations)]
    sizes = [(size - r) // s + 1 for size, r, s in zip(x.shape[2:], reach, strides)]
    y = np.zeros((len(x), len(w), *sizes))
    for n, o, *pixel in np.ndindex(y.shape):
        first = o // (len(w) // groups) * w.shape[1]
        spans = [slice(p * s, p * s + r, d) for p, s, r, d in zip(pixel, strides, reach, dilations)]
        y[n, o, *pixel] = (x[n, first : first + w.shape[1], *spans] * w[o]).sum() + bias[o]
    return y.astype(np.float32)


@pytest.mark.parametrize(
    ("groups", "inputs", "outputs", "image", "filter_c0"),
    [
        (1, 19, 21, {"format": "NC1HWC0"}, 16),
        (1, 19, 21, {"format": "NC1HWC0", "c0": 8}, 8),
        (1, 3, 5, {"format": "NC1HWC0_C04"}, 16),
        (19, 1, 1, {"format": "NC1HWC0"}, 16),  # Two filter tiles, and the second is ragged.
        (3, 6, 7, {"format": "NC1HWC0"}, 16),
        (5, 8, 24, {"format": "NC1HWC0"}, 16),  # Three tiles of two groups.
    ],
)
def test_conv2d(groups, inputs, outputs, image, filter_c0):
    strides, pads, dilations = (2, 1), (1, 0, 2, 1), (1, 2)
    x, w = normal(2, groups * inputs, 7, 6), normal(groups * outputs, inputs, 3, 2)
    bias = normal(len(w))
    op = ops.Conv2D((1, 1, *strides), pads, (1, 1, *dilations), groups)
    filter = pack(w, "FRACTAL_Z", c0=filter_c0, groups=groups)
    literal, fast = both_kernels(op, pack(x, **image), filter, bias)
    assert_close(literal, looped_conv(x, w, bias, strides, pads, dilations, groups))
    assert_close(literal, fast)


def test_conv3d():
    strides, pads, dilations = (2, 1, 1), (1, 1, 0, 1, 1, 0), (1, 1, 2)
    x, w, bias = normal(2, 18, 4, 3, 5), normal(17, 18, 2, 2, 2), normal(17)
    op = ops.Conv3D((1, 1, *strides), pads, (1, 1, *dilations))
    literal, fast = both_kernels(op, pack(x, "NDC1HWC0"), pack(w, "FRACTAL_Z_3D"), bias)
    assert_close(literal, looped_conv(x, w, bias, strides, pads, dilations, 1))
    assert_close(literal, fast)


def test_an_empty_batch_gives_an_empty_result():
    x, w = pack(normal(0, 3, 4, 4), "NC1HWC0"), pack(normal(5, 3, 3, 3), "FRACTAL_Z")
    assert both_kernels(ops.Conv2D(), x, w)[0].shape == (0, 5, 2, 2)


def test_the_zeros_of_a_grouped_filter_spread_an_inf_over_their_tile():
    x, w = normal(1, 6, 3, 3), normal(6, 3, 3, 3)
    x[0, 0, 0, 0] = np.inf
    factors = pack(x, "NC1HWC0"), pack(w, "FRACTAL_Z", groups=2)
    literal, fast = both_kernels(ops.Conv2D(groups=2), *factors)
    assert np.isnan(literal[0, 3:]).all()
    assert np.isfinite(fast[0, 3:]).all()


@pytest.mark.parametrize(
    ("op", "batches", "c0s"),
    [
        (ops.MatMulV2(), ((), ()), (16, 16)),
        (ops.MatMulV2(True, False), ((), ()), (8, 8)),
        (ops.MatMulV2(False, True), ((), ()), (32, 16)),
        (ops.BatchMatMulV2(True, True), ((3,), (2, 1)), (16, 16)),
        (ops.BatchMatMulV2(), ((2,), ()), (8, 32)),
    ],
)
def test_matrix_products(op, batches, c0s):
    a, b, bias = normal(*batches[0], 35, 19), normal(*batches[1], 19, 21), normal(21)
    factors = [
        pack(x.mT if flip else x, "FRACTAL_NZ", c0=c0)
        for x, flip, c0 in zip((a, b), op.transposed, c0s)
    ]
    expected = bias.astype(np.float64)
    for k in range(19):
        expected = expected + a[..., :, k, None].astype(np.float64) * b[..., k, None, :]
    literal, fast = both_kernels(op, *factors, bias)
    assert_close(literal, expected.astype(np.float32))
    assert_close(literal, fast)


def test_gemm_scales_the_product_and_the_bias():
    a, b, c = normal(3, 19), normal(19, 5), normal(3, 1)
    op = GemmV2(alpha=0.5, beta=2.0)
    literal, _ = both_kernels(op, pack(a, "FRACTAL_NZ"), pack(b, "FRACTAL_NZ"), c)
    assert_close(literal, 0.5 * a @ b + 2 * c)


def test_int8_accumulates_in_int32():
    a = np.random.default_rng(0).integers(-128, 128, (3, 300), np.int8)
    literal, _ = both_kernels(ops.MatMulV2(False, True), *[pack(a, "FRACTAL_NZ")] * 2)
    assert_close(literal, a.astype(np.int32) @ a.T.astype(np.int32))


def test_fp16_accumulates_in_float32():
    ones = pack(np.ones((1, 2051), np.float16), "FRACTAL_NZ")  # fp16 holds no odd sum above 2048.
    literal, _ = both_kernels(ops.MatMulV2(False, True), ones, ones, numerics=npu.Numerics())
    assert_close(literal, np.float32([[2051]]))


def test_blocks_of_k_are_added_in_ascending_order():
    left, right = np.zeros((1, 3, 16, 16), np.float32), np.ones((1, 3, 16, 16), np.float32)
    left[0, :, 0, 0] = 1, 2**25, -(2**25)
    left[0, :, 1, 0] = 2**25, -(2**25), 1
    np.testing.assert_array_equal(mmad(left, right)[0, 0, :2, 0], [0, 1])


def test_img2col_orders_k_as_fractal_z_does():
    x = pack(normal(1, 19, 5, 6), "NC1HWC0")
    window = Window((2, 3), (1, 1), (1, 1), ((0, 0), (0, 0)))
    fractals = np.asarray(img2col(x.data, x.desc, window, tiles=1, blocks=2))
    assert fractals.shape == (1, 1, 1, 12, 16, 16)
    data = np.asarray(x.data)
    for (k1, (c1, i, j)), (p, q) in product(enumerate(np.ndindex(2, 2, 3)), np.ndindex(4, 4)):
        np.testing.assert_array_equal(fractals[0, 0, 0, k1, 4 * p + q], data[0, c1, p + i, q + j])
