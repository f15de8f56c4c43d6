"""Pictures of a schedule's order and of estimated times."""

import itertools
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from npu_emu.errors import require
from npu_emu.plots.style import BLUE, GREY, ORANGE, PALETTE, SKY, Picture, literal, subplots
from npu_emu.plots.tiling import node_to_draw
from npu_emu.target.numerics.dtypes import FLOAT16
from npu_emu.tiling import Plan
from npu_emu.tiling.estimating import Estimate
from npu_emu.tiling.plan.sweep import Sweep
from npu_emu.tiling.schedule.cores import launch
from npu_emu.tiling.timing.accuracy import TIE
from npu_emu.tiling.timing.cube_blocks import turns
from npu_emu.tiling.timing.products import Product
from npu_emu.tiling.timing.result import describe_time

_MOST_NUMBERED = 32
_WAVE_COLOURS = ListedColormap([SKY, "#f5d58f", "#9fdcc9", "#e6bcd3"])
_NAMED_POINTS = 3
_NEARLY_ALL = 0.98


def plot_cores(plan: Plan, node: str | None = None) -> Picture:
    """Draw which core takes which block of a node's result. A line follows the order of starting.

    The blocks of one wave, in which each core takes one, share a colour. It shows the last two axes
    that are cut, at the start of the others.
    """
    chosen = node_to_draw(plan, node)
    require(not chosen.sharded, "a sharded node has devices and no cores; see plot_tiling")
    loops, all_cores, order = launch(chosen.schedule, chosen.cores)
    shown = [loop for loop in loops if not loop.axis.is_reduced][-2:]
    index = tuple(slice(None) if loop in shown else 0 for loop in loops)
    all_places = np.argsort(order)
    cores, places, waves = (
        np.atleast_2d(each.reshape([len(loop.spans) for loop in loops])[index])
        for each in (all_cores, all_places, turns(all_cores[order])[all_places])
    )
    figure, axes = subplots(size=(8, 5.5))
    axes.imshow(waves % _WAVE_COLOURS.N, cmap=_WAVE_COLOURS, vmin=0, vmax=3, aspect="auto")
    rows, columns = np.unravel_index(np.argsort(places, axis=None), places.shape)
    axes.plot(columns, rows, color="white", linewidth=1.5)
    if max(cores.shape) <= _MOST_NUMBERED:
        for (row, column), core in np.ndenumerate(cores):
            axes.text(column, row, str(core), ha="center", va="center", fontsize=8)
    labels = [f"{loop.axis.name}, in blocks of {loop.longest}" for loop in shown]
    axes.set(xlabel="".join(labels[-1:]), ylabel="".join(labels[:-1]))
    for side in (axes.xaxis, axes.yaxis):
        side.get_major_locator().set_params(integer=True, min_n_ticks=1)
    used = chosen.figures.cores_used
    axes.set_title(f"{literal(chosen.name)} on {used} cores: numbers are cores, colours are waves")
    return figure


def plot_timeline(plan: Plan, node: str | None = None) -> Picture:
    """Draw when each unit of the busiest core works, by the estimate. A long kernel is cut off."""
    chosen = node_to_draw(plan, node)
    time = chosen.time
    require(time.timeline, f"node {chosen.name!r} has no tiles whose times are estimated singly")
    units = list(dict.fromkeys(interval.unit for interval in time.timeline))
    figure, axes = subplots(size=(9, 3.2))
    for row, unit in enumerate(units):
        _, steps, starts, durations = zip(*(each for each in time.timeline if each.unit == unit))
        colours = [(BLUE, ORANGE)[step % 2] for step in steps]
        axes.barh(row, durations, 0.6, starts, color=colours, edgecolor="white", linewidth=0.3)
    axes.axvspan(0, time.timeline[0].start, color=GREY, alpha=0.5, linewidth=0)
    axes.set_yticks(range(len(units)), [f"{u} {time.shares.get(u, 0):.0%}" for u in units])
    axes.invert_yaxis()
    noun = "block" if "cube" in units else "tile"
    axes.set(xlabel=f"estimated µs; grey is the launch, and {noun}s alternate in colour", xlim=0)
    total = describe_time(time.microseconds)
    title = f"{literal(chosen.name)}: an estimated {total}, bound by {time.bound_by}"
    last = time.timeline[-1]
    end = last.start + last.duration
    if last.step + 1 < time.steps or last.unit not in ("FixPipe", "MTE3"):
        axes.axvline(end, color="black", linestyle="--", linewidth=1)
        axes.set_xlim(right=end * 1.01)
        where = f"{noun} {last.step + 1} of the busiest core's {time.steps:,}"
        title += f"\ncut off at {describe_time(end)}, with {where}"
    elif end < _NEARLY_ALL * time.microseconds:
        rest = "partial sums being added" if noun == "block" else "waits, and results leaving L2"
        title += f"\ncut off at {describe_time(end)}; the rest is {rest}"
    axes.set_title(title)
    return figure


