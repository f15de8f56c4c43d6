"""Names the pattern of a wrong gradient, where further projections show one."""

from collections.abc import Iterator

import numpy as np

from npu_emu.checks.gradients.probe import GradientProbe, Reading
from npu_emu.checks.judging.regions import Region, borders, one_head, tails
from npu_emu.layout import TensorDesc

_SAMPLED = 6

IF_BY_DESIGN = "; if that is by design, list it in no_gradient"


def likely_cause(probe: GradientProbe, index: int, worst: Reading) -> str | None:
    """`worst` is the reading of element `index`, where the search ended."""
    if not np.isfinite(worst.claimed):
        return f"the backward gives {worst.claimed} where the forward has a finite slope"
    if not probe.claims.any():
        return "the gradient is zero everywhere" + IF_BY_DESIGN
    if (factor := _constant_factor(probe)) is not None:
        return f"a constant factor: the gradient is {factor:.4g} times the true one"
    desc = probe.problem.descs[probe.at]
    for name, region in _regions(desc, index) if worst.is_wrong else ():
        inside = np.broadcast_to(region, desc.origin_shape).ravel()
        rest = np.flatnonzero(probe.live & ~inside)
        if not (inside[index] and len(rest) and _ends_there(probe, inside, worst)):
            continue
        if _is_wrong_throughout(probe, inside, worst) and _is_right(probe, rest):
            dropped = inside.sum() > 1 and not probe.claims[inside].any()
            return f"only {name} wrong" + ", and it is all zeros" * bool(dropped)
    return None


def _ends_there(probe: GradientProbe, inside: np.ndarray, worst: Reading) -> bool:
    """Whether the elements next to a region are right. Among all the rest they would drown."""
    region = inside.reshape(probe.problem.descs[probe.at].origin_shape)
    beside = np.zeros(region.shape, bool)
    for axis in range(region.ndim):
        near, within = beside.swapaxes(0, axis), region.swapaxes(0, axis)
        near[1:] |= within[:-1]
        near[:-1] |= within[1:]
    neighbours = np.flatnonzero(beside.ravel() & ~inside & probe.live)
    # Rounding seldom leaves a zero, so one counts as wrong far sooner.
    zeros = neighbours[probe.claims[neighbours] == 0]
    if len(zeros) and probe.random(zeros).suspicion > 0.01:
        return False
    readings = (probe.random(neighbours) for _ in range(2) if len(neighbours))
    return all(
        r.suspicion < 0.5 and r.error < 0.15 * worst.error * np.sqrt(len(neighbours))
        for r in readings
    )


def _is_wrong_throughout(probe: GradientProbe, inside: np.ndarray, worst: Reading) -> bool:
    """Whether most small samples of a region show the fault, as those of too large a one do not."""
    # A sparse gradient is rightly zero in most of any region.
    indices = np.flatnonzero(inside & probe.live & (probe.claims != 0))
    if len(indices) <= _SAMPLED:
        return True
    samples = (probe.rng.choice(indices, _SAMPLED, replace=False) for _ in range(5))
    return sum(probe.random(sample).error > 0.1 * worst.error for sample in samples) > 2


def _is_right(probe: GradientProbe, indices: np.ndarray) -> bool:
    readings = (probe.random(part) for part in np.array_split(indices, 3) if len(part))
    return all(r.suspicion < 0.5 for r in readings) and not probe.aligned(indices).is_wrong


def _constant_factor(probe: GradientProbe) -> float | None:
    """The one ratio of claimed to measured that explains every reading so far, if there is one."""
    readings = np.array([reading for reading in probe.readings if not reading.is_kink])
    claimed, measured, allowed, bend = readings[np.isfinite(readings).all(1)].T
    if np.count_nonzero(np.abs(measured) > allowed) < 2:
        return None
    clearest = np.argmax(np.abs(measured) / allowed)
    factor = claimed[clearest] / measured[clearest]
    fits = np.abs(claimed - factor * measured) <= (allowed + bend) / 2
    shows = abs(factor - 1) > probe.bias
    return float(factor) if fits.all() and shows else None


def _regions(desc: TensorDesc, index: int) -> Iterator[Region]:
    """Those around one element, the smallest kinds first."""
    shape = desc.origin_shape
    at, place = np.indices(shape, sparse=True), np.unravel_index(index, shape)
    yield "this one element is", np.arange(desc.size).reshape(shape) == index
    yield from one_head(desc, place)
    yield from tails(desc)
    yield from ((name, border) for name, border, _ in borders(desc))
    for axis, coordinate in enumerate(place):
        yield f"index {coordinate} of axis {axis} is", at[axis] == coordinate
