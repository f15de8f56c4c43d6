"""A chip's fp16 arithmetic in NumPy, on which the tests write out the kernels' steps."""

from dataclasses import dataclass

import numpy as np

import npu_emu as npu
from tests.support.nodes import one_node

SOCS = {
    "310": "Ascend310",
    "310P": "Ascend310P3",
    "310B": "Ascend310B1",
    "910": "Ascend910A",
    "910B": "Ascend910B1",
}
PRECISE, FAST = "high_precision", "high_performance"

_BITS = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
EVERY_HALF = _BITS[np.isfinite(_BITS)]


@dataclass(frozen=True)
class Half:
    """`h(x)` rounds to fp16 as the chip does, and gives float64."""

    chip: str

    def __call__(self, x):
        x = np.asarray(x, np.float64)
        if self.chip != "910B":
            x = np.clip(np.nan_to_num(x, nan=0), -65504, 65504)
        with np.errstate(over="ignore"):
            return x.astype(np.float16).astype(np.float64)

    def refined(self, x):
        found = self(estimate(x))
        for _ in range(1 if self.chip in ("310", "310B") else 2):
            found = self(found * self(2 - self(x * found)))
        return found

    def tree(self, x):
        """The sum of the last axis, which stays."""
        while x.shape[-1] > 1:
            x = np.concatenate([x, np.zeros((*x.shape[:-1], x.shape[-1] % 2))], -1)
            x = self(x[..., ::2] + x[..., 1::2])
        return x


def estimate(x):
    """Nine bits of 1 / x, taken at the middle of the 256th of an octave in which x lies."""
    mantissa, exponent = np.frexp(np.abs(x))
    middle = (np.floor(mantissa * 512) + 0.5) / 512
    found = np.copysign(np.ldexp(np.rint(256 / middle) / 256, -exponent), x)
    return np.where(np.isfinite(x) & (x != 0), found, 1 / x)


def estimate_rsqrt(x):
    mantissa, exponent = np.frexp(x)
    middle = (np.floor(mantissa * 256) + 0.5) / 256 / (1 + exponent % 2)
    found = np.ldexp(np.rint(256 / np.sqrt(middle)) / 256, -((exponent + 1) // 2))
    return np.where(x > 0, found, 1 / np.sqrt(x))


def load(model, chip, mode=None, **options):
    """`mode` is that of the node called "node"."""
    return npu.load(model, SOCS[chip], implementation_modes=mode and {"node": mode}, **options)


def on_chip(chip, op_type, *operands, mode=None, opset=17, precision="force_fp16", **attributes):
    """The first output of one node, in float64."""
    model, inputs = one_node(op_type, opset, *operands, **attributes)
    [first, *_] = load(model, chip, mode, precision=precision)(inputs).values()
    return first.astype(np.float64)


def under(reading, model):
    """A loaded model under the other reading of an open fact."""
    return npu.Model(model.compiler.retarget(model.compiler.options.target.under(reading)))


def halves(*shape, scale=1.0, shift=0.0, seed=0):
    """Seeded normal values."""
    drawn = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return (drawn * scale + shift).astype(np.float16)


def assert_takes_steps(actual, steps, once=None, share=0.002):
    """`actual` has the bits of `steps`, which are not those of the formula rounded `once`.

    float32 is not exact, so a `share` of the elements may lie on the other side of a rounding. The
    steps must differ from the formula in several times as many.
    """
    actual = np.asarray(actual, np.float64)
    assert actual.shape == steps.shape

    def differing(other):
        return np.mean((other != steps) & ~(np.isnan(other) & np.isnan(steps)))

    assert differing(actual) <= share
    if share:
        scale = np.abs(steps[np.isfinite(steps)])
        np.testing.assert_allclose(actual, steps, rtol=4e-3, atol=2e-3 * np.median(scale) + 1e-7)
    if once is not None:
        assert differing(once) > 4 * share
