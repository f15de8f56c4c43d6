"""Transformer kernels in NumPy as a kernel writer would make them, with bugs to switch on.

Each family has its formula as a user's operator, and a forward and a backward kernel. A kernel
takes `how`, the name of a bug or of another right way to compute, and works in float32 with 16-bit
operands. The bugs follow the operators' formulas and the kinds that public bug reports show: tails,
strides, padded lengths, head maps, masks, lost terms and narrow sums.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from npu_emu import ops

F32 = np.float32
EPSILON, LANES, ROWS, KEYS = 1e-6, 64, 8, 32


def rounder(dtype):
    return lambda x: np.asarray(x).astype(dtype).astype(F32)


def kernel(function):
    """Widens the operands, hands over a function that rounds, and rounds the results."""

    def run(how, *operands):
        dtype = operands[0].dtype
        with np.errstate(all="ignore"):
            results = function(how, rounder(dtype), *(x.astype(F32) for x in operands))
            return tuple(np.asarray(y).astype(dtype) for y in results)

    return run


def stepper(how, narrow):
    return narrow if how == "16-bit steps" else lambda x: x


def padded(length, block):
    return -(-length // block) * block


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def running_sum(terms, narrow):
    """Along the first axis, in a 16-bit accumulator."""
    total = np.zeros_like(terms[0])
    for term in terms:
        total = narrow(total + term)
    return total


# Norms


@dataclass(frozen=True)
class UserRmsNorm(ops.Op):
    def compute(self, x, gamma):
        return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + EPSILON) * gamma[None]


def rms_statistic(how, narrow, x):
    width = x.shape[-1]
    squares = x * x
    if how == "sum without its tail":
        squares = squares[:, : width // LANES * LANES]
    total = squares.sum(-1, keepdims=True)
    if how == "16-bit accumulator":
        total = running_sum(squares.T, narrow)[:, None]
    mean = total / (padded(width, LANES) if how == "padded length" else width)
    if how == "epsilon outside the root":
        return 1 / (np.sqrt(mean) + F32(EPSILON))
    return 1 / np.sqrt(mean + F32({"no epsilon": 0, "epsilon of 1e-5": 1e-5}.get(how, EPSILON)))


@kernel
def rms_norm(how, narrow, x, gamma):
    step, rstd = stepper(how, narrow), rms_statistic(how, narrow, x)
    if how == "stale statistic in the tail":
        first = len(x) // ROWS * ROWS
        rstd[first:] = rstd[first - ROWS : len(x) - ROWS]
    y = step(x * step(rstd)) * (1 + gamma if how == "gamma plus one" else gamma)
    if how == "row overruns into the next":
        y[1:, 0] = 0
    return (y,)


@kernel
def rms_norm_grad(how, narrow, x, gamma, dy):
    step, rstd = stepper(how, narrow), rms_statistic(how, narrow, x)
    h, g, width = step(x * step(rstd)), step(dy * gamma), x.shape[-1]
    terms = step((dy if how == "mean term without gamma" else g) * h)
    if how == "mean term without its tail":
        terms = terms[:, : width // LANES * LANES]
    length = padded(width, LANES) if how == "mean term over padded length" else width
    mean = step(terms.sum(-1, keepdims=True) / length) * (how != "no mean term")
    rows = step(dy * (x if how == "dgamma from raw x" else h))
    if how == "dgamma without tail rows":
        rows = rows[: len(x) // ROWS * ROWS]
    if how == "dgamma overwritten by each core":
        rows = rows[-ROWS:]
    dgamma = running_sum(rows, narrow) if how == "dgamma summed in 16 bits" else rows.sum(0)
    return step(g - step(h * mean)) * step(rstd), dgamma


@dataclass(frozen=True)
class UserLayerNorm(ops.Op):
    def compute(self, x, gamma, beta):
        centred = x - jnp.mean(x, -1, keepdims=True)
        variance = jnp.mean(centred * centred, -1, keepdims=True)
        return centred * jax.lax.rsqrt(variance + EPSILON) * gamma[None] + beta[None]


def standardised(how, x):
    width, mean = x.shape[-1], x.mean(-1, keepdims=True)
    total = np.square(x - mean).sum(-1, keepdims=True)
    if how == "padding lanes in the variance":
        total += (padded(width, LANES) - width) * mean**2
    if how == "variance from raw moments":
        total = (x * x).sum(-1, keepdims=True) - width * mean**2
    rstd = 1 / np.sqrt(total / (width - (how == "unbiased variance")) + F32(EPSILON))
    return (x - mean) * rstd, rstd


@kernel
def layer_norm(how, narrow, x, gamma, beta):
    step, (h, _) = stepper(how, narrow), standardised(how, x)
    if how == "beta before gamma":
        return ((h + beta) * gamma,)
    return (step(step(h) * gamma) + beta,)


@kernel
def layer_norm_grad(how, narrow, x, gamma, beta, dy):
    step, (h, rstd) = stepper(how, narrow), standardised(how, x)
    h, g = step(h), step(dy * gamma)
    shift = g.mean(-1, keepdims=True) * (how != "no mean of dy")
    slope = (g * h).mean(-1, keepdims=True) * (how != "no variance term")
    dbeta = (g if how == "dbeta times gamma" else dy).sum(0)
    return step(step(g - shift) - step(h * slope)) * rstd, (dy * h).sum(0), dbeta


# Activations


@dataclass(frozen=True)
class UserSwiGlu(ops.Op):
    def compute(self, x):
        a, b = jnp.split(x, 2, -1)
        return jax.nn.silu(a) * b


@kernel
def swiglu(how, narrow, x):
    step, (a, b) = stepper(how, narrow), np.split(x, 2, -1)
    if how == "halves swapped":
        a, b = b, a
    if how == "second half at an aligned offset":
        b = np.roll(x, -padded(a.shape[-1], 16), -1)[:, : a.shape[-1]]
    gate = np.exp(a) / (1 + np.exp(a)) if how == "exponential that overflows" else sigmoid(a)
    y = step(a * step(gate)) * b
    if how == "tail columns not written":
        y[:, y.shape[-1] // LANES * LANES :] = 0
    return (y,)


@kernel
def swiglu_grad(how, narrow, x, dy):
    step, (a, b) = stepper(how, narrow), np.split(x, 2, -1)
    s = step(sigmoid(a))
    slopes = {"no product rule": s, "sign of the inner term": s * (1 - a * (1 - s))}
    da = step(dy * b) * step(slopes.get(how, s * step(1 + step(a * step(1 - s)))))
    db = dy * (s if how == "db without a" else step(a * s))
    return (np.concatenate([db, da] if how == "gradient halves swapped" else [da, db], -1),)


@dataclass(frozen=True)
class UserGelu(ops.Op):
    def compute(self, x):
        return jax.nn.gelu(x, approximate=True)


def gelu_gate(how, x):
    cubic = F32(0.44715 if how == "mistyped cubic constant" else 0.044715)
    inner = F32(math.sqrt(8 / math.pi)) * (x + cubic * x**3)
    if how == "erf for tanh":
        return F32(0.5) * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))
    return sigmoid(F32(1.702) * x if how == "FastGelu for Gelu" else inner)


@kernel
def gelu(how, narrow, x):
    return (x * stepper(how, narrow)(gelu_gate(how, x)),)


@kernel
def gelu_grad(how, narrow, x, dy):
    step, s = stepper(how, narrow), gelu_gate(how, x)
    power = 1 if how == "cubic derivative without its 3" else 3
    inner = F32(math.sqrt(8 / math.pi)) * (1 + F32(power * 0.044715) * x * x)
    return (dy * step(step(s) + step(x * s * (1 - s) * inner)),)


# Rotary embedding, on (B, S, N, D)


@dataclass(frozen=True)
class UserRotary(ops.Op):
    def compute(self, x, cos, sin):
        low, high = jnp.split(x, 2, -1)
        return x * cos + jnp.concatenate([-high, low], -1) * sin


def rotated(how, x):
    if how == "interleaved for half":
        return np.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)
    low, high = np.split(x, 2, -1)
    return np.concatenate([high if how == "no minus" else -high, low], -1)


@kernel
def rotary(how, narrow, x, cos, sin):
    step = stepper(how, narrow)
    if how == "position off by one":
        cos, sin = np.roll(cos, 1, 1), np.roll(sin, 1, 1)
    y = step(x * cos) + step(rotated(how, x) * sin)
    if how == "in place":
        half = x.shape[-1] // 2
        y[..., half:] = x[..., half:] * cos[..., half:] + y[..., :half] * sin[..., half:]
    if how == "last head skipped":
        y[:, :, -1] = x[:, :, -1]
    return (y,)


@kernel
def rotary_grad(how, narrow, x, cos, sin, dy):
    step = stepper(how, narrow)
    turned = rotated(how, dy) * sin if how == "sin not rotated" else rotated(how, step(dy * sin))
    dx = step(dy * cos) + (turned if how == "forward rotation" else -turned)
    heads = slice(1) if how == "tables from one head" else slice(None)
    dcos, dsin = (step(dy * z)[:, :, heads].sum(2, keepdims=True) for z in (x, rotated(how, x)))
    return dx, dcos, dsin


# Causal attention with grouped heads, on (B, N, S, D). The last query sees the last key.


@dataclass(frozen=True)
class UserAttention(ops.Op):
    unit = "cube"

    def compute(self, q, k, v):
        k, v = (jnp.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
        scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
        rows, keys = scores.shape[-2:]
        seen = jnp.tri(rows, keys, keys - rows, dtype=bool)[None, None]
        return jax.nn.softmax(jnp.where(seen, scores, -jnp.inf), -1) @ v


def for_each_query_head(how, q, x):
    heads = np.arange(q.shape[1])
    interleaved = how == "heads grouped by remainder"
    return x[:, heads % x.shape[1] if interleaved else heads // (q.shape[1] // x.shape[1])]


def masked_scores(how, narrow, q, k):
    (rows, depth), keys = q.shape[-2:], k.shape[-2]
    scale = F32((padded(depth, 16) if how == "scale of the padded depth" else depth) ** -0.5)
    if how == "queries scaled first":
        scores = narrow(q * scale) @ k.swapaxes(-1, -2)
    else:
        scores = q @ k.swapaxes(-1, -2) * scale
    i, j = np.ogrid[:rows, :keys]
    last = i + (0 if how == "mask aligned at the top left" else keys - rows)
    last = last + {"mask one too wide": 1, "mask one too narrow": -1}.get(how, 0)
    if how == "mask too wide in the tail block":
        last = last + (j >= keys // KEYS * KEYS)
    if how == "tail keys dropped":
        last = np.minimum(last, keys // KEYS * KEYS - 1)
    return np.where(j <= last, scores, F32(-3e38)), scale


def online_softmax(how, narrow, q, k, v):
    """The output, and the logarithm of each row's sum of exponentials."""
    scores, _ = masked_scores(how, narrow, q, k)
    peak, total = np.full((*q.shape[:-1], 1), -np.inf, F32), F32(0)
    out = np.zeros((*q.shape[:-1], v.shape[-1]), F32)
    block = k.shape[-2] if how == "one block" else KEYS
    for first in range(0, k.shape[-2], block):
        s = scores[..., first : first + block]
        new = np.maximum(peak, s.max(-1, keepdims=True)) * (how != "no maximum subtracted")
        p, decay = np.exp(s - new), np.exp(peak - new)
        total = total * (1 if how == "sum not rescaled" else decay) + p.sum(-1, keepdims=True)
        out *= 1 if how == "output not rescaled" else decay
        out, peak = out + narrow(p) @ v[..., first : first + block, :], new
    return out / total, peak + np.log(total)


