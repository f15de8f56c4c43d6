"""Turns a proto into an onnx-ir model whose nodes are named, inlined and sorted."""

import graphlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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


@cache
def find_schema(op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(op_type, opset) if onnx.defs.has(op_type, opset) else None


def type_groups(schema: onnx.defs.OpSchema, count: int) -> tuple[str | None, ...]:
    """The type variable of each of `count` inputs. Inputs of one group have one dtype."""
    formals = [*schema.inputs, *list(schema.inputs[-1:]) * count][:count]
    return tuple(formal.type_str if formal.is_homogeneous else None for formal in formals)


def as_written(proto: onnx.ModelProto) -> ir.Model:
    """The model as ATC reads it: sorted, and with a name and an opset (`version`) on each node."""
    with _blaming_the_file():
        model = ir.from_proto(without_sparse_tensors(proto))
        _record_opsets(model)
    unnamed = (node for node in _outermost_first(model.graph) if not node.name)
    for number, node in enumerate(unnamed):  # A keep_dtype file refers to these names.
        node.name = f"{node.op_type}_{number}"
    _sort(model.graph)
    return model


def normalise(proto: onnx.ModelProto, stays_whole: Callable[[str], bool]) -> ir.Model:
    """`as_written`, with unique names, and with the functions inlined that do not stay whole."""
    model = as_written(proto)
    _make_names_unique(model.graph)
    if model.functions:
        with _blaming_the_file():
            _inline_functions(model, stays_whole)
        _make_names_unique(model.graph)
        _sort(model.graph)
    return model


@contextmanager
def _blaming_the_file() -> Iterator[None]:
    try:
        yield
    except (ir.serde.SerdeError, ir.passes.PassError, ValueError, RuntimeError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise NpuEmuError(f"the model is malformed: {str(cause)[:300]}") from error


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


def _outermost_first(graph: ir.Graph) -> list[ir.Node]:
    return [*graph, *(node for subgraph in graph.subgraphs() for node in subgraph)]


def _make_names_unique(graph: ir.Graph) -> None:
    names = Names()
    for node in _outermost_first(graph):
        node.name = names.claim(node.name or node.op_type)


def _inline_functions(model: ir.Model, stays_whole: Callable[[str], bool]) -> None:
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
