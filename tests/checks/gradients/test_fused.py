"""Backward kernels of norms and attention."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import npu_emu as npu
from npu_emu import ops
from tests.support import kernels
from tests.support.oracle import normal

BF16 = ml_dtypes.bfloat16
ATTENTION = kernels.UserAttention()


def operands(deviation):
    shapes = (1, 2, 40, 16), (1, 1, 40, 16), (1, 1, 40, 16)
    sizes = enumerate(zip((deviation, deviation, 1), shapes))
    return [(size * normal(*shape, seed=seed)).astype(BF16) for seed, (size, shape) in sizes]


def check(how, deviation=1, subject=ATTENTION, **options):
    backward = partial(kernels.attention_grad, how)
    return npu.check_gradients(subject, operands(deviation), backward, **options)


def numpy_attention(q, k, v):
    scores = np.where(np.tri(40, dtype=bool), np.asarray(q) @ k.swapaxes(-1, -2) / 4, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights @ v / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize("subject", [ATTENTION, numpy_attention], ids=["jax", "numpy"])
def test_sharp_scores_are_neither_faults_nor_kinks(subject):
    report = check("", 4, subject)
    assert (report.ok, report.set_aside) == (True, 0)
    assert not check("no delta", 4, subject).ok


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("tail keys dropped", "a tail tile (32 to 39 on axis 2), is wrong, and it is all zeros"),
        ("no delta", "a missing term"),
        ("dk without the scale", "a constant factor"),
        ("mask one too narrow", "a mask that is off by one"),
    ],
)
def test_the_cause_is_named(how, words):
    [fault] = [result.fault for result in check(how).failures if result.input == "k"]
    assert words in fault.cause


def test_a_search_does_not_call_a_lost_tail_one_element():
    causes = [f.fault.cause for f in check("tail keys dropped", subject=numpy_attention).failures]
    assert "tail tile (32 to 39 on axis 2)" in causes[-1]
    assert not any("one element" in (cause or "") for cause in causes)


def test_a_lost_block_of_a_sparse_gradient_is_named():
    def corner(x):
        return np.square(np.asarray(x)[..., :2, :2])

    def backward(x, dy):
        dx = np.zeros_like(x)
        dx[:, :16, :2, :2] = (2 * x[..., :2, :2] * dy)[:, :16]
        return dx

    [failure] = npu.check_gradients(corner, [normal(1, 20, 10, 14)], backward).failures
    assert "the last channel block" in failure.fault.cause


@pytest.mark.slow
def test_the_mean_term_of_a_long_row_shows():
    inputs = [normal(2, 16384).astype(BF16), np.ones(16384, BF16)]
    for seed, how in enumerate(["", "no mean term", "no mean term", "no mean term"]):
        backward = partial(kernels.rms_norm_grad, how)
        assert npu.check_gradients(kernels.UserRmsNorm(), inputs, backward, seed=seed).ok == (
            not how
        )


def test_stated_intermediates_move_the_bound():
    assert not check("", 4, intermediates="none").ok
    assert check("", 4, intermediates=["operands"]).ok
    with pytest.raises(npu.NpuEmuError, match="cannot be followed"):
        check("", subject=numpy_attention, intermediates="none")


def test_a_standard_decides_and_says_which_rule_failed():
    assert "meet standard A" in str(check("", standard="A"))
    report = check("no delta", standard="A")
    assert "fails standard A" in str(report)
    assert "outside atol + rtol |g| is" in str(report)
    assert "a missing term" in report.failures[0].fault.cause


def test_a_standard_for_a_numpy_function():
    def check_factor(factor):
        def backward(x, dy):
            return (factor * dy * np.cos(x.astype("f"))).astype("e")

        inputs = [normal(90, dtype=np.float16)]
        return npu.check_gradients(lambda x: np.sin(np.asarray(x)), inputs, backward, standard="B")

    assert check_factor(1).ok
    assert not check_factor(1.002).ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"standard": "A"}, "give it as backward="),
        ({"intermediates": "none"}, "give it as backward="),
        ({"standard": "A", "rtol": 0.1, "backward": print}, "leave out"),
        ({"standard": 1, "backward": print}, "unknown standard"),
    ],
)
def test_bad_demands(options, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        npu.check_gradients(ops.Relu(), [normal(3)], **options)
