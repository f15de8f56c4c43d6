"""The accuracy metrics of Huawei's msprobe, in float64."""

import math
from dataclasses import dataclass

import numpy as np

from npu_emu._base.host.halves import astype
from npu_emu.checks.distances import same
from npu_emu.target.numerics.dtypes import FLOAT32

MIN_COSINE = 0.99
MAX_DISTANCE = 0.05

COLUMNS = (
    "CosineSimilarity",
    "RelativeEuclideanDistance",
    "KullbackLeiblerDivergence",
    "RootMeanSquareError",
    "MaxAbsoluteError",
    "MeanAbsoluteError",
    "MaxRelativeError",
    "MeanRelativeError",
    "AccumulatedRelativeError",
    "Overflow",
)

_EPS = np.finfo(np.float64).eps
_LEAST_SHARE = float(np.finfo(np.float32).eps)
_CHUNK = 1 << 14  # The temporaries of one chunk stay in the cache.


@dataclass(frozen=True)
class Metrics:
    """x against its reference y. The fields are those of `COLUMNS`, in order."""

    cosine: float
    distance: float
    divergence: float
    rms_error: float
    max_error: float
    mean_error: float
    max_relative_error: float
    mean_relative_error: float
    total_relative_error: float
    overflow: bool

    @property
    def agree(self) -> bool:
        return self.cosine > MIN_COSINE and self.distance < MAX_DISTANCE

    def by_column(self) -> dict[str, float]:
        return dict(zip(COLUMNS, vars(self).values()))


def as_numbers(x: np.ndarray) -> np.ndarray:
    """Flat, and in float32 unless that would lose digits."""
    flat = np.ravel(x)
    if flat.dtype.kind == "c":
        return flat.view(flat.real.dtype)
    return astype(flat, FLOAT32 if flat.itemsize < 4 else np.promote_types(flat.dtype, FLOAT32))


@np.errstate(all="ignore")
def measure(actual: np.ndarray, reference: np.ndarray) -> Metrics:
    """Elements that are the same inf in both, or NaN in both, count as zeros.

    Unlike msprobe's, the distance from an all-zero reference is inf, and so is one that is NaN.
    """
    xs, ys = as_numbers(actual), as_numbers(reference)
    if not xs.size:
        return Metrics(1, 0, 0, 0, 0, 0, 0, 0, 0, False)
    ranges = [(float(a.min()), float(a.max())) for a in (xs, ys)]
    overflow = not max(map(abs, ranges[0])) < 65504
    if not np.isfinite(ranges).all():
        shared = ~np.isfinite(ys) & same(xs, ys)
        xs, ys = np.where(shared, 0, xs), np.where(shared, 0, ys)
        ranges = [(float(a.min()), float(a.max())) for a in (xs, ys)]

    sums, peaks = np.zeros(9), np.zeros(2)
    for start in range(0, xs.size, _CHUNK):
        x, y = (a[start : start + _CHUNK].astype(np.float64) for a in (xs, ys))
        error, size = np.abs(x - y), np.abs(y)
        relative = error / np.where(size > _EPS, size, np.inf)
        p, q = (_share(a, *ends) for a, ends in zip((x, y), ranges))
        products = (x, y), (x, x), (y, y), (error, error), (p, np.log(p / q))
        sums += [
            *(np.einsum("i,i", *pair) for pair in products),
            *map(np.sum, (error, relative, p, q)),
        ]
        peaks = np.maximum(peaks, [error.max(), relative.max()])
    xy, xx, yy, squares, entropy, errors, relatives, p_total, q_total = sums
    trivial = xs.size == 1 or xx == yy == 0
    return Metrics(
        cosine=1.0 if trivial else float(xy / np.sqrt(xx) / np.sqrt(yy)),
        distance=_ratio(squares, yy),
        divergence=float(np.maximum(entropy / p_total + np.log(q_total / p_total), 0)),
        rms_error=math.sqrt(squares / xs.size),
        max_error=float(peaks[0]),
        mean_error=float(errors / xs.size),
        max_relative_error=float(peaks[1]),
        mean_relative_error=float(relatives / xs.size),
        total_relative_error=float(relatives),
        overflow=overflow,
    )


@np.errstate(all="ignore")
def distance(actual: np.ndarray, reference: np.ndarray) -> float:
    """`measure(...).distance`, quickly and to fewer digits."""
    x, y = as_numbers(actual), as_numbers(reference)
    error = x - y
    squares, norm = np.einsum("i,i", error, error), np.einsum("i,i", y, y)
    return _ratio(squares, norm) if 1e-20 < norm + squares < np.inf else measure(x, y).distance


def _share(x: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.maximum(x if low == high else (x - low) * (1 / (high - low)), _LEAST_SHARE)


def _ratio(squares: np.floating, norm: np.floating) -> float:
    ratio = math.sqrt(squares / norm) if squares else 0.0
    return math.inf if math.isnan(ratio) else ratio
