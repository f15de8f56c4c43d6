"""Casts that ATC drops or joins, and the roundings that go with them."""

from dataclasses import replace

import numpy as np

from npu_emu.compiler.graph import FusionNote, Graph, Node, Value
from npu_emu.compiler.graph.analysis import UseIndex
from npu_emu.compiler.graph.rewrite import Pattern, replace_nodes
from npu_emu.compiler.passes.fusion.rules import Fuser, FusionRule
from npu_emu.compiler.passes.target import Target
from npu_emu.ops import BatchMatMulV2, Cast, Conv2D, MatMulV2, Op
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32, is_float

_INT32 = np.dtype(np.int32)
_CUTTING_OFF = _INT32, np.dtype(np.int64)


def remove_round_trips(graph: Graph) -> Graph:
    """Drop each chain of Casts that ends in the dtype that it began with."""
    index, carried = UseIndex(graph), {value.name for value in graph.carried}
    sources: dict[str, Value] = {}
    removed: dict[str, Node] = {}
    notes = []
    for last in graph.nodes:
        chain, [result, *_] = _round_trip(last, index), last.results
        is_captured = any(user.subgraphs for user in index.users(result))
        if chain and not (is_captured or result.name in carried or chain[0].name in removed):
            source = chain[0].reads[0]
            sources[result.name] = sources.get(source.name, source)
            removed |= {node.name: node for node in chain}
            notes.append(FusionNote("CastRemovePass", tuple(node.onnx_name for node in chain)))

    def rewired(node: Node) -> Node:
        return replace(node, sources=tuple(v and sources.get(v.name, v) for v in node.sources))

    return replace(
        graph,
        steps=tuple(rewired(node) for node in graph.steps if node.name not in removed),
        outputs=tuple(sources.get(value.name, value) for value in graph.outputs),
        fusions=(*graph.fusions, *notes),
    )


def _round_trip(last: Node, index: UseIndex) -> list[Node]:
    """The shortest such chain that ends at `last`, if it loses no fraction and makes no bool."""
    chain: list[Node] = []
    node: Node | None = last
    while node and isinstance(node.op, Cast):
        source, dtype = node.reads[0], node.op.dst_type
        if dtype == np.bool_ or (is_float(source.dtype) and dtype in _CUTTING_OFF):
            break
        chain.insert(0, node)
        if source.dtype == last.results[0].dtype:
            return chain
        node = index.producer(source) if _sole_user(source, index) else None
    return []


def _sole_user(value: Value, index: UseIndex) -> Node | None:
    users = index.users(value)
    return users[0] if len(users) == 1 and not index.is_result(value) else None


def _one_cast(fuser: Fuser) -> Node | None:
    x, (first, second) = fuser.match["x"], fuser.match.members
    ends = {x.dtype, second.results[0].dtype}
    if ends != {FLOAT16, _INT32} or first.results[0].dtype == np.bool_:
        return None
    assert isinstance(second.op, Cast)
    return fuser.match.fuse(second.op, x)


RULES = [FusionRule("CastCastFusionPass", Pattern(Cast, Pattern(Cast, "x")), _one_cast)]


def keep_around_index_casts(graph: Graph, target: Target) -> Target:
    """`target` with the vector nodes kept that feed or read a Cast between float32 and int32."""
    if "ForceFp16CastFusionPass" not in target.fusions:
        return target
    index, kept = UseIndex(graph), set(target.keep_dtype)
    for node in graph.nodes:
        if isinstance(node.op, Cast) and {node.reads[0].dtype, node.op.dst_type} == {
            FLOAT32,
            _INT32,
        }:
            for other in (index.producer(node.reads[0]), *index.users(node.results[0])):
                if (
                    other
                    and isinstance(other.op, Op)
                    and FLOAT32 in other.op.dtypes(target.numerics.chip)
                ):
                    kept.update(other.origins if other.op.unit == "vector" else ())
    return replace(target, keep_dtype=frozenset(kept))


def skip_rounding_before_casts(graph: Graph, target: Target) -> Graph:
    """A cube operator whose fp16 result is only read in float32 gives its accumulator unrounded.

    It runs once dtypes are assigned, so it also covers the Casts that are yet to be inserted.
    """
    if not target.fusions:
        return graph
    index, edits, notes = UseIndex(graph), dict[str, Node](), []
    outputs = {value.name: value for value in graph.outputs}
    carried = {value.name for value in graph.carried}
    for node in graph.nodes:
        name, result = _unrounding_pass(node, target), node.results[0]
        users = index.users(result)
        if name not in target.fusions or result.dtype != FLOAT16 or result.name in carried:
            continue
        wide, reader = result.with_desc(result.desc.with_dtype(FLOAT32)), _sole_user(result, index)
        if reader and target.is_exact(reader):
            continue  # A search for the faulty node would blame this reader.
        if reader and isinstance(reader.op, Cast) and reader.op.dst_type == FLOAT32:
            edits[reader.name] = replace(reader, sources=(wide,))
        else:
            reads = [v for v in reader.reads if v.name == result.name] if reader else []
            reads += [outputs[result.name]] if not users and result.name in outputs else []
            if not reads or any(value.dtype != FLOAT32 for value in reads):
                continue
        factors = node.reads[:2]
        bias = (value.with_desc(value.desc.with_dtype(FLOAT32)) for value in node.reads[2:])
        edits[node.name] = replace(node, sources=(*factors, *bias), results=(wide,))
        notes.append(FusionNote(name, node.origins))
    edited = replace_nodes(graph, {name: [node] for name, node in edits.items()})
    return replace(edited, fusions=(*graph.fusions, *notes))


def _unrounding_pass(node: Node, target: Target) -> str:
    if isinstance(node.op, MatMulV2 | BatchMatMulV2):
        return "MatmulCastFusionPass"
    has_fixpipe = target.numerics.chip.architecture.fixpipe_activations
    return "FIXPIPEFUSIONPASS" if isinstance(node.op, Conv2D) and has_fixpipe else ""
