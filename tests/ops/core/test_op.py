"""What every operator promises, tried on those that work in any blocked layout."""

from dataclasses import dataclass, field, replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import npu_emu as npu
from npu_emu import ops
from npu_emu.layout import Tensor, TensorDesc, pack, unpack
from npu_emu.ops.core.mixins import WithBlockedTwin
from npu_emu.ops.core.operands import as_tuple
from tests.support.oracle import assert_close, assert_zero_padding, normal, with_nan_padding

X = normal(2, 19, 3, 18) - 3  # Negative, so that a zero from the padding would win a maximum.
CHANNELS, COLUMNS = normal(19, 1, 1), normal(18)


def softmax(x, axes):
    return np.exp(x) / np.exp(x).sum(axes, keepdims=True)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-7)


CASES = {
    "exp": (ops.Exp(), [], np.exp),
    "per channel": (ops.Sub(), [CHANNELS], np.subtract),
    "per column": (ops.Mul(), [COLUMNS], np.multiply),
    "quotient": (ops.RealDiv(), [X + 9], np.divide),
    "softmax on C": (ops.SoftmaxV2([1]), [], lambda x: softmax(x, 1)),
    "softmax on H and W": (ops.SoftmaxV2([2, 3]), [], lambda x: softmax(x, (2, 3))),
    "max": (ops.ReduceMax([1, 3], True), [], lambda x: x.max((1, 3), keepdims=True)),
    "mean": (ops.ReduceMean([1, 2], True), [], lambda x: x.mean((1, 2), keepdims=True)),
    "sum": (ops.ReduceSum([-1]), [], lambda x: x.sum(-1)),
    "layer norm": (ops.LayerNorm(), [COLUMNS] * 2, lambda x, g, b: standardised(x, -1) * g + b),
    "wide layer norm": (ops.LayerNorm(1), [COLUMNS], lambda x, g: standardised(x, (1, 2, 3)) * g),
    "concat on C": (ops.ConcatD(1), [X[:, :5]], lambda *xs: np.concatenate(xs, 1)),
    "concat on W": (ops.ConcatD(3), [X[..., :5]], lambda *xs: np.concatenate(xs, 3)),
}


@pytest.mark.parametrize("format", ["NC1HWC0", "FRACTAL_NZ"])
@pytest.mark.parametrize("name", CASES)
def test_padding_never_leaks_into_results_or_gradients(name, format):
    op, others, formula = CASES[name]
    x = with_nan_padding(pack(X, format))
    expected = formula(X.astype(np.float64), *others)
    weights, direction = normal(*expected.shape, seed=1), normal(*X.shape, seed=2)

    def loss(x):
        y = as_tuple(op(x, *others))[0]
        return (unpack(y) * weights).sum(), y

    slope, y = jax.jit(jax.grad(loss, has_aux=True))(x)
    assert y.desc.format.name == (format if y.desc.rank == 4 else "ND")
    assert_zero_padding(y)
    assert_close(unpack(y), expected.astype(np.float32))
    assert_zero_padding(slope)
    above, below = (formula(X + h * direction.astype(float), *others) for h in (1e-6, -1e-6))
    along = np.vdot(unpack(slope), direction)
    assert along == pytest.approx(np.vdot(above - below, weights) / 2e-6, rel=1e-3)


def test_an_array_counts_as_nd_and_float64_stays_float64():
    y = ops.Add()(np.float64([1]), np.float64([2**-40]))
    assert isinstance(y, Tensor)
    assert (y.desc.format.name, y.desc.dtype) == ("ND", np.float64)
    assert np.asarray(y.data) == 1 + 2**-40
    assert not jax.config.jax_enable_x64


def test_ops_are_values():
    assert ops.Conv2D(strides=[1, 1, 2, 2]) == ops.Conv2D(strides=np.array([1, 1, 2, 2]))
    assert len({ops.Add(), ops.Add(), ops.Sub()}) == 2


