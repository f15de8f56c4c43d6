"""Error and headroom, node by node."""

import numpy as np

from npu_emu._base.reporting.reports import printable
from npu_emu.checks.accuracy import Comparison
from npu_emu.checks.metrics import MAX_DISTANCE
from npu_emu.errors import require
from npu_emu.plots.style import BLUE, GREEN, ORANGE, RED, Picture, literal, subplots

_MOST_NAMES = 40
_ERRORS, _HEADROOM = (1e-6, 10), (1e-3, 1e6)


def plot_errors(comparison: Comparison) -> Picture:
    """Draw each node's error so far, its own error and its headroom to overflow, from `compare`.

    A value past the end of its scale, such as inf, is drawn at that end.
    """
    require(isinstance(comparison, Comparison), "plot_errors takes the result of npu_emu.compare")
    rows, at = comparison.nodes, np.arange(len(comparison.nodes))
    so_far = [row.metrics.distance if row.metrics else np.nan for row in rows]
    headroom = np.clip([row.effect.headroom for row in rows], *_HEADROOM)
    figure, (above, below) = subplots(2, 1, size=(10, 6), sharex=True, height_ratios=[3, 2])

    own = np.clip([row.effect.own_error for row in rows], *_ERRORS)
    above.bar(at, own, color=ORANGE, label="added by the node")
    above.plot(at, np.clip(so_far, *_ERRORS), ".-", color=BLUE, label="so far", clip_on=False)
    above.axhline(
        MAX_DISTANCE, color="black", linestyle="--", linewidth=1, label="limit for outputs"
    )
    above.set(
        yscale="log", ylim=_ERRORS, ylabel="relative Euclidean distance", title=comparison.numerics
    )

    fits = headroom >= 1
    below.plot(at[fits], headroom[fits], ".", color=GREEN, clip_on=False)
    below.plot(at[~fits], headroom[~fits], "X", color=RED, markersize=9, clip_on=False)
    below.axhspan(_HEADROOM[0], 1, color=RED, alpha=0.12, linewidth=0, label="overflow")
    below.set(yscale="log", ylim=_HEADROOM, ylabel="headroom\n(limit / largest value)")
    below.set_xlabel("node, in the order of the model")
    names = [row.node for row in rows]
    if len(rows) <= _MOST_NAMES:
        below.set_xticks(
            at, [literal(printable(name)[-24:]) for name in names], rotation=60, ha="right", size=8
        )
    if comparison.first_bad in names:
        label = f"cause: {literal(printable(comparison.first_bad or '')[-40:])}"
        above.axvline(names.index(comparison.first_bad), color=RED, linewidth=1, label=label)
    above.legend(loc="upper left", ncols=2)
    below.legend(loc="lower left")
    return figure
