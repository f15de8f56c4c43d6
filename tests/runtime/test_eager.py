import jax
import numpy as np
import pytest

import npu_emu as npu
from npu_emu import ops
from npu_emu.layout import pack
from npu_emu.layout.tensor import as_tensor
from npu_emu.runtime import eager
from npu_emu.target.numerics import REFERENCE
from tests.support.compilations import count_compilations
from tests.support.oracle import normal

SATURATING, HALF = npu.Numerics("Ascend310P3"), (np.dtype("float16"),)
X = pack((normal(1, 19, 5, 7) * 2e4).clip(-6e4, 6e4).astype("e"), "NC1HWC0")
W = pack(normal(9, 19, 3, 3).astype("e"), "FRACTAL_Z")


def bits(tensors):
    return [(x.desc, np.asarray(x.data).tobytes()) for x in tensors]


@pytest.mark.parametrize(
    ("op", "inputs"),
    [(ops.Add(), (X, X)), (ops.Relu(), (X,)), (ops.TransData("ND"), (X,))],
    ids=["add", "relu", "move"],
)
def test_a_simple_kernel_gives_its_bits_with_no_compilation(op, inputs):
    with count_compilations() as compiled:
        actual = eager.run_eagerly(op, inputs, HALF, SATURATING)
    assert not compiled
    assert bits(actual) == bits(op.run(inputs, HALF, SATURATING))


def test_a_product_gives_its_bits_by_the_code_of_its_float32_twin():
    op = ops.Conv2D()
    op.run(tuple(map(eager.widened, (X, W))), (np.dtype("f"),), REFERENCE)
    with count_compilations() as compiled:
        actual = eager.run_eagerly(op, (X, W), HALF, SATURATING)
    assert not compiled
    assert bits(actual) == bits(op.run((X, W), HALF, SATURATING))


def test_what_xla_may_round_in_another_way_is_left_to_it():
    class Affine(ops.Elementwise):
        def compute(self, x):
            return x * 3.1 + 0.7

    [y] = eager.run_eagerly(Affine(), (as_tensor(normal(9)),), (np.dtype("f"),), REFERENCE)
    assert isinstance(y.data, jax.Array)


@pytest.mark.parametrize(("size", "is_compiled"), [(101, True), (100, False)])
def test_a_kernel_is_compiled_once_it_has_had_enough_work_unless_a_call_is_cheap(
    monkeypatch, size, is_compiled
):
    monkeypatch.setattr(eager, "_WORTH_COMPILING", 250)
    monkeypatch.setattr(eager, "_NEGLIGIBLE", 100)
    x = as_tensor(normal(size))
    runs = (eager.run_eagerly(ops.Mul(), (x, x), (np.dtype("f"),), REFERENCE) for _ in range(3))
    assert [isinstance(y.data, jax.Array) for [y] in runs] == [False, False, is_compiled]
