"""Branches that are decided, and loops of a known length, written as straight nodes."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from npu_emu.editing.drafting.rules import Rule
from npu_emu.editing.drafting.site import Operand, Results, Site
from npu_emu.frontend.onnx_io.values import contents, extent, integers

MOST_TRIPS = 512


def stack(site: Site, parts: Sequence[Operand], axis: int) -> ir.Value:
    return site.op("Concat", *(site.along("Unsqueeze", x, [axis]) for x in parts), axis=axis)


def pick(site: Site, x: Operand, index: int, axis: int = 0) -> ir.Value:
    return site.op("Gather", x, np.array(index, np.int64), axis=axis)


def _taken_branch(site: Site) -> Results:
    [condition] = integers(site.input(0))
    return site.inline(site.get("then_branch" if condition else "else_branch"), [])


def _never_stops(body: ir.Graph) -> bool:
    condition = body.outputs[0]
    while (producer := condition.producer()) and producer.op_type == "Identity":
        condition = producer.inputs[0] or condition
    held = contents(condition)
    return condition is body.inputs[1] or (held is not None and bool(held.all()))


def _unrolled_loop(site: Site) -> Results | None:
    body, [trips] = site.get("body"), integers(site.input(0))
    starts = site.input(1) is None or all(integers(site.input(1)))
    if not (starts and _never_stops(body) and 0 < trips <= MOST_TRIPS):
        return None
    state, rows = list(site.node.inputs[2:]), list[list[ir.Value]]()
    for trip in range(trips):
        _, *results = site.inline(body, [np.array(trip, np.int64), np.array(True), *state])
        state, rows = [*results[: len(state)]], [*rows, results[len(state) :]]
    return [*state, *(stack(site, column, 0) for column in zip(*rows))]


def _unrolled_scan(site: Site) -> Results | None:
    def listed(name: str) -> list[int]:
        return site.get(name) or [0] * (len(site.node.inputs) + len(site.node.outputs))

    count = site.get("num_scan_inputs")
    state, scanned = list(site.node.inputs[:-count]), site.node.inputs[-count:]
    reads = list(zip(scanned, listed("scan_input_axes"), listed("scan_input_directions")))
    trips, rows = extent(*reads[0][:2]), list[list[ir.Value]]()
    if not 0 < trips <= MOST_TRIPS:
        return None
    for trip in range(trips):
        items = [pick(site, x, trips - 1 - trip if back else trip, axis) for x, axis, back in reads]
        results = site.inline(site.get("body"), [*state, *items])
        state, rows = [*results[: len(state)]], [*rows, results[len(state) :]]
    writes = zip(zip(*rows), listed("scan_output_axes"), listed("scan_output_directions"))
    return [*state, *(stack(site, ys[::-1] if back else ys, axis) for ys, axis, back in writes)]


RULES = (
    Rule("If", "fold", "replaced by the branch that it always takes", _taken_branch),
    Rule("Loop", "replace", "unrolled", _unrolled_loop),
    Rule("Scan", "replace", "unrolled", _unrolled_scan),
)
