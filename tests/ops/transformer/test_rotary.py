import pytest

from npu_emu import ops
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT64
from tests.support.oracle import normal
from tests.support.transformer import assert_rounds, turned, wide


@pytest.mark.parametrize(
    ("dtype", "mode", "shared"),
    [(FLOAT16, 0, (0, 2)), (BFLOAT16, 1, (1,)), (FLOAT64, 1, ())],
    ids=str,
)
def test_the_embedding_and_its_gradient(dtype, mode, shared):
    x, dy = (normal(2, 7, 3, 38, seed=seed, dtype=dtype) for seed in (0, 1))
    shape = [1 if axis in shared else extent for axis, extent in enumerate(x.shape)]
    cos, sin = (normal(*shape, seed=seed, dtype=dtype) for seed in (2, 3))
    y = ops.RotaryPositionEmbedding(mode)(x, cos, sin)
    assert_rounds(y, wide(x) * wide(cos) + turned(wide(x), mode) * wide(sin), dtype)

    dx, dcos, dsin = ops.RotaryPositionEmbeddingGrad(mode)(dy, cos, sin, x)
    assert_rounds(dx, wide(dy) * wide(cos) - turned(wide(dy) * wide(sin), mode), dtype)
    assert_rounds(dcos, (wide(dy) * wide(x)).sum(shared, keepdims=True), dtype)
    assert_rounds(dsin, (wide(dy) * turned(wide(x), mode)).sum(shared, keepdims=True), dtype)


def test_rotary_mul_pairs_the_halves_and_the_gradient_of_the_tables_needs_x():
    x, r1, r2 = (normal(1, 2, 3, 6, seed=seed) for seed in range(3))
    assert_rounds(ops.RotaryMul()(x, r2=r2, r1=r1), wide(x) * r1 + turned(x, 0) * r2, x.dtype)
    dx, *tables = ops.RotaryPositionEmbeddingGrad()(x, r1, r2)
    assert_rounds(dx, wide(x) * r1 - turned(wide(x) * r2, 0), x.dtype)
    assert tables == [None, None]