def plot_roofline(estimate: Estimate) -> Picture:
    """Draw each kernel's estimated speed over its operations for a byte, under the chip's limits.

    A marker's area follows the kernel's time. The roofs are those of the fp16 cube, L2 and memory.
    """
    require(isinstance(estimate, Estimate), "expected what npu_emu.estimate gives")
    rows = [row for row in estimate.rows if row.operations and row.microseconds]
    require(rows, "no node computes anything outside loops and branches")
    chip, fractal = estimate.chip, Product(1, 16, 16, 16)
    tera = chip.mhz / 1e6
    peak = tera * chip.ai_cores * fractal.operations / fractal.steps(FLOAT16)
    points = np.array(
        [(r.operations / max(r.bytes_moved, 1), r.operations / r.microseconds / 1e6) for r in rows]
    )
    knee = peak / (tera * chip.memory_rate)
    span = np.geomspace(min(points[:, 0].min(), 1) / 2, 2 * max(points[:, 0].max(), knee), 200)
    figure, axes = subplots(size=(8, 4.5))
    roofs = ("memory", chip.memory_rate, "-"), ("L2", chip.ai_cores * chip.l2_rate, ":")
    for name, rate, style in roofs:
        axes.plot(span, np.minimum(tera * rate * span, peak), style, color="black", label=name)
    areas = np.array([12 + 200 * row.microseconds / rows[0].microseconds for row in rows])
    for unit, colour in zip(dict.fromkeys(row.bound_by for row in rows), itertools.cycle(PALETTE)):
        own = np.array([row.bound_by == unit for row in rows])
        axes.scatter(*points[own].T, areas[own], colour, alpha=0.6, label=f"bound by {unit}")
    for place, (point, row) in enumerate(zip(points[:_NAMED_POINTS], rows)):
        offset = {"xytext": (10, -18 - 14 * place), "textcoords": "offset points"}
        line = {"arrowstyle": "-", "linewidth": 0.5}
        axes.annotate(literal(row.name[-24:]), point, fontsize=8, arrowprops=line, **offset)
    axes.set(xscale="log", yscale="log", xlabel="operations for each byte moved")
    axes.set(ylabel="estimated 10¹² operations a second", title=estimate.chip.name)
    axes.legend(frameon=False, loc="lower right", fontsize=9)
    return figure


def plot_sweep(records: Any, x: str | None = None) -> Picture:
    """Draw the estimated times of a `tiling.sweep` over size `x`, by default the first that varies.

    Each line is one choice of the other sizes. Hollow markers do not fit.
    """
    require(isinstance(records, Sweep) and records, "expected the records of tiling.sweep")
    varying = [key for key in records.swept if len({record[key] for record in records}) > 1]
    x = x or (*varying, *records.swept)[0]
    require(x in records.swept, f"x is one of {', '.join(records.swept)}, not {x!r}")
    others, lines = [key for key in varying if key != x], dict[str, list[Any]]()
    for record in sorted(records, key=lambda record: [record[key] for key in (*others, x)]):
        label = ", ".join(f"{key}={record[key]}" for key in others)
        lines.setdefault(literal(label), []).append(record)
    figure, axes = subplots(size=(8, 4.5))
    styles = itertools.cycle(itertools.product("os^D", PALETTE))
    for (label, line), (marker, colour) in zip(lines.items(), styles):
        sizes, times, fits = (np.array([r[k] for r in line]) for k in (x, "microseconds", "fits"))
        axes.plot(sizes, times, marker=marker, color=colour, label=label or None)
        axes.plot(sizes[~fits], times[~fits], marker, color=colour, markerfacecolor="white")
    if fitting := [record["microseconds"] for record in records if record["fits"]]:
        best = min(fitting)
        axes.axhspan(best, TIE * best, color=GREY, alpha=0.4, label="ties with the fastest")
    axes.set(xscale="log", yscale="log", xlabel=f"{literal(x)}; hollow markers do not fit")
    axes.set_xticks(sorted({record[x] for record in records}))
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 5, 7)), minor_formatter=NullFormatter())
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_ylabel("estimated µs")
    if fitting or len(lines) > 1:
        figure.legend(loc="outside right center", frameon=False, fontsize=9)
    return figure