@kernel
def attention(how, narrow, q, k, v):
    k, v = (for_each_query_head(how, q, x) for x in (k, v))
    out, _ = online_softmax(how, narrow, q, k, v)
    if how == "written as BSND":
        out = out.swapaxes(1, 2).reshape(out.shape)
    if how == "last head reads the first":
        out[:, -1] = online_softmax(how, narrow, q[:, -1:], k[:, :1], v[:, :1])[0][:, 0]
    return (out,)


@kernel
def attention_grad(how, narrow, q, k, v, dy):
    groups = k.shape[1]
    k, v = (for_each_query_head("", q, x) for x in (k, v))
    out, lse = online_softmax(how if how in ATTENTION_WAYS else "", narrow, q, k, v)
    scores, scale = masked_scores(how, narrow, q, k)
    p = np.exp(scores - (narrow(lse) if how == "logsumexp kept in 16 bits" else lse))
    delta = (narrow(out) * dy).sum(-1, keepdims=True) * (how != "no delta")
    if how == "delta of the first head":
        delta = delta[:, :1]
    ds = narrow(p * (dy @ v.swapaxes(-1, -2) - delta))
    dq = ds @ k * scale
    if how == "dq overwritten by each block":
        dq = ds[..., :KEYS] @ k[..., :KEYS, :] * scale
    rows = q.shape[-2] // KEYS * KEYS if how == "tail queries dropped" else None
    dk = ds[..., :rows, :].swapaxes(-1, -2) @ q[..., :rows, :]
    dv = narrow(p)[..., :rows, :].swapaxes(-1, -2) @ dy[..., :rows, :]

    def by_group(x):
        x = x.reshape(len(x), groups, -1, *x.shape[2:])
        return x[:, :, -1] if how == "group not summed" else x.sum(2)

    return dq, by_group(dk) * (1 if how == "dk without the scale" else scale), by_group(dv)


