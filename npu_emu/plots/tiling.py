"""Pictures of a plan, and of what a tiling check found."""

import itertools
import math
from typing import Any

import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from npu_emu._base.reporting.reports import byte_size
from npu_emu.errors import require
from npu_emu.ops import Op
from npu_emu.plots.style import GREY, PALETTE, RED, Picture, literal, subplots
from npu_emu.plots.tile_maps import TensorMap, View
from npu_emu.tiling import NodePlan, Plan

_CORE_COLOURS = PALETTE[:6]
_HALO_SHADE = 0.5
_MOST_LABELS = 64
_IMAGE: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest"}
_MISMATCH_CELLS = 100, 150


def plot_tiling(plan: Plan, node: str | None = None, input: int | None = None) -> Picture:
    """Draw a node's tiles over one input and its first output, by origin axes and in device memory.

    Colours are cores, halos are dark, tails are hatched and padding is grey. `node` may be left
    out if only one is cut, and `input` is by default the first that is cut.
    """
    chosen = node_to_draw(plan, node)
    present = [index for index, desc in enumerate(chosen.bound.inputs) if desc]
    require(input is None or input in present, f"input is one of {present}, not {input!r}")
    maps = {f"input {i}": TensorMap(chosen, False, i) for i in present if input in (None, i)}
    maps = dict(sorted(maps.items(), key=lambda item: not item[1].lanes)[:1])
    maps["output 0"] = TensorMap(chosen, True, 0)
    figure, rows = subplots(len(maps), 2, size=(10, 3.3 * len(maps) + 0.9), squeeze=False)
    for (name, tensor), (origin, device) in zip(maps.items(), rows):
        desc = tensor.desc
        _paint(origin, tensor.origin_view, tensor.origin_pixels())
        memory = tensor.device_view.ending()
        _paint(device, memory, tensor.device_pixels(memory))
        tensor.draw_borders(origin, "white")
        _number_cores(origin, tensor)
        is_partial = desc.size > math.prod(tensor.origin_view.shape)
        others = ", at 0 on the other axes" if is_partial else ""
        origin.set_title(f"{name}: origin {list(desc.origin_shape)}{others}", fontsize=10)
        part = "end of memory" if memory.top else "memory"
        device.set_title(f"{name}: {part}, {desc.format}{list(desc.shape)}", fontsize=10)
    unit, used = "device" if chosen.sharded else "core", chosen.figures.cores_used
    cycle = len(_CORE_COLOURS)
    handles = [
        Patch(color=colour, label=f"{unit} {n}" + (f", {n + cycle}.." if used > n + cycle else ""))
        for n, colour in enumerate(_CORE_COLOURS[:used])
    ]
    handles += [
        Patch(color="#303030", label="dark: halo"),
        Patch(facecolor="white", edgecolor="black", hatch="//", label="tail"),
        Patch(color=GREY, label="padding"),
        Patch(facecolor="white", edgecolor="black", label="not read"),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    figure.suptitle(f"{literal(chosen.name)}: {chosen.describe()}")
    return figure


def plot_buffers(plan: Plan, node: str | None = None) -> Picture:
    """Draw what a tile takes of each buffer: by tensor for one node, or by node for a model."""
    require(isinstance(plan, Plan), "expected a plan from tiling.make_plan")
    several = node is None and sum(bool(each.splits) for each in plan.nodes) > 1
    figure, axes = subplots(size=(9, 3.6 if several else 3))
    if several:
        _buffers_by_node(axes, plan)
    else:
        _buffers_by_tensor(axes, node_to_draw(plan, node))
    figure.legend(loc="outside right center", frameon=False)
    return figure


def plot_mismatches(report: Any, index: int = 0) -> Picture:
    """Draw the wrong elements of `report.mismatches[index]` of `check_tiling`, and the tiles."""
    mismatches = getattr(report, "mismatches", None)
    require(mismatches is not None, "expected a report from check_tiling")
    assert mismatches is not None
    require(mismatches, "the report has no mismatch to draw")
    require(index in range(len(mismatches)), f"index is from 0 to {len(mismatches) - 1}")
    mismatch = mismatches[index]
    tensor = TensorMap(mismatch.plan, True, mismatch.output)
    desc, wrong = tensor.desc, mismatch.wrong.reshape(tensor.desc.shape)
    hidden = tuple(axis for axis in range(desc.rank) if axis not in tensor.shown)
    figure, (origin, device) = subplots(1, 2, size=(10, 4))
    _mark(origin, tensor.origin_view, desc.blocking.unpack(wrong).any(hidden))
    tensor.draw_borders(origin, "black")
    view = tensor.device_view
    padding = tensor.device_pixels(view)["padding"]
    device.imshow(to_rgba_array(GREY) * padding[..., None], extent=view.extent, **_IMAGE)
    _mark(device, view, wrong)
    origin.set_title(f"origin {list(desc.origin_shape)}; lines are tile borders", fontsize=10)
    device.set_title(f"memory, {desc.format}{list(desc.shape)}; grey is padding", fontsize=10)
    figure.suptitle(
        f"{literal(mismatch.node)}: {mismatch.count:,} wrong, in orange ({mismatch.place})"
    )
    return figure


def node_to_draw(plan: Plan, name: str | None) -> NodePlan:
    require(isinstance(plan, Plan), "expected a plan from tiling.make_plan")
    node = plan.node(name)
    require(isinstance(node.node.op, Op), "control flow has no tiles to draw")
    require(
        all(d.size for d in (*node.bound.inputs, *node.bound.outputs) if d), "a tensor is empty"
    )
    return node


def _paint(axes: Any, view: View, marks: dict[str, np.ndarray]) -> None:
    image = to_rgba_array(_CORE_COLOURS)[marks["core"] % len(_CORE_COLOURS), :3]
    image[marks["readers"] > 1] *= _HALO_SHADE
    rows, columns = np.indices(image.shape[:2])
    image[marks["tail"] & ((rows + columns) % 14 < 2)] = 0
    image[marks["readers"] == 0] = 1
    image[marks["padding"]] = to_rgba_array(GREY)[0, :3]
    axes.imshow(image, extent=view.extent, **_IMAGE)
    view.label(axes)


def _number_cores(axes: Any, tensor: TensorMap) -> None:
    plan = tensor.plan
    lanes = [lane for lane in tensor.lanes if lane.place.axis in tensor.shown]
    counts = [len(lane.ranges) for lane in lanes]
    if math.prod(counts) > _MOST_LABELS or max(counts, default=0) > 16:
        return
    cores = plan.core_numbers.reshape(tuple(plan.counts.values()))
    for numbers in itertools.product(*map(range, counts)):
        tile = {lane.level: number for lane, number in zip(lanes, numbers)}
        middles: dict[int | None, float] = {
            lane.place.axis: sum(lane.ranges[n]) / 2 for lane, n in zip(lanes, numbers)
        }
        y, x = (middles.get(a, (n - 1) / 2) for a, n in zip(tensor.shown, tensor.origin_view.shape))
        core = cores[tuple(tile.get(level, 0) for level in range(cores.ndim))]
        box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0}
        axes.text(x, y, str(core), ha="center", va="center", fontsize=8, bbox=box)


