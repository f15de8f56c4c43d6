"""Logits that a mask has pushed far down. How far does not matter, and must not set the scale."""

import numpy as np

from npu_emu.checks.metrics import as_numbers

_LEAST_FILL = 1e4
# What models write for minus infinity.
_FILLS = np.array([*10.0 ** np.arange(4, 39), 65504, 2.0**32, np.finfo(np.float32).max])
# A fill may have been rounded to bf16, and the logit may have been added to it.
_ROUNDING, _LOGIT_SHARE = 0.004, 0.01
_MASKED = -(1 - 2 * _LOGIT_SHARE) * _LEAST_FILL


@np.errstate(all="ignore")
def is_masked(y: np.ndarray) -> np.ndarray:
    """The elements that hold -inf or a usual fill value, far below all the others."""
    masked = np.asarray(y <= _MASKED)
    if masked.all() or not masked.any():
        return np.zeros_like(masked)
    depths = np.unique(-y[masked].astype(np.float64))
    others = np.abs(y[~masked].astype(np.float64))
    largest = others.max(where=others < np.inf, initial=0)
    is_fill = np.isinf(depths)
    for fill in _FILLS[largest <= _LOGIT_SHARE * _FILLS]:
        is_fill |= np.abs(depths - fill) <= _ROUNDING * fill + 2 * largest
    return masked & is_fill.all()


@np.errstate(all="ignore")
def both_masked(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The elements that the reference `y` masks, and that `x` pushes far down too."""
    return is_masked(y) & (x <= _MASKED)


def unmasked(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both in float64, with the mean of the rest of the row where both are masked.

    The same stands wherever the reference `y` is not finite, unless that is a mask.
    """
    x, y = (as_numbers(a).astype(np.float64).reshape(y.shape) for a in (x, y))
    hidden = both_masked(x, y)
    if not np.isfinite(y).all():
        y = np.where(is_masked(y), np.maximum(y, -_LEAST_FILL), y)
        hidden |= ~np.isfinite(y)
    if not hidden.any():
        return x, y
    axis = -1 if y.ndim else None
    counts = np.maximum((~hidden).sum(axis, keepdims=True), 1)
    means = np.where(hidden, 0, y).sum(axis, keepdims=True) / counts
    return np.where(hidden, means, x), np.where(hidden, means, y)


def without_masked(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both as flat numbers, less the elements that both have masked."""
    x, y = as_numbers(x), as_numbers(y)
    if not y.min(initial=0) <= _MASKED:
        return x, y
    shown = ~both_masked(x, y)
    return x[shown], y[shown]
