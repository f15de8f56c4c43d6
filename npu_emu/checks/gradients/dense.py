"""Judges a user's gradient in every element at once, against one that differences confirm."""

from dataclasses import replace

import ml_dtypes
import numpy as np

from npu_emu.checks.distances import magnitude, usual
from npu_emu.checks.gradients.probe import GradientProbe
from npu_emu.checks.gradients.problem import Gradient
from npu_emu.checks.judging import Expectation
from npu_emu.errors import require

_AGREEMENT = 1e-5
_KINK_SHOWS = 1e3
_PROJECTIONS = 3
_MOST_ELEMENTS = 8192


def is_confirmed(probe: GradientProbe, exact: np.ndarray) -> bool:
    """Whether JAX's float64 gradient, which a custom rule may get wrong, is the true one."""
    if not np.isfinite(exact).all():
        return False
    allowances = _AGREEMENT * (magnitude(exact).ravel() + usual(exact))
    strict = replace(probe, gradient=Gradient(exact, exact.dtype, True), allowances=allowances)
    parts = np.array_split(np.flatnonzero(strict.live), _PROJECTIONS)
    readings = (strict.random(part) for part in parts if len(part))
    return all(r.error <= r.allowed and r.bend <= _KINK_SHOWS * r.allowed for r in readings)


def has_excused_extremes(probe: GradientProbe, exact: np.ndarray) -> bool:
    """Whether an overflow, or an output that is set aside, may explain an inf or a NaN."""
    largest = float(ml_dtypes.finfo(probe.problem.descs[probe.at].dtype).max)
    lost = np.flatnonzero(~np.isfinite(probe.claims))
    overflows = magnitude(exact).max(initial=0) > 0.99 * largest
    return bool(overflows or (len(lost) and probe.reaches_kink(lost[0])))


def by_differences(probe: GradientProbe) -> Expectation:
    """The true gradient, read one element at a time."""
    desc, name = (
        probe.problem.descs[probe.at],
        probe.problem.names[probe.problem.positions[probe.at]],
    )
    require(
        desc.size <= _MOST_ELEMENTS,
        f"a standard needs the true gradient of every element of {name!r}. JAX gives none that "
        f"differences confirm, and they alone serve for {_MOST_ELEMENTS:,} elements at most",
    )
    readings = map(probe.element, range(desc.size))
    exact = np.array([r.claimed if r.is_kink else r.measured for r in readings])
    exact, allowed = (x.reshape(desc.origin_shape) for x in (exact, probe.allowances))
    rounded = exact.astype(desc.dtype).astype(np.float64)
    return replace(Expectation.within(desc, exact, allowed), emulated=rounded)
