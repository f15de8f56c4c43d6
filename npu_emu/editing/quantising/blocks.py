"""Chooses, block by block, how boldly layers may clip, by the model's outputs.

A layer's own error cannot tell. In one block, rounding noise is magnified, and the range must be
tight. In another, the rare large values are what the model has found, and must not be clipped.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from npu_emu.editing.quantising.deploy import Setting, Settings
from npu_emu.runtime import Model
from npu_emu.target.numerics.dtypes import is_float

CAUTIOUS, BOLD = 32, 0.5
_MOST_BLOCKS = 8

Probe = tuple[Mapping[str, Any], Mapping[str, np.ndarray]]
"""A sample that no range was fitted to, and the float model's outputs for it."""


def blocks_of(names: Sequence[str]) -> list[Sequence[str]]:
    """Runs of consecutive layers."""
    size = math.ceil(len(names) / _MOST_BLOCKS) or 1
    return [names[start : start + size] for start in range(0, len(names), size)]


def best_caution(
    block: Sequence[str],
    fit: Callable[[str, float], Setting],
    deployed: Callable[[Settings], Model],
    probes: Sequence[Probe],
) -> float:
    """Runs the model with only this block in int8, so that no other's noise hides the answer."""
    cautious, bold = ({name: fit(name, caution) for name in block} for caution in (CAUTIOUS, BOLD))
    if not probes or all(cautious[name].record == bold[name].record for name in block):
        return CAUTIOUS
    return BOLD if _loss(deployed(bold), probes) < _loss(deployed(cautious), probes) else CAUTIOUS


def _loss(model: Model, probes: Sequence[Probe]) -> float:
    """The sum of the float outputs' squared relative distances. One of another size counts as 1."""

    def distance(found: np.ndarray, wanted: np.ndarray) -> float:
        if found.shape != wanted.shape:
            return 1
        counted = np.isfinite(wanted)
        x, y = found[counted].astype(float), wanted[counted].astype(float)
        return float(np.square(x - y).sum() / (np.square(y).sum() or 1))

    return sum(
        distance(found, wanted[name])
        for feeds, wanted in probes
        for name, found in model(feeds).items()
        if is_float(found.dtype)
    )
