"""Cuts along the axis that an operator normalises."""

import jax
import numpy as np
import pytest

import npu_emu as npu
from npu_emu import ops, tiling
from npu_emu.layout import TensorDesc, pack, unpack
from npu_emu.ops.nn import layer_norm
from tests.support.oracle import assert_close, normal
from tests.tiling.networks import transformer_block

X, GAMMA, BETA = normal(5, 70) + 100, normal(70), normal(1, 70)[0] + 1
Q, K, V = (normal(1, 2, length, 16) for length in (40, 70, 70))
CAUSAL = np.triu(np.ones((2048, 2048), bool), 1)
FLASH = ops.FlashAttentionScore(2, "BNSD", scale_value=0.5, sparse_mode=3)
FLASH_INPUTS = {"query": Q, "key": K, "value": V[..., ::-1], "atten_mask": CAUSAL}


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def rms_norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * GAMMA


WIDE = X.astype(float)
MASKED = np.where(np.arange(70) < 32, -np.inf, X).astype("f")
CASES = {
    "softmax": (ops.SoftmaxV2(), [pack(MASKED, "FRACTAL_NZ")], softmax(MASKED.astype(float))),
    "layer_norm": (
        ops.LayerNorm(),
        [X - 90, GAMMA, BETA],
        (WIDE - WIDE.mean(-1, keepdims=True)) / WIDE.std(-1, keepdims=True) * GAMMA + BETA,
    ),
    "rms_norm": (ops.RmsNorm(), [X, GAMMA], rms_norm(WIDE)),
    "add_rms_norm": (ops.AddRmsNorm(), [X, X[::-1], GAMMA], rms_norm(WIDE + WIDE[::-1])),
    "onnx_rms_norm": (layer_norm.RMSNormalization(), [X, GAMMA], rms_norm(WIDE)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_row_in_tiles_is_normalised_as_a_whole(name):
    op, inputs, expected = CASES[name]
    report = npu.check_tiling(op, inputs, sizes={"K": 32})
    assert (report.ok, report.plan.node().counts) == (True, {"K": 3})
    assert_close(unpack(report.outputs[0]), expected.astype("f"))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "how",
    [{"sizes": {"K": 32}}, {"devices": {"a": 2, "b": 2}, "shards": {"a": 0, "b": "K"}}],
    ids=["tiles", "mesh"],
)
def test_its_gradient_is_that_of_the_whole(name, how):
    op, (x, *rest), _ = CASES[name]
    plan, weights = tiling.make_plan(op, [x, *rest], **how), normal(5, 70)

    def gradient(run):
        return jax.jit(jax.grad(lambda x: (unpack(run([x, *rest])[0]) * weights).sum()))(x)

    def listed(run):
        return lambda inputs: y if isinstance(y := run(inputs), tuple) else (y,)

    tiled, whole = gradient(listed(plan.run)), gradient(listed(lambda inputs: op(*inputs)))
    jax.tree.map(assert_close, tiled, whole)


def test_flash_attention_is_stated_run_and_checked():
    report = npu.check_tiling(FLASH, FLASH_INPUTS, levels={"L1": {"S": 32, "K": 48}})
    allowed = np.arange(70)[None] <= np.arange(40)[:, None] + 30
    expected = softmax(np.where(allowed, 0.5 * Q.astype(float) @ K.mT, -np.inf)) @ V[..., ::-1]
    assert (report.ok, report.plan.node().counts) == (True, {"N": 2, "S": 2, "K": 2})
    assert_close(unpack(report.outputs[-1]), expected.astype("f"))


def test_flash_attention_is_costed():
    def figures(rows, keys, **more):
        inputs = [TensorDesc((1, 8, 4096, 128), "float16")] * 3
        levels = {"L1": {"S": rows, "K": keys}} | more
        return (
            tiling.make_plan(ops.FlashAttentionScore(8, "BNSD"), inputs, levels=levels)
            .node()
            .figures
        )

    usual = figures(128, 1024, UB={"S": 8}, L0={"K": 128})
    assert usual.buffers["UB"] == {"scores": 3 * 4 * 8 * 1024, "output": 32768, "statistics": 24576}
    assert sum(usual.buffers["L1"].values()) == 2 * (128 * 128 + 2 * 128 * 128 + 2 * 128 * 128)
    assert usual.fits
    assert not figures(128, 1024, UB={"S": 16}).fits
    assert usual.microseconds < figures(128, 128).microseconds < figures(64, 128).microseconds


def test_a_model_keeps_its_rows_whole_unless_a_node_is_named():
    model, inputs = transformer_block()
    model = npu.load(model)
    assert not tiling.make_plan(model, inputs, sizes={"K": 16}).node("norm").counts
    assert tiling.make_plan(model, inputs, sizes={"K": 16}, nodes=["norm"]).node().counts
