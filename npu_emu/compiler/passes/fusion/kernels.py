"""The UB fusions, which put a cube operator and the vector operators after it in one kernel.

Each member still rounds to its own dtype, so no number changes, but a dump lacks the inner tensors.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from npu_emu.compiler.graph import FusionNote, Graph, Node
from npu_emu.compiler.graph.analysis import UseIndex
from npu_emu.compiler.graph.region import as_region
from npu_emu.compiler.graph.rewrite import Match, Pattern, escaping, rewrite
from npu_emu.compiler.passes.target import Target
from npu_emu.ops import BatchMatMulV2, Conv2D, Elementwise, MatMulV2, Mul, Relu
from npu_emu.ops.elementwise.activations import LeakyRelu
from npu_emu.ops.elementwise.arithmetic import ClipByValue, PRelu, Sigmoid

_ACTIVATIONS = Relu, LeakyRelu, PRelu
_CONV = Pattern(Conv2D, name="cube")
_PRODUCTS = {
    "TbeFullyconnectionElemwiseDequantFusionPass": Pattern(MatMulV2, name="cube"),
    "TbeBatchMatmulElementWiseFusionPass": Pattern(BatchMatMulV2, name="cube"),
}


def group_kernels(graph: Graph, target: Target) -> Graph:
    """`graph`, which is lowered, with one `Region` for each kernel that holds several nodes."""
    for name, pattern in _patterns(target) if target.fusions else ():
        if name in target.fusions:
            notes: list[FusionNote] = []
            graph = rewrite(graph, pattern, partial(_as_kernel, name, notes))
            graph = replace(graph, fusions=(*graph.fusions, *notes))
    return graph


def _as_kernel(
    name: str, notes: list[FusionNote], match: Match, index: UseIndex
) -> Sequence[Node] | None:
    cube = match.nodes["cube"]
    grows = cube.results[0].shape != match.root.results[0].shape
    if cube.is_weight or grows or escaping(match, index):
        return None
    node = as_region(
        cube.name, match.members, match.root.results, rounds_each_node=True, op_type=cube.op_type
    )
    notes.append(FusionNote(name, node.origins))
    return [node]


def _patterns(target: Target) -> list[tuple[str, Pattern]]:
    """The longest first. Where the vector cores are separate, only the fixpipe joins the cube."""
    architecture = target.numerics.chip.architecture
    found = []
    if architecture.has_shared_core:
        with_addend = _after(_CONV, where=lambda node: len(node.reads) == 2)
        found += [
            (
                "TbeConvSigmoidMulQuantFusionPass",
                Pattern(Mul, _CONV, Pattern(Sigmoid, _CONV), commutes=True),
            ),
            ("TbeConvDoubleInFusionPass", _after(with_addend)),
            ("ConvClipByValueFusionPass", Pattern(ClipByValue, _CONV)),
            *((name, _after(_after(product))) for name, product in _PRODUCTS.items()),
        ]
    activations = tuple(
        op for op in _ACTIVATIONS if op.__name__ in architecture.fixpipe_activations
    )
    if activations and "FIXPIPEFUSIONPASS" in target.fusions:
        found.append(("TbeConvFixPipeFusionPass", Pattern(activations, _CONV)))
        found += [
            ("TbeMatmulFixPipeFusionPass", Pattern(activations, p)) for p in _PRODUCTS.values()
        ]
    if architecture.has_shared_core:
        found.append(("TbeConvCommonRules0FusionPass", _after(_CONV)))
        found += [(name, _after(product)) for name, product in _PRODUCTS.items()]
    return found


def _after(producer: Pattern, where: Callable[[Node], bool] = lambda node: True) -> Pattern:
    return Pattern(Elementwise, producer, in_any_position=True, where=where)
