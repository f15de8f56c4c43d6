import jax
import numpy as np
import pytest

from npu_emu import ops
from npu_emu.layout import pack, unpack
from npu_emu.target.numerics import REFERENCE
from tests.support.oracle import assert_close

ROWS = np.arange(12, dtype=np.float16).reshape(3, 4)


@pytest.mark.parametrize(
    ("op", "formats", "shape"),
    [
        (ops.MatMulV2(False, True), ("FRACTAL_NZ", "FRACTAL_NZ"), (3, 4)),
        (ops.Conv2D(), ("NC1HWC0", "FRACTAL_Z"), (3, 4, 1, 1)),
    ],
)
def test_the_dot_algorithm_follows_the_platform_that_compiles_it(monkeypatch, op, formats, shape):
    """A host whose default backend is a GPU may still compile for its CPU devices."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    a, b = (pack(ROWS.reshape(shape), format) for format in formats)

    def total(a):
        y = unpack(op.kernel(a, b, numerics=REFERENCE))
        return y.sum(), y

    traced = jax.jit(jax.grad(total, has_aux=True)).trace(a)
    assert "lhs_precision_type = f16" in traced.lower(lowering_platforms=("cuda",)).as_text()
    gradient, y = traced.lower(lowering_platforms=("cpu",)).compile()(a)
    assert_close(y.reshape(3, 3), (ROWS @ ROWS.T).astype(np.float32))
    assert_close(unpack(gradient).reshape(3, 4), np.tile(ROWS.sum(0), (3, 1)))
