"""Huawei's three public acceptance standards. docs/judging.md states them."""

import math
from typing import Any, NamedTuple

import numpy as np

from npu_emu.checks.distances import gap, magnitude, spacing
from npu_emu.checks.judging.expectation import Expectation
from npu_emu.checks.judging.rules import Figure, Judgement
from npu_emu.errors import require, unknown


class _Limits(NamedTuple):
    """The first three belong to standard A, and the others to B."""

    rtol: float
    atol: float
    cap: float
    threshold: float
    small: float
    small_error: float


_LIMITS = {
    "float16": _Limits(2**-9, 2**-9, 0.1, 2**-10, 2**-11, 2**-16),
    "bfloat16": _Limits(2**-6, 2**-6, 1, 2**-7, 2**-8, 2**-16),
    "float32": _Limits(2**-10, 2**-16, 0.01, 2**-13, 2**-14, 2**-30),
    "hf32": _Limits(2**-9, 2**-10, 0.1, 2**-11, 2**-12, 2**-28),
}
_NO_REFERENCE = (
    "There is no float64 result here, so standard {} takes the rounded one for the exact one, and "
    "allows nothing for a second device's errors."
)
_Found = tuple[list[Figure], np.ndarray]


class _Errors:
    """Those of one result against the exact one."""

    def __init__(self, result: np.ndarray, expectation: Expectation, limits: _Limits) -> None:
        exact, self.sizes = expectation.exact, magnitude(expectation.exact)
        self.absolute = gap(result, exact)
        self.relative = self.absolute / (self.sizes + 1e-7)
        self.ulps = self.absolute / spacing(exact, expectation.desc.dtype)
        self.is_small = np.isfinite(self.absolute) & (self.sizes < limits.small)
        self.bad_small = self.is_small & (self.absolute > limits.small_error)
        self.bias = abs(int((result > exact).sum()) - int((result < exact).sum())) / exact.size


def as_standard(given: Any) -> str | None:
    if given is not None and not (isinstance(given, str) and given.upper() in _STANDARDS):
        raise unknown("standard", given, _STANDARDS)
    return given and given.upper()


@np.errstate(all="ignore")
def by_standard(standard: str, actual: np.ndarray, expectation: Expectation) -> Judgement:
    """The emulated result stands in for the CPU run of B, and for the second device of C."""
    exact, emulated, dtype = expectation.exact, expectation.emulated, expectation.desc.dtype
    require(dtype.name in _LIMITS, f"standard {standard} covers fp16, bf16 and fp32, not {dtype}")
    if not exact.size:
        return Judgement([], exact, np.zeros(exact.shape, bool))
    limits = _LIMITS["hf32" if expectation.hf32 else dtype.name]
    own = _Errors(actual, expectation, limits)
    peer = None if emulated is None else _Errors(emulated, expectation, limits)
    rules, wrong = _STANDARDS[standard](own, peer, limits, dtype)
    rules = [Figure(f"standard {standard}: {r.name}", r.value, r.limit, r.ok) for r in rules]
    notes = [] if peer else [_NO_REFERENCE.format(standard)]
    if all(rule.ok for rule in rules):
        return Judgement(rules, exact, np.zeros(exact.shape, bool), notes=notes)
    if peer and not all(rule.ok for rule in _STANDARDS[standard](peer, peer, limits, dtype)[0]):
        notes.append(f"npu_emu's own result fails standard {standard} on these inputs too.")
    wrong = wrong if wrong.any() else own.relative >= own.relative.max() / 2
    return Judgement(rules, exact, wrong, notes=notes)


def _open_source(own: _Errors, _: _Errors | None, limits: _Limits, dtype: np.dtype) -> _Found:
    outside = own.absolute > limits.atol + limits.rtol * own.sizes
    over_cap = np.minimum(own.absolute / limits.cap, own.ulps / 32)
    return [
        Figure.at_most("the share of elements outside atol + rtol |g|", outside.mean(), 0.01),
        Figure.at_most("the largest error over its cap", over_cap.max(), 1),
    ], outside | (over_cap > 1)


def _benchmark(own: _Errors, peer: _Errors | None, limits: _Limits, dtype: np.dtype) -> _Found:
    def over(relative: np.ndarray) -> list[Figure]:
        mean, peak = relative.sum() / max(relative.size, 1), relative.max(initial=0)
        return [
            _below("the mean relative error", mean, limits.threshold),
            _below("the largest relative error", peak, 10 * limits.threshold),
        ]

    rules, wrong = over(own.relative), ~own.is_small & (own.relative >= 10 * limits.threshold)
    if all(rule.ok for rule in rules):
        return rules, wrong
    most = 2 * max(int(peer.bad_small.sum()) if peer else 0, 1)
    small = Figure.at_most("the count of small values that are off", own.bad_small.sum(), most)
    return [*over(own.relative[~own.is_small]), small], wrong | (own.bad_small & (not small.ok))


def _msprobe(own: _Errors, peer: _Errors | None, limits: _Limits, dtype: np.dtype) -> _Found:
    steps, most = (1, 0.001) if dtype.itemsize == 2 else (32, 0.05)
    far = own.ulps > steps
    # A share that equals the other device's must pass, or no device would agree with itself.
    others = (peer.ulps > steps).mean() if peer else 0
    ok = far.mean() < most or far.mean() <= others or (steps > 1 and own.ulps.mean() < 64)
    name = f"the share of elements over {steps} ulp off"
    rules = [Figure(name, float(far.mean()), float(max(most, others)), bool(ok))]
    if peer:
        ours, theirs = _figures(own), _figures(peer)
        # Below these, the other device's figures are chance.
        least = {"count of small values that are off": 1, "error bias": 2 / math.sqrt(far.size)}
        for name, value in ours.items():
            ratio = value and np.float64(value) / max(theirs[name], least.get(name, 0))
            limit = 10 if name == "largest relative error" else 2
            rules.append(Figure.at_most(f"the {name} over the other device's", ratio, limit))
    return rules, far


def _figures(errors: _Errors) -> dict[str, float]:
    relative = errors.relative[~errors.is_small]
    return {
        "largest relative error": relative.max(initial=0),
        "mean relative error": relative.sum() / max(relative.size, 1),
        "RMS error": np.sqrt(np.square(errors.absolute).mean()),
        "count of small values that are off": errors.bad_small.sum(),
        "error bias": errors.bias,
    }


def _below(name: str, value: float, limit: float) -> Figure:
    return Figure(name, float(value), limit, bool(value < limit))


_STANDARDS = {"A": _open_source, "B": _benchmark, "C": _msprobe}