ATTENTION_WAYS = ("", "one block", "queries scaled first")


class Family(NamedTuple):
    """`right` names the ways in which both kernels are right."""

    op: ops.Op
    shapes: tuple[tuple[int, ...], ...]
    forward: Callable
    backward: Callable
    forward_bugs: tuple[str, ...]
    backward_bugs: tuple[str, ...]
    right: tuple[str, ...] = ("", "16-bit steps")


FAMILIES = {
    "rms_norm": Family(
        UserRmsNorm(),
        ((133, 200), (200,)),
        rms_norm,
        rms_norm_grad,
        (
            "no epsilon",
            "epsilon outside the root",
            "epsilon of 1e-5",
            "padded length",
            "sum without its tail",
            "16-bit accumulator",
            "stale statistic in the tail",
            "gamma plus one",
            "row overruns into the next",
        ),
        (
            "no mean term",
            "mean term without gamma",
            "mean term without its tail",
            "mean term over padded length",
            "dgamma from raw x",
            "dgamma without tail rows",
            "dgamma overwritten by each core",
            "dgamma summed in 16 bits",
        ),
    ),
    "layer_norm": Family(
        UserLayerNorm(),
        ((37, 120), (120,), (120,)),
        layer_norm,
        layer_norm_grad,
        ("padding lanes in the variance", "unbiased variance", "beta before gamma"),
        ("no mean of dy", "no variance term", "dbeta times gamma"),
        ("", "16-bit steps", "variance from raw moments"),
    ),
    "swiglu": Family(
        UserSwiGlu(),
        ((37, 144),),
        swiglu,
        swiglu_grad,
        (
            "halves swapped",
            "second half at an aligned offset",
            "exponential that overflows",
            "tail columns not written",
        ),
        ("no product rule", "sign of the inner term", "db without a", "gradient halves swapped"),
    ),
    "gelu": Family(
        UserGelu(),
        ((37, 75),),
        gelu,
        gelu_grad,
        ("mistyped cubic constant", "FastGelu for Gelu", "erf for tanh"),
        ("cubic derivative without its 3",),
    ),
    "rotary": Family(
        UserRotary(),
        ((1, 21, 3, 24), (1, 21, 1, 24), (1, 21, 1, 24)),
        rotary,
        rotary_grad,
        (
            "interleaved for half",
            "no minus",
            "position off by one",
            "in place",
            "last head skipped",
        ),
        ("forward rotation", "sin not rotated", "tables from one head"),
    ),
    "attention": Family(
        UserAttention(),
        ((1, 4, 70, 24), (1, 2, 75, 24), (1, 2, 75, 24)),
        attention,
        attention_grad,
        (
            "mask one too wide",
            "mask one too narrow",
            "mask aligned at the top left",
            "tail keys dropped",
            "heads grouped by remainder",
            "scale of the padded depth",
            "no maximum subtracted",
            "sum not rescaled",
            "output not rescaled",
            "written as BSND",
            "last head reads the first",
        ),
        (
            "no delta",
            "delta of the first head",
            "dk without the scale",
            "group not summed",
            "dq overwritten by each block",
            "tail keys dropped",
            "tail queries dropped",
            "mask one too narrow",
            "mask too wide in the tail block",
            "logsumexp kept in 16 bits",
        ),
        ATTENTION_WAYS,
    ),
}
