"""AscendDequant, [Relu], [Concat] and AscendQuant as AscendRequant, with no fp16 in between."""

from dataclasses import replace
from itertools import pairwise

from npu_emu import ops
from npu_emu.compiler.graph import FusionNote, Graph, Names, Node, Value
from npu_emu.compiler.graph.analysis import UseIndex
from npu_emu.compiler.graph.ir import merged_provenance
from npu_emu.compiler.graph.rewrite import replace_nodes
from npu_emu.compiler.passes.fusion.rules import NearMiss, expect
from npu_emu.compiler.passes.target import Target
from npu_emu.ops.convert.ascend_quant import AscendDequant, AscendQuant, PackedRequant

_CHANNEL_GRAIN = 16

_Branch = tuple[Node, ...]
"""An AscendDequant, and the Relu after it if there is one."""


def fuse_requants(graph: Graph, target: Target, names: Names) -> Graph:
    """Replace each AscendQuant that ends such a chain. The rest of the chain is left unread."""
    name = target.numerics.chip.architecture.requant_pass
    quants = [node for node in graph.steps if isinstance(node.op, AscendQuant)]
    if name is None or name not in target.fusions or not quants:
        return graph
    index, edits, notes = UseIndex(graph), {}, []
    for quant in quants:
        producer = index.producer(quant.reads[0])
        concat = producer if producer and isinstance(producer.op, ops.ConcatD) else None
        branches = [_branch(value, index) for value in (concat or quant).reads]
        if not all(branches):
            continue
        members = [
            *(node for branch in branches for node in branch),
            *filter(None, [concat]),
            quant,
        ]
        origins = tuple(dict.fromkeys(origin for node in members for origin in node.origins))
        try:
            _check(quant, concat, branches, index)
        except NearMiss as miss:
            notes.append(FusionNote(name, origins, str(miss)))
            continue
        notes.append(FusionNote(name, origins))
        edits[quant.name] = _replacement(quant, concat, branches, members, names)
    return replace(replace_nodes(graph, edits), fusions=(*graph.fusions, *notes))


def _branch(value: Value, index: UseIndex) -> _Branch:
    node = index.producer(value)
    if node and isinstance(node.op, ops.Relu):
        first = index.producer(node.reads[0])
        return (first, node) if first and isinstance(first.op, AscendDequant) else ()
    return (node,) if node and isinstance(node.op, AscendDequant) else ()


def _check(quant: Node, concat: Node | None, branches: list[_Branch], index: UseIndex) -> None:
    op = quant.op
    assert isinstance(op, AscendQuant)
    expect(
        op.round_mode == "Round" and op.offset in range(-128, 128),
        "AscendQuant does not round to nearest, or its offset is not an int8",
    )
    for branch in branches:
        assert isinstance(branch[0].op, AscendDequant)
        expect(not (branch[0].op.sqrt_mode or op.sqrt_mode), "a scale is in sqrt_mode")
        chain = [*branch, *filter(None, [concat]), quant]
        for node, following in pairwise(chain):
            [value] = node.results
            users = index.users(value)
            alike = (user.op == op if following is quant else user is following for user in users)
            expect(
                all(alike) and not index.is_result(value),
                f"the result of {node.onnx_name!r} is also used elsewhere, or at another scale",
            )
    if concat and isinstance(concat.op, ops.ConcatD):
        expect(concat.op.concat_dim % concat.results[0].rank == 1, "Concat is not on the channels")
        expect(
            all(part.shape[1] % _CHANNEL_GRAIN == 0 for part in concat.reads),
            f"the parts of Concat are not multiples of {_CHANNEL_GRAIN} channels",
        )


def _replacement(
    quant: Node, concat: Node | None, branches: list[_Branch], members: list[Node], names: Names
) -> list[Node]:
    def requant(branch: _Branch, result: Value, name: str) -> Node:
        dequant = branch[0]
        assert isinstance(dequant.op, AscendDequant)
        assert isinstance(quant.op, AscendQuant)
        relu = dequant.op.relu_flag or len(branch) > 1
        op = PackedRequant(relu, quant.op.scale, int(quant.op.offset))
        provenance = merged_provenance([quant, *branch, *members], [result])
        return Node(name, op, dequant.sources, (result,), **provenance)

    if concat is None:
        return [requant(branches[0], quant.results[0], quant.name)]
    parts = []
    for branch, part in zip(branches, concat.reads):
        name = names.claim(f"{quant.onnx_name}/AscendRequant")
        result = Value(names.claim(f"{name}:0"), part.desc.with_dtype(quant.results[0].dtype))
        parts.append(requant(branch, result, name))
    provenance = merged_provenance([quant, *members], quant.results)
    sources = tuple(part.results[0] for part in parts)
    return [*parts, replace(quant, op=concat.op, sources=sources, **provenance)]