def test_bad_inputs_name_the_op():
    with pytest.raises(npu.NpuEmuError, match=r"Add: shapes \(2,\) and \(3,\) do not broadcast"):
        ops.Add()(normal(2), normal(3))


class Scale(ops.Op):
    """A user's operator that is no dataclass."""

    def __init__(self, factor):
        self.factor = factor

    def compute(self, x):
        return x * jnp.asarray(self.factor, x.dtype).sum()


@dataclass(frozen=True)
class ScaleWithHiddenField(ops.Op):
    factor: float = field(compare=False)

    compute = Scale.compute


class ScaleWithSlots(ops.Op):
    __slots__ = ("factor",)
    __init__, compute = Scale.__init__, Scale.compute


@pytest.mark.parametrize("cls", [Scale, ScaleWithHiddenField, ScaleWithSlots])
@pytest.mark.parametrize("held_as", [float, np.atleast_1d, lambda factor: [factor]])
def test_instances_with_other_attributes_get_their_own_code(cls, held_as):
    ones = np.ones(2, np.float32)
    assert [float(cls(held_as(factor))(ones).data[0]) for factor in (2.0, 3.0)] == [2, 3]
    assert cls(held_as(2.0)) == cls(held_as(2.0)) != cls(held_as(3.0))


def test_an_attribute_that_changes_is_not_served_stale_code():
    op, ones = Scale(2.0), np.ones(2, np.float32)
    op(ones)
    op.factor = 5.0
    assert (op(ones).data[0], Scale(2.0)(ones).data[0]) == (5, 2)


def test_each_shape_compiles_once():
    chex.clear_trace_counter()

    class Counted(ops.Op):
        # For each shape, once to find the result's shape and once to compile.
        compute = staticmethod(chex.assert_max_traces(lambda x: x + 1, n=4))

    for shape in [(2,), (3,), (2,), (3,)]:
        Counted()(normal(*shape))
    with pytest.raises(npu.NpuEmuError, match="traced > 4 times"):
        Counted()(normal(4))


class WithStatistics(ops.Op):
    fp32_inputs = fp32_outputs = (1,)

    def compute(self, x, offset):
        return x + offset, x.sum() + offset.sum()


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_fp32_operands_stay_wide_in_a_mode_that_narrows_the_rest(dtype):
    x, offset = np.full(2, 60000, dtype), np.float32([2**-20, 0])
    signature = WithStatistics().signature((as_desc(x), as_desc(offset)), npu.Numerics())
    assert [desc.dtype for desc in signature.inputs] == [np.float16, np.float32]
    y, total = WithStatistics()(x, offset, numerics=npu.Numerics())
    assert (y.desc.dtype, total.desc.dtype) == (np.float16, np.float32)
    assert total.data == 120000


def as_desc(array):
    return TensorDesc(array.shape, array.dtype)


def test_a_tensor_is_not_mistaken_for_an_array():
    with pytest.raises(npu.NpuEmuError, match="unpack"):
        np.asarray(pack(X, "NC1HWC0"))


def test_a_blocked_twin_runs_its_own_kernel_whole_and_in_tiles():
    @dataclass(frozen=True)
    class Twinned(ops.Elementwise, WithBlockedTwin):
        factor: float = 1.0

        def compute(self, x):
            return x

        def blocked_kernel(self, x, *, numerics):
            return Tensor(-x.data, x.desc)

        def tile(self, cut, span, inputs):
            return replace(self, factor=2.0), {0: span}

    x, twin = normal(4), Twinned().blocked()
    assert_close(Twinned()(x).data, x)
    assert_close(twin(x).data, -x)
    assert_close(npu.tiling.make_plan(twin, [x], tiles=2).run([x]).data, -x)
    with pytest.raises(npu.NpuEmuError, match="Relu has no second"):
        ops.Relu().blocked()
