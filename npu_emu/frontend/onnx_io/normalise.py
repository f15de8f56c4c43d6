"""Turns a proto into an onnx-ir model whose nodes are named, inlined and sorted."""

import graphlib
from collections.abc import Callable
from functools import cache

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from npu_emu._base import limits
from npu_emu.compiler.graph import Names
from npu_emu.errors import NpuEmuError, require
from npu_emu.frontend.onnx_io.sparse import without_sparse_tensors


def normal_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def is_standard(op_type: str) -> bool:
    return onnx.defs.has(op_type)


def normalise(proto: onnx.ModelProto, stays_whole: Callable[[str], bool]) -> ir.Model:
    """Afterwards every node has a unique name and its opset as `version`.

    The model's functions are inlined, but for those whose op type `stays_whole`.
    """
    try:
        model = ir.from_proto(without_sparse_tensors(proto))
        _record_opsets(model)
        _name_nodes(model.graph)
        _inline_functions(model, stays_whole)
    except (ir.serde.SerdeError, ir.passes.PassError, ValueError, RuntimeError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise NpuEmuError(f"the model is malformed: {str(cause)[:300]}") from error
    _name_nodes(model.graph)
    _sort(model.graph)
    return model


def _record_opsets(model: ir.Model) -> None:
    """On the nodes, because a function may import other opsets than the model that calls it."""
    outer = {normal_domain(domain): version for domain, version in model.opset_imports.items()}
    scopes: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    for scope in scopes:
        own = {normal_domain(domain): version for domain, version in scope.opset_imports.items()}
        for node in scope.all_nodes():
            node.domain = normal_domain(node.domain)
            node.version = own.get(node.domain, outer.get(node.domain))
        scope.opset_imports.clear()


def _name_nodes(graph: ir.Graph) -> None:
    """Unnamed nodes get the names that ATC gives them, which its keep_dtype file refers to."""
    names, unnamed = Names(), 0
    inner = (node for subgraph in graph.subgraphs() for node in subgraph)
    for node in (*graph, *inner):
        if not node.name:
            node.name, unnamed = f"{node.op_type}_{unnamed}", unnamed + 1
        node.name = names.claim(node.name)


def _inline_functions(model: ir.Model, stays_whole: Callable[[str], bool]) -> None:
    if not model.functions:
        return
    inliner = InlinePass(lambda function: not stays_whole(function.name))
    inliner.requires(model)

    @cache
    def size(scope: ir.Graph | ir.Function) -> int:
        callees = (model.functions.get(node.op_identifier()) for node in scope.all_nodes())
        return sum(1 if callee is None else size(callee) for callee in callees)

    require(
        size(model.graph) <= limits.NODES,
        f"its functions expand to {size(model.graph):,} nodes; the limit is {limits.NODES:,}",
    )
    inliner(model)


def _sort(graph: ir.Graph) -> None:
    try:
        graph.sort()
    except ValueError:
        order = {node: node.predecessors() for node in graph.all_nodes()}
        names = "some subgraph and the nodes around it"
        try:
            graphlib.TopologicalSorter(order).prepare()
        except graphlib.CycleError as cycle:
            names = " -> ".join(node.name for node in cycle.args[1])
        raise NpuEmuError(f"the graph has a cycle: {names}") from None
