"""Scan."""

import contextlib
from collections.abc import Sequence

import numpy as np

from npu_emu.compiler.graph import Value
from npu_emu.errors import NpuEmuError, require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.parsers.control.bodies import (
    LoopBody,
    check_unrolling,
    row_at,
    stack,
    stack_rows,
)
from npu_emu.frontend.registry import before, parser, since
from npu_emu.frontend.schema import Ints
from npu_emu.frontend.source import OnnxGraph
from npu_emu.ops import ConcatD, Transpose
from npu_emu.ops.core.lanes import normal_axis
from npu_emu.ops.tensor.movement import StridedSliceD


@parser("Scan", opsets=since(9))
def scan(
    node: Emitter,
    *inputs: Value,
    body: OnnxGraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[Value, ...]:
    require(0 < num_scan_inputs <= len(inputs), f"it cannot scan {num_scan_inputs} of its inputs")
    carried = len(inputs) - num_scan_inputs
    scanned = [
        _directed(node, _moved(node, x, axis, 0), backwards)
        for x, axis, backwards in _each(inputs[carried:], scan_input_axes, scan_input_directions)
    ]
    results = _scan(node, inputs[:carried], scanned, body)
    stacked = (
        _moved(node, _directed(node, x, backwards), 0, axis)
        for x, axis, backwards in _each(results[carried:], scan_output_axes, scan_output_directions)
    )
    return *results[:carried], *stacked


@parser("Scan", opsets=before(9))
def batched_scan(
    node: Emitter,
    sequence_lens: Ints = (),
    *inputs: Value,
    body: OnnxGraph,
    num_scan_inputs: int,
    directions: Ints = (),
) -> tuple[Value, ...]:
    """Every tensor has a batch axis first. Rows past a sequence's length are zeros."""
    carried, (batch, longest) = len(inputs) - num_scan_inputs, inputs[-1].shape[:2]
    check_unrolling(batch)
    samples = []
    for sample, length in zip(range(batch), sequence_lens or [longest] * batch, strict=True):
        own = [row_at(node, x, sample) for x in inputs]
        own[carried:] = (
            node.emit(StridedSliceD([0], [length], [1], [0]), x) for x in own[carried:]
        )
        results = scan(
            node, *own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        padded = (
            node.emit(
                ConcatD(0), x, node.constant(np.zeros((longest - length, *x.shape[1:]), x.dtype))
            )
            for x in results[carried:]
        )
        samples.append([*results[:carried], *padded])
    return tuple(stack(node, parts) for parts in zip(*samples))


def _scan(
    node: Emitter, states: Sequence[Value], scanned: Sequence[Value], source: OnnxGraph
) -> list[Value]:
    carried, length = len(states), scanned[0].shape[0]
    require(all(x.shape[0] == length for x in scanned), "its scanned inputs differ in length")
    with contextlib.suppress(NpuEmuError):  # Unrolling may serve, or else meets the same error.
        body = LoopBody(node, states, scanned)
        results = body.inline(source, [*body.states, *body.rows])
        return body.scan(results[:carried], results[carried:], length)
    check_unrolling(length)
    trips = []
    for trip in range(length):
        trips.append(
            node.context.inline(source, [*states, *(row_at(node, x, trip) for x in scanned)])
        )
        states = trips[-1][:carried]
    declared = list(enumerate(source.outputs))[carried:]
    return [*states, *(stack_rows(node, [t[at] for t in trips], d) for at, d in declared)]


def _each(values: Sequence[Value], axes: Ints, directions: Ints) -> list[tuple[Value, int, int]]:
    zeros = (0,) * len(values)
    return list(zip(values, axes or zeros, directions or zeros, strict=True))


def _moved(node: Emitter, x: Value, source: int, target: int) -> Value:
    order = list(range(x.rank))
    order.insert(normal_axis(target, x.rank), order.pop(normal_axis(source, x.rank)))
    return x if order == sorted(order) else node.emit(Transpose(order), x)


def _directed(node: Emitter, x: Value, backwards: int) -> Value:
    return node.emit(StridedSliceD([x.shape[0] - 1], [-1], [-1], [0]), x) if backwards else x
