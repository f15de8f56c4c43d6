"""How time and memory grow with ten times the work, and what a call costs with none."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

import npu_emu as npu
from benchmarks.models import Network, light
from benchmarks.operators import on_host, rotated_inputs
from benchmarks.processes import Cost, child, megabytes, saved
from benchmarks.timing import Row, duration, medians, session
from tests.support.oracle import make_model, normal


def chain(length: int) -> Network:
    """A seeded mix of nodes, so that no two stretches of it share their compiled code."""
    kinds = np.random.default_rng(0).choice(["Add", "Mul", "Tanh", "Sub", "Abs"], length)
    nodes = [
        helper.make_node(kind, [f"t{at}", *["w"] * (kind in "Add Mul Sub")], [f"t{at + 1}"])
        for at, kind in enumerate(kinds)
    ]
    inputs = {"t0": normal(4, 64)}
    return make_model(nodes, inputs, weights={"w": np.tanh(normal(64))}), inputs


def _model(network: Network) -> tuple[Callable[[], Any], Cost]:
    with saved(network) as files:
        return partial(npu.load(network[0]), network[1]), child("first_result", *files)


def _rois(count: int) -> tuple[Callable[[], Any], Cost]:
    call = partial(on_host, npu.ops.RoiAlignRotatedV2(1.0, 2, 7, 7), *rotated_inputs(count))
    return call, child("rotated", "forward", count)


def growth() -> Iterator[Row]:
    cases = {
        "ResNet-50, batch 1 to 10": lambda times: _model(light("resnet50", times)),
        "Rotated RoIs, 1,000 to 10,000": lambda times: _rois(1000 * times),
        "A chain, 2,000 to 20,000 nodes": lambda times: _model(chain(2000 * times)),
    }
    for title, prepare in cases.items():
        calls, costs = zip(prepare(1), prepare(10))
        yield {
            "Work": title,
            "A call": " to ".join(map(duration, medians(*calls, seconds=2))),
            "To the first result": " to ".join(duration(cost.seconds) for cost in costs),
            "Memory added": " to ".join(megabytes(cost.added_bytes) for cost in costs),
        }
    network, inputs = chain(1)
    peer = partial(session(network).run, None, inputs)
    ours, theirs = medians(partial(npu.load(network), inputs), peer, seconds=1)
    overhead = f"{duration(ours)} (onnxruntime: {duration(theirs)})"
    yield {"Work": "One node", "A call": overhead, "To the first result": "", "Memory added": ""}
