"""int64 under a caller's transformations, which run without x64."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import npu_emu as npu
from npu_emu.tiling import make_plan
from tests.support.oracle import assert_close, normal, run_onnxruntime

IDS = np.int64([[5, 30_000, 49_999, 1], [2**31 - 1, -(2**31), 7, 1]])
STORED = {
    "prime": np.int64(1_000_003),
    "huge": np.int64([2**40, 2**41 + 1, -(2**42), 3]),
    "rows": np.int64(13),
    "one": np.int64(1),
    "axes": np.int64([1]),
    "table": normal(13, 4),
}


def network(body):
    header = '<ir_version: 9, opset_import: ["": 18]>'
    model = onnx.parser.parse_model(f"{header} g (int64[2, 4] x) => (y) {{ {body} }}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in STORED.items() if name in body
    )
    return model


def second(batch):
    return np.asarray(batch)[1]


PAIR = np.stack([IDS, IDS])
TRANSFORMED = {
    "jit": lambda f: jax.jit(f)(IDS),
    "closed over": lambda f: jax.jit(lambda: f(IDS))(),
    "vmap": lambda f: second(jax.vmap(f)(PAIR)),
    "vmap of jit": lambda f: second(jax.vmap(jax.jit(f))(PAIR)),
    "scan": lambda f: second(jax.lax.scan(lambda _, x: (None, f(x)), None, PAIR)[1]),
    "grad of jit": lambda f: jax.grad(lambda w: (w, jax.jit(f)(IDS)), has_aux=True)(1.0)[1],
}


@pytest.mark.parametrize("transformed", TRANSFORMED.values(), ids=TRANSFORMED)
@pytest.mark.parametrize(
    "body",
    [
        "p = Mul(x, prime) y = Mod(p, rows)",
        "p = Add(x, huge) q = CumSum(p, one) y = Div(q, rows)",
        "p = Mul(x, x) q = Div(p, prime) y = ReduceSum(q, axes)",
        "p = Mul(x, prime) y = ArgMax<axis = 1>(p)",
        "p = Mul(x, prime) y = ArgMin<axis = 1>(p)",
        "p = Mul(x, prime) q = Transpose(p) r = Mod(x, rows) y = MatMul(r, q)",
        "f = Cast<to = 1>(x) g = Add(f, f) p = Cast<to = 7>(g) y = Max(p, huge)",
        "p = Mul(x, prime) r = Mod(x, one) y = GatherElements<axis = 1>(p, r)",
        """y = Loop(rows, , x) <body = b (int64 i, bool c, int64[2, 4] s) => (bool d, int64[2, 4] t)
           { d = Identity(c) t = Add(s, s) }>""",
    ],
)
def test_integers_keep_64_bits(body, transformed):
    model = npu.load(network(body), precision="reference")
    actual = transformed(lambda x: model.apply({}, x)["y"])
    assert_close(actual, run_onnxruntime(network(body), {"x": IDS})["y"])


def test_the_gradient_goes_to_the_rows_that_a_hash_picks():
    model = npu.load(network("p = Mul(x, prime) r = Mod(p, rows) y = Gather(table, r)"))
    slope = jax.grad(lambda params, x: model.apply(params, x)["y"].sum())
    counts = np.bincount((IDS * 1_000_003 % 13).ravel(), minlength=13).tolist()
    for run in slope, jax.jit(slope):
        assert run(model.params, IDS)["table"][:, 0].tolist() == counts
    batched = jax.jit(jax.vmap(slope, (None, 0)))(model.params, PAIR)
    assert batched["table"][1, :, 0].tolist() == counts


def test_positions_from_a_mask_as_roberta_and_gpt2_make_them():
    body = """is_pad = Equal(x, one) is_word = Not(is_pad) mask = Cast<to = 7>(is_word)
        count = CumSum(mask, one) kept = Mul(count, mask) at = Add(kept, one)
        y = Gather(table, at)"""
    model = npu.load(network(body), precision="reference")
    actual = jax.jit(model.apply)(model.params, jnp.asarray(IDS))["y"]
    assert_close(actual, run_onnxruntime(network(body), {"x": IDS})["y"])


@pytest.mark.parametrize("options", [{"tiles": 2}, {"devices": 2}])
def test_a_plan_keeps_them_too(options):
    model = npu.load(network("p = Mul(x, prime) y = Mod(p, rows)"))
    plan = make_plan(model, IDS, **options)
    actual = jax.jit(plan.run)(IDS)["y"]
    assert actual.tolist() == (IDS * 1_000_003 % 13).tolist()


def test_float64_is_refused():
    model = npu.load(network("y = Cast<to = 11>(x)"))
    with pytest.raises(npu.NpuEmuError, match="x64"):
        jax.jit(model.apply)({}, IDS)
