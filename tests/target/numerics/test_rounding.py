import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_node as node

import npu_emu as npu
from npu_emu import ops
from npu_emu.layout import unpack
from npu_emu.target.numerics import exact
from npu_emu.target.numerics.rounding import snap_to_grid, to_hf32
from tests.support.oracle import make_model, normal

SATURATING, IEEE = npu.Numerics("Ascend310P3"), npu.Numerics("Ascend910B1")
pytestmark = pytest.mark.optimised

EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


def assert_same_bits(actual, expected):
    actual, is_nan = np.asarray(actual), np.isnan(expected)
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(np.isnan(actual), is_nan)
    bits = f"u{expected.itemsize}"
    np.testing.assert_array_equal(actual[~is_nan].view(bits), expected[~is_nan].view(bits))


@pytest.mark.parametrize("scalar", [None, 7.0, 1e-5])
def test_a_chain_of_fp16_steps_equals_numpy_bit_for_bit(scalar):
    """Every fp16 value takes part, subnormals included."""
    x, y = EVERY_HALF, np.random.default_rng(0).permutation(EVERY_HALF)
    w = np.roll(y, 1) if scalar is None else np.array(scalar, np.float16)
    nodes = [
        node("Mul", ["x", "y"], ["product"]),
        node("Add", ["product", "w"], ["sum"]),
        node("Div", ["sum", "w"], ["ratio"]),
        node("Sub", ["ratio", "x"], ["difference"]),
        node("Sqrt", ["difference"], ["root"]),
    ]
    inputs = {"x": x.astype(np.float32), "y": y.astype(np.float32)}
    model = make_model(nodes, inputs, ["ratio", "root"], {"w": w.astype(np.float32)})
    loaded = npu.load(model, weight_clip=False, fusion=False)
    with np.errstate(all="ignore"):
        ratio = (x * y + w) / w
        root = np.sqrt(ratio - x)
    for outputs in (loaded(inputs), jax.jit(loaded.apply)(loaded.params, inputs)):
        assert_same_bits(outputs["ratio"], ratio.astype(np.float32))
        assert_same_bits(outputs["root"], root.astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_the_rounding_that_a_gpu_cannot_drop_is_the_cast(dtype):
    grid = np.arange(1 << 15, dtype=np.uint16).view(dtype).astype(np.float32)
    grid = grid[(grid > 1e-30) & (grid < 1e38)]
    ties = grid[:-1] / 2 + grid[1:] / 2
    x = np.concatenate([grid, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    x = np.concatenate([x, -x, np.float32([0, 2**-25, 65519, 65520, 3.4e38, np.inf, np.nan])])
    with np.errstate(over="ignore"):
        expected = x.astype(dtype).astype(np.float32)
    assert_same_bits(jax.jit(snap_to_grid, static_argnums=1)(x, np.dtype(dtype)), expected)


def test_division_and_products_are_not_rewritten_under_jit():
    x, y, z = normal(3, 4096)
    assert_same_bits(jax.jit(lambda x: exact.divide(x, np.float32(7)))(x), x / np.float32(7))
    assert_same_bits(jax.jit(exact.divide)(x, y[0]), x / y[0])
    assert_same_bits(jax.jit(lambda x, y, z: exact.multiply(x, y) + z)(x, y, z), x * y + z)


def test_overflow_by_chip():
    x = np.float16([12, -np.inf])
    np.testing.assert_array_equal(unpack(ops.Exp()(x, numerics=SATURATING)), [65504, 0])
    np.testing.assert_array_equal(unpack(ops.Exp()(x, numerics=IEEE)), [np.inf, 0])
    pair = np.float16([0, -1]), np.float16([0, 0])
    np.testing.assert_array_equal(unpack(ops.RealDiv()(*pair, numerics=SATURATING)), [0, -65504])
    np.testing.assert_array_equal(unpack(ops.RealDiv()(*pair, numerics=IEEE)), [np.nan, -np.inf])
    on_request = npu.Numerics("Ascend910B1", saturate=True)
    assert unpack(ops.Exp()(x, numerics=on_request))[0] == 65504


@pytest.mark.parametrize(("numerics", "large"), [(SATURATING, 65504), (IEEE, np.inf)])
def test_cotangents_are_rounded_like_their_tensors(numerics, large):
    def loss(x):
        y = ops.Mul()(x, np.float32([1000, 1e-4, 1 / 3]), numerics=numerics)
        return (unpack(y).astype(jnp.float32) * np.float32([1000, 1e-4, 1])).sum()

    np.testing.assert_array_equal(jax.grad(loss)(jnp.ones(3)), [large, 0, np.float16(1 / 3)])


def test_hf32_keeps_11_mantissa_bits():
    x = np.float32([1 + 2**-11, 1 + 2**-12, 1 + 3 * 2**-12, 1e30])
    np.testing.assert_array_equal(to_hf32(x)[:3], [1 + 2**-11, 1, 1 + 2**-10])
    assert to_hf32(x)[3] == pytest.approx(1e30, rel=2**-12)


def test_forward_mode_works_on_a_saturating_chip_and_its_tangents_saturate():
    def squared(x):
        return ops.Mul()(x, x, numerics=SATURATING).data

    x = np.float32([[3, 100]])
    _, tangent = jax.jit(jax.vmap(lambda x: jax.jvp(squared, [x], [np.float32([1, 1000])])))(x)
    assert tangent.tolist() == [[6, 65504]]