def _mark(axes: Any, view: View, wrong: np.ndarray) -> None:
    """A cell is marked if any element in it is wrong, so that a single one stays visible."""
    cells = np.minimum(view.shape, _MISMATCH_CELLS)
    marked = np.zeros(cells, bool)
    indices = np.nonzero(wrong.reshape(view.shape))
    marked[tuple(at * n // size for at, n, size in zip(indices, cells, view.shape))] = True
    axes.imshow(to_rgba_array(RED) * marked[..., None], extent=view.extent, **_IMAGE)
    view.label(axes)


def _buffers_by_tensor(axes: Any, node: NodePlan) -> None:
    capacity, buffers = node.budget.capacity, node.figures.buffers
    names = list(dict.fromkeys(name for held in buffers.values() for name in held))
    labels = [
        f"{b}: {byte_size(sum(h.values()))} of {byte_size(capacity[b])}" for b, h in buffers.items()
    ]
    used = np.zeros(len(buffers))
    for name, colour in zip(names, itertools.cycle(PALETTE)):
        shares = [100 * held.get(name, 0) / capacity[buffer] for buffer, held in buffers.items()]
        axes.barh(labels, shares, left=used, color=colour, edgecolor="white", label=name)
        used += shares
    axes.axvline(100, color="black", linestyle="--", label="budget")
    axes.invert_yaxis()
    axes.set(xlabel="% of the buffer of one core", xlim=(0, 1.05 * max(100, *used)))
    axes.set_title(literal(f"{node.name}: {node.describe()}\n{node.budget}"), fontsize=10)


def _buffers_by_node(axes: Any, plan: Plan) -> None:
    nodes = [
        (at, n.figures.buffers) for at, n in enumerate(plan.nodes) if isinstance(n.node.op, Op)
    ]
    for (buffer, size), colour, marker in zip(plan.budget.capacity.items(), PALETTE, "os^vD"):
        points = [
            (at, 100 * sum(held[buffer].values()) / size) for at, held in nodes if buffer in held
        ]
        if points:
            axes.plot(*zip(*points), marker, color=colour, markersize=4, label=buffer)
    axes.axhline(100, color="black", linestyle="--", label="budget")
    axes.set(
        xlabel="node, in the order of running", ylabel="% of the buffer of one core", yscale="log"
    )
    axes.set_title(literal(str(plan.budget)), fontsize=10)
