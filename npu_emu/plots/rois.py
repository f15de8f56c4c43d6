"""RoIs on their feature map, with their bins and the points that they read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from npu_emu.checks.samples import on_device, sample_operands
from npu_emu.errors import require
from npu_emu.layout.tensor import to_numpy
from npu_emu.ops import Op, PSROIPoolingV2, ROIAlign, RoiAlignRotatedV2
from npu_emu.ops.detection.grids import SampleGrid
from npu_emu.ops.detection.operands import pixels_of
from npu_emu.plots.style import PALETTE, Picture, subplots
from npu_emu.runtime.inputs import Feed
from npu_emu.target.numerics import REFERENCE, Numerics

_MOST_ROIS = 4
_MOST_POINTS = 5000
_SAMPLE_MARKS = {".": "sample", "x": "sample that reads 0"}


class _Drawing(NamedTuple):
    """One RoI in (x, y) on the map: its bins' corners (bins, 4, 2), and its points (n, 2)."""

    bins: np.ndarray
    points: np.ndarray


def plot_rois(
    op: Op,
    inputs: Sequence[Feed | None],
    *,
    image: int = 0,
    rois: Sequence[int] | None = None,
    numerics: Numerics = REFERENCE,
) -> Picture:
    """Draw what PSROIPoolingV2, RoiAlignRotatedV2 or ROIAlign reads, by the kernel's own geometry.

    The first bin of each RoI is filled. A RoI with over 5,000 points shows only its bins.

    Args:
        inputs: the operator's features and RoIs.
        image: the feature map of the batch to draw on.
        rois: the numbers of the RoIs to draw; by default, the first four on that image.
    """
    require(
        isinstance(op, PSROIPoolingV2 | RoiAlignRotatedV2 | ROIAlign),
        "plot_rois takes a PSROIPoolingV2, a RoiAlignRotatedV2 or a ROIAlign",
    )
    features, boxes = filter(None, on_device(op, sample_operands(op, inputs), numerics))
    rotated = isinstance(op, RoiAlignRotatedV2)
    pixels = np.asarray(to_numpy(features) if rotated else pixels_of(features, numerics))
    images, height, width, _ = pixels.shape
    require(image in range(images), f"image {image} is not among the {images} of the batch")
    table = to_numpy(boxes)
    rows = table.T if rotated else table.swapaxes(1, -1).reshape(-1, 5)
    here = np.flatnonzero((np.trunc(rows[:, 0]) == image) & np.isfinite(rows).all(1)).tolist()
    chosen = here[:_MOST_ROIS] if rois is None else list(rois)
    for number in chosen:
        require(number in here, f"RoI {number} is not a finite RoI on image {image}")

    if isinstance(op, PSROIPoolingV2):
        drawings = [_blocks(op, rows[number], height, width, numerics) for number in chosen]
    else:
        assert isinstance(op, RoiAlignRotatedV2 | ROIAlign)
        placed = numerics.widen(jnp.asarray(table)), images, height, width
        grid = op.grid(*placed, numerics) if isinstance(op, ROIAlign) else op.grid(*placed)
        drawings = [_samples(grid, number) for number in chosen]
    figure, axes = subplots(size=(8, 1.2 + 5.5 * min(max(height / width, 0.5), 1.1)))
    strength = np.abs(pixels[image], dtype=np.float64).mean(-1)
    shown = axes.imshow(strength, cmap="Greys", alpha=0.35, interpolation="nearest")
    figure.colorbar(shown, label="mean |feature| over channels", shrink=0.6)
    for at, (number, drawing) in enumerate(zip(chosen, drawings)):
        _draw(axes, drawing, PALETTE[at % len(PALETTE)], f"RoI {number}", height, width)
    _frame(axes, drawings, height, width)
    axes.set_title(f"{op.op_type}: {len(chosen)} of the {len(here)} RoIs on image {image}")
    marks = {".": "pixel of a bin"} if isinstance(op, PSROIPoolingV2) else _SAMPLE_MARKS
    keys = [Line2D([], [], c="black", ls="", marker=m, label=text) for m, text in marks.items()]
    handles = axes.get_legend_handles_labels()[0][: len(PALETTE)]
    figure.legend(handles=[*handles, *keys], loc="outside lower center", ncols=4, frameon=False)
    return figure


