"""What int8 buys over the float model on the same chip."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from npu_emu.checks.accuracy.task import Score
from npu_emu.editing.int8.layers import Layer
from npu_emu.errors import NpuEmuError, muted
from npu_emu.runtime import Model
from npu_emu.target.numerics.dtypes import is_float
from npu_emu.tiling.estimating import Estimate, estimate

_PARTS = "balance", "quant", "dequant"


@dataclass(frozen=True)
class Cost:
    """Of one model.

    Attributes:
        weight_bytes: with floats in 16 bits, as the chip mostly holds them.
        microseconds: its estimated time; None if no input shapes are known.
        scores: on the held-out samples, if there is a metric.
    """

    weight_bytes: int
    microseconds: float | None
    scores: Sequence[Score]


def cost_of(
    model: Model, feeds: Mapping[str, Any] | None, scores: Sequence[Score]
) -> tuple[Cost, Estimate | None]:
    arrays = model.compiler.source.graph.constants.values()
    size = sum(x.size * (2 if is_float(x.dtype) else x.itemsize) for x in arrays)
    try:
        with muted():
            timed = estimate(model, feeds)
    except NpuEmuError:  # The file is right for all that; `estimate` itself tells why.
        return Cost(size, None, scores), None
    return Cost(size, timed.microseconds, scores), timed


def slower_layers(
    floats: Estimate | None, deploy: Estimate | None, layers: Sequence[Layer]
) -> list[str]:
    """A kernel counts for each layer that it holds."""
    if not (floats and deploy):
        return []

    def time(timed: Estimate, nodes: set[str]) -> float:
        return sum(row.microseconds for row in timed.rows if not nodes.isdisjoint(row.origins))

    def is_slower(layer: Layer) -> bool:
        nodes = {node.name or "" for node in layer.nodes}
        added = {f"{layer.name}.{part}" for part in _PARTS}
        return time(deploy, nodes | added) > time(floats, nodes)

    return [layer.name for layer in layers if is_slower(layer)]
