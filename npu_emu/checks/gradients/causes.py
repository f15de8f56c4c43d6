"""Names the pattern of a wrong gradient, where further projections show one."""

from collections.abc import Iterator

import numpy as np

from npu_emu.checks.gradients.probe import Probe, Reading
from npu_emu.layout import TensorDesc

_USUAL_C0 = 16


def likely_cause(probe: Probe, index: int, worst: Reading) -> str | None:
    """`worst` is the reading of element `index`, where the search ended."""
    if not np.isfinite(worst.claimed):
        return f"the backward gives {worst.claimed} where the forward has a finite slope"
    if not probe.claims.any():
        return "the gradient is zero everywhere; if that is by design, list it in no_gradient"
    if (factor := _constant_factor(probe)) is not None:
        return f"a constant factor: the gradient is {factor:.4g} times the true one"
    desc = probe.problem.descs[probe.at]
    for name, region in _regions(desc, index) if worst.is_wrong else ():
        inside = np.broadcast_to(region, desc.origin_shape).ravel()
        rest = np.flatnonzero(probe.live & ~inside)
        if inside[index] and len(rest) and _is_right(probe, rest):
            dropped = inside.sum() > 1 and not probe.claims[inside].any()
            return f"only {name} is wrong" + ", and it is all zeros" * bool(dropped)
    return None


def _is_right(probe: Probe, indices: np.ndarray) -> bool:
    readings = (probe.random(part) for part in np.array_split(indices, 3) if len(part))
    return all(r.suspicion < 0.5 for r in readings) and not probe.aligned(indices).is_wrong


def _constant_factor(probe: Probe) -> float | None:
    """The one ratio of claimed to measured that explains every reading so far, if there is one."""
    readings = np.array([reading for reading in probe.readings if not reading.is_kink])
    claimed, measured, allowed, bend = readings[np.isfinite(readings).all(1)].T
    if np.count_nonzero(np.abs(measured) > allowed) < 2:
        return None
    clearest = np.argmax(np.abs(measured) / allowed)
    factor = claimed[clearest] / measured[clearest]
    fits = np.abs(claimed - factor * measured) <= (allowed + bend) / 2
    shows = abs(factor - 1) > probe.tolerance.bias
    return float(factor) if fits.all() and shows else None


def _regions(desc: TensorDesc, index: int) -> Iterator[tuple[str, np.ndarray]]:
    """Parts of the tensor that kernels treat apart, the smallest kinds first."""
    shape, names = desc.origin_shape, desc.blocking.names
    at = np.indices(shape, sparse=True)
    yield "this one element", np.arange(desc.size).reshape(shape) == index
    # An ND tensor of rank 4 may be NCHW or NHWC.
    readings = [names] if "C" in names or desc.rank != 4 else ["NCHW", "NHWC"]
    lanes = desc.c0 or _USUAL_C0
    channels = [letters.index("C") for letters in readings if "C" in letters]
    for axis in dict.fromkeys([*channels, *range(desc.rank)[:-3:-1]]):
        first = (shape[axis] - 1) // lanes * lanes
        kind = "channel block" if axis in channels else "block"
        yield f"the last {kind} ({first} to {shape[axis] - 1} on axis {axis})", at[axis] >= first
    for letters in readings:
        spatial = [axis for axis, letter in enumerate(letters) if letter in "DHW"]
        border = np.zeros(shape, bool)
        for axis in spatial or range(desc.rank)[-2:]:
            border |= (at[axis] == 0) | (at[axis] == shape[axis] - 1)
        yield "the border", border
    for axis, coordinate in enumerate(np.unravel_index(index, shape)):
        yield f"index {coordinate} of axis {axis}", at[axis] == coordinate