def _samples(grid: SampleGrid, number: int) -> _Drawing:
    roi = jax.tree.map(lambda leaf: leaf[number], grid)
    sides = roi.down, roi.across
    v, u = (s.start + s.bin * np.arange(len(s.first) + 1, dtype=s.bin.dtype) for s in sides)
    y, x = roi.on_map(v[:, None], u[None])
    mesh = np.stack([x, y], -1)
    bins = np.stack([mesh[:-1, :-1], mesh[:-1, 1:], mesh[1:, 1:], mesh[1:, :-1]], 2)
    count = int(roi.total) if int(roi.total) * roi.bins <= _MOST_POINTS else 0
    y, x = roi.points(np.arange(count, dtype=np.int32))
    return _Drawing(bins.reshape(-1, 4, 2), np.stack([x.ravel(), y.ravel()], -1))


def _blocks(op: PSROIPoolingV2, roi: Any, height: int, width: int, numerics: Numerics) -> _Drawing:
    """Neighbouring bins may share pixels, so each is drawn a little inside its own."""
    _, x1, y1, x2, y2 = jnp.asarray(roi)[:, None]
    rows, columns = (
        np.asarray(op.edges(low, high, length, numerics))[:, 0].T.astype(int)
        for low, high, length in ((y1, y2, height), (x1, x2, width))
    )
    covered, bins = np.zeros((height, width), bool), []
    for i, j in np.ndindex(len(rows), len(columns)):
        covered[slice(*rows[i]), slice(*columns[j])] = True
        if rows[i, 1] > rows[i, 0] and columns[j, 1] > columns[j, 0]:
            inset = 0.06 + 0.1 * ((i + j) % 2)
            (top, bottom), (left, right) = np.add(
                [rows[i], columns[j]], [inset - 0.5, -inset - 0.5]
            )
            bins.append([(left, top), (right, top), (right, bottom), (left, bottom)])
    points = np.argwhere(covered & (covered.sum() <= _MOST_POINTS))[:, ::-1]
    return _Drawing(np.reshape(bins, (-1, 4, 2)), points)


def _draw(axes: Any, roi: _Drawing, colour: str, label: str, height: int, width: int) -> None:
    label += "" if len(roi.points) else " (no points drawn)"
    style: dict[str, Any] = {
        "facecolors": "none",
        "edgecolors": colour,
        "linewidths": 1.2,
        "zorder": 3,
    }
    axes.add_collection(PolyCollection(list(roi.bins), label=label, **style), autolim=False)
    # The first bin is filled, to show which way a turned or mirrored RoI runs.
    axes.add_collection(PolyCollection(list(roi.bins[:1]), color=colour, alpha=0.25), autolim=False)
    near = ((roi.points >= -1) & (roi.points <= (width, height))).all(1)
    size = float(np.clip(200 / max(height, width), 0.8, 7))
    axes.plot(*roi.points[near].T, ".", color=colour, markersize=size + 1, markeredgewidth=0)
    axes.plot(*roi.points[~near].T, "x", color=colour, markersize=size)


def _frame(axes: Any, drawings: Sequence[_Drawing], height: int, width: int) -> None:
    """The whole map, and as much of the RoIs as lies within half a map of it."""
    size = np.array([width, height])
    corners = np.vstack([[-1, -1], size, *(roi.bins.reshape(-1, 2) for roi in drawings)])
    low = np.maximum(np.nanmin(corners, 0), -0.5 * size) - 0.3
    high = np.minimum(np.nanmax(corners, 0), 1.5 * size) + 0.3
    axes.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]))
    axes.set(xlabel="x (pixels of the feature map)", ylabel="y")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(integer=True))
