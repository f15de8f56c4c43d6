"""What the layer comparison says about the nodes that may need float32, before any trial."""

from collections.abc import Hashable, Sequence

import jax.numpy as jnp
import numpy as np

from npu_emu.checks.accuracy.experiment import Witness
from npu_emu.checks.accuracy.nodes.layers import LayerComparison
from npu_emu.compiler.graph import Graph, Node
from npu_emu.compiler.graph.analysis import nested
from npu_emu.errors import NoKernel
from npu_emu.ops import Op
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, widened_dtype

_SMALLEST_NORMAL = float(np.finfo(FLOAT16).tiny)
# Twenty times what one rounding to fp16 adds.
_LARGE_OWN_ERROR = 0.005


class Suspects:
    """`keepable` has the ONNX nodes that are not kept yet, and that the chip can keep."""

    def __init__(self, layers: LayerComparison) -> None:
        self._layers, self._experiment = layers, layers.experiment
        target, nodes = self._experiment.target, self._experiment.nodes
        fused = (node for own in nodes.values() for node in own.values() if node.origins[1:])
        self._absorbed = {node.onnx_name: node.origins[1:] for node in fused}
        absorbed = {name for names in self._absorbed.values() for name in names}
        self.keepable = [
            name
            for name, lowered in nodes.items()
            if name not in target.keep_dtype
            and name not in absorbed
            and all(_can_keep(node, target.numerics) for node in lowered.values())
        ]

    def can_cure(self, witness: Witness) -> bool:
        """Whether the outputs pass with those nodes kept. A few of them compile sooner than all."""
        experiment = self._experiment
        return any(
            experiment.shortfall(
                experiment.variant(keep_dtype=[*experiment.target.keep_dtype, *kept]), witness
            )
            < 1
            for kept in filter(None, (self.out_of_range(), self.keepable))
        )

    def out_of_range(self) -> list[str]:
        """The nodes that read or write values beyond fp16's range when the model runs right."""
        return self._among(self._layers.ranges.too_large_for_fp16())

    def imprecise(self) -> list[str]:
        """Those, and the nodes that lose digits or small values, each with its neighbours."""
        effects, graph = self._layers.probe.effects, self._neighbours()
        lossy = self._tiny() | {
            name for name, e in effects.items() if e.own_error > _LARGE_OWN_ERROR
        }
        near = {other for name in lossy for other in (name, *graph.get(name, ()))}
        return self._among(near | self._layers.ranges.too_large_for_fp16())

    def reason_to_keep(self, name: str) -> str | None:
        """What the node by itself is seen to lose in fp16, if anything."""
        names = name, *self._absorbed.get(name, ())
        if (peak := max(map(self.peak, names))) > float(np.finfo(FLOAT16).max):
            return f"its values reach {peak:.3g}, beyond fp16"
        if not self._tiny().isdisjoint(names):
            return "its values are too small for fp16"
        effect = self._layers.probe.effects.get(name)
        if effect and effect.own_error > _LARGE_OWN_ERROR:
            return f"in fp16 it adds an error of {effect.own_error:.2g}"
        return None

    def peak(self, name: str) -> float:
        return self._layers.ranges.peaks.get(name, 0.0)

    def in_repeated_blocks(self, names: Sequence[str]) -> list[list[str]]:
        """`names` in groups that have the same place in their blocks, going by op types."""
        op_type, neighbours = self._experiment.op_type, self._neighbours()
        groups: dict[Hashable, list[str]] = {}
        for name in names:
            role = op_type(name), frozenset(map(op_type, neighbours.get(name, ())))
            groups.setdefault(role, []).append(name)
        return list(groups.values())

    def beyond_help(self, all_kept: Graph) -> tuple[str, np.dtype] | None:
        """The first node whose values do not fit the dtype that it has with all else kept."""
        for node in nested(all_kept.nodes):
            if node.inserted or node.origins[1:] or not isinstance(node.op, Op) or node.op.converts:
                continue
            dtypes = {desc.dtype for desc in (*node.inputs, *node.outputs) if desc}
            for dtype in dtypes & {FLOAT16, BFLOAT16}:
                if self.peak(node.onnx_name) > float(jnp.finfo(dtype).max):
                    return node.onnx_name, dtype
        return None

    def _tiny(self) -> set[str]:
        ranges = self._layers.ranges.of_outputs.items()
        return {output.node for output, values in ranges if values.typical < _SMALLEST_NORMAL}

    def _among(self, names: set[str]) -> list[str]:
        """The keepable nodes that are in `names`, or into which one of those is fused."""
        return [n for n in self.keepable if not names.isdisjoint((n, *self._absorbed.get(n, ())))]

    def _neighbours(self) -> dict[str, set[str]]:
        """For each ONNX node, those that feed it or read it."""
        nodes = self._experiment.nodes
        lowered = [(name, node) for name, own in nodes.items() for node in own.values()]
        makers = {value.name: name for name, node in lowered for value in node.results}
        found: dict[str, set[str]] = {}
        for name, node in lowered:
            for value in node.reads:
                maker = makers.get(self._experiment.unconverted.get(value.name, value.name))
                if maker is not None and maker != name:
                    found.setdefault(name, set()).add(maker)
                    found.setdefault(maker, set()).add(name)
        return found


def _can_keep(node: Node, numerics: Numerics) -> bool:
    if not isinstance(node.op, Op):
        return False
    wide = tuple(desc and desc.with_dtype(widened_dtype(desc.dtype)) for desc in node.inputs)
    try:
        node.op.signature(wide, numerics, keep=True)
    except NoKernel:
        return False
    return True
