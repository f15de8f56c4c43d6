"""What a device does to a model that the emulation does not."""

from collections.abc import Iterable

from npu_emu.compiler.graph import Node
from npu_emu.compiler.passes import Target
from npu_emu.frontend.source import OnnxGraph
from npu_emu.ops import Op

_RANDOM = "Random", "Bernoulli", "Multinomial"


def not_modelled(nodes: Iterable[Node], target: Target, source: OnnxGraph) -> list[str]:
    ops = [(node.onnx_type, node.op) for node in nodes if isinstance(node.op, Op)]
    concerned = {
        "the order in which the cube adds": [name for name, op in ops if op.unit == "cube"],
        "the accuracy of the device's own functions": [n for n, op in ops if op.transcendental],
        "how the device breaks ties": [name for name, op in ops if op.selects],
        "the device's own random draws, which differ from these": [
            node.op_type
            for graph in source.walk()
            for node in graph.nodes
            if node.op_type.startswith(_RANDOM)
        ],
    }
    caveats = [
        "operator fusion, which skips some of the roundings between nodes, and which you turned off"
    ]
    if target.fusions:
        caveats = [
            "the fusions of attention and of average pooling, and any that are not published"
        ]
    caveats += [f"{what} ({', '.join(sorted(set(t)))})" for what, t in concerned.items() if t]
    return caveats
