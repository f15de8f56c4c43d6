"""Loop: as a scan if its trips can be counted, else as a while loop, else unrolled."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from npu_emu._base import limits
from npu_emu.compiler.graph import Value, While
from npu_emu.errors import NpuEmuError, require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.frontend.parsers.control.bodies import LoopBody, check_unrolling, stack_rows
from npu_emu.frontend.parsers.tensor.movement import reshaped
from npu_emu.frontend.registry import parser
from npu_emu.frontend.source import OnnxGraph
from npu_emu.ops import Add

_NO_LIMIT = 2**31 - 1  # It fits an int32, which stands in for int64 under a caller's jit.


class _MustUnroll(Exception):
    """The body cannot be parsed once for all trips."""


@parser("Loop")
def loop(
    node: Emitter,
    limit: Value | None = None,
    condition: Value | None = None,
    *states: Any,
    body: OnnxGraph,
) -> tuple[Any, ...]:
    require(
        len(body.inputs) == 2 + len(states) and len(body.outputs) > len(states),
        f"its body must take 2 + {len(states)} inputs, and give 1 + {len(states)} outputs or more",
    )
    limit = reshaped(node, limit, ()) if limit else node.constant(_NO_LIMIT, np.int64)
    condition = reshaped(node, condition, ()) if condition else node.constant(True)
    if (known := node.known(limit)) is not None:
        limit = node.constant(np.clip(known, 0, _NO_LIMIT), np.int64)
    with contextlib.suppress(_MustUnroll):
        return tuple(_rolled(node, limit, condition, states, body))
    return tuple(_unrolled(node, limit, condition, states, body))


def _rolled(
    node: Emitter, limit: Value, condition: Value, states: Sequence[Any], source: OnnxGraph
) -> list[Value]:
    start = [node.constant(0, np.int64), limit, condition, *states]
    try:
        body = LoopBody(node, start)
        trip, same_limit, going, *current = body.states
        arguments = map(_as_declared, [node] * 2, (trip, going), source.inputs)
        goes_on, *results = body.inline(source, [*arguments, *current])
        following = [node.emit(Add(), trip, node.constant(1, np.int64)), same_limit]
        following += [reshaped(node, goes_on, ()), *results[: len(states)]]
        rows = results[len(states) :]
        graph, captured = body.graph(following)
        body.graph(following, rows)
    except NpuEmuError as error:
        raise _MustUnroll from error

    trips = None
    if following[2] == going or node.known(following[2]):
        most, starts = node.context.peek(limit), node.context.peek(condition)
        if most is not None and starts is not None:
            trips = max(int(most), 0) if starts else 0
    if trips is None:
        descs = [value.desc for value in start]
        control = While(graph, len(start))
        ended = node.context.record(control, [*start, *captured], descs)
        if not rows:
            return ended[3:]
        trips = int(node.static(ended[0]))  # The rows need room, so the trips are counted first.
    require(
        trips <= limits.LOOP_TRIPS,
        f"it runs {'for ever' if trips == _NO_LIMIT else f'{trips:,} trips'}; "
        f"the limit is {limits.LOOP_TRIPS:,} trips",
    )
    return body.scan(following, rows, trips)[3:]


def _unrolled(
    node: Emitter, limit: Value, condition: Value, states: Sequence[Any], body: OnnxGraph
) -> list[Any]:
    most, carried = int(node.static(limit)), len(states)
    columns: list[list[Value]] = [[] for _ in body.outputs[1 + carried :]]
    for trip in itertools.count():
        if trip >= most or not node.static(condition).item():
            break
        check_unrolling(most if trip == 1 and _has_fixed_condition(body) else trip + 1)
        counters = node.constant(trip, np.int64), node.constant(True)
        arguments = map(_as_declared, [node] * 2, counters, body.inputs)
        condition, *results = node.context.inline(body, [*arguments, *states])
        states = results[:carried]
        for column, row in zip(columns, results[carried:]):
            column.append(row)
    declared = body.outputs[1 + carried :]
    return [*states, *(stack_rows(node, rows, d) for rows, d in zip(columns, declared))]


def _has_fixed_condition(body: OnnxGraph) -> bool:
    """Whether the body gives the same condition on every trip."""
    name, writer = body.outputs[0].name, {o: node for node in body.nodes for o in node.writes}
    while name in writer and writer[name].op_type in ("Identity", "Cast"):
        name = writer[name].inputs[0]
    return name in (body.inputs[1].name, *body.constants, *body.captures)


def _as_declared(node: Emitter, scalar: Value, declared: Declared) -> Value:
    """Some exporters declare the trip number and the condition with shape (1,)."""
    return reshaped(node, scalar, (1,) * len(declared.shape or ()))
