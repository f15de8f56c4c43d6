"""Edits of the model as a whole: its inputs, its names, its imports and what nothing reads."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import onnx
import onnx_ir as ir

from npu_emu.compiler.passes.target import OP_TYPE_PREFIX
from npu_emu.editing.drafting.draft import Draft, discard
from npu_emu.errors import require, require_known
from npu_emu.frontend.onnx_io.inference import schema_of
from npu_emu.frontend.onnx_io.normalise import is_standard
from npu_emu.frontend.onnx_io.scopes import scopes
from npu_emu.frontend.onnx_io.values import Extents, describe_as, extents, subgraphs
from npu_emu.target.atc.parsers import DEFAULT_DOMAIN, parser_table

_FIRST_IR_WITH_PLAIN_WEIGHTS = 4


def note_what_reading_did(draft: Draft, proto: onnx.ModelProto) -> None:
    """Reading a model inlines its functions, and makes its names unique and its tensors dense."""
    for function in proto.functions:
        if (function.domain, function.name, function.overload) not in draft.model.functions:
            draft.note("replace", function.name, "the model's function is inlined")
    for name, count in Counter(node.name for node in proto.graph.node if node.name).items():
        if count > 1:
            draft.note("graph", name, "the further nodes of this name are numbered")
    for scope in scopes(proto):
        for node in scope.node:
            if any(held.HasField("sparse_tensor") for held in node.attribute):
                draft.note("attribute", node.name, "its sparse tensor is stored as a dense one")


def make_names_listable(draft: Draft) -> None:
    """A line of a keep_dtype file cannot hold every name."""
    for node in draft.nodes():
        name = node.name or ""
        if name.splitlines() != [name.strip()] or name.startswith(OP_TYPE_PREFIX):
            plain = "_".join(name.removeprefix(OP_TYPE_PREFIX).split()) or node.op_type
            draft.note("graph", node, "renamed, so that a keep_dtype file can list it")
            node.name = draft.node_names.claim(plain)


def separate_weights_from_inputs(draft: Draft) -> None:
    """ATC takes an input that has an initializer for a constant, and so does folding."""
    if weights := [value for value in draft.graph.inputs if value.is_initializer()]:
        for value in weights:
            draft.graph.inputs.remove(value)
        draft.note("graph", "", f"{len(weights):,} weight(s) are no longer listed as inputs")
    draft.model.ir_version = max(draft.model.ir_version, _FIRST_IR_WITH_PLAIN_WEIGHTS)


@contextmanager
def bound_shapes(draft: Draft, input_shapes: Mapping[str, Extents]) -> Iterator[None]:
    """Bind the inputs. In the body, no shape is known unless it follows from theirs.

    The shapes that a file declares for other tensors may be those of one traced example. And no
    runtime holds two axes of one name to one size, so in the body each has a name of its own.
    """
    inputs = {value.name or "": value for value in draft.graph.inputs}
    require_known("input in --input_shape", input_shapes, inputs)
    changed = [name for name, shape in input_shapes.items() if _bind(draft, inputs[name], shape)]
    declared = [value.shape for value in draft.graph.outputs]
    given_names: dict[str | None, str | None] = {}

    def apart(size: int | ir.SymbolicDim) -> int | str:
        if isinstance(size, int) and size >= 0:  # -1 stands for a free size.
            return size
        given_names[name := f"axis{len(given_names)}"] = getattr(size, "value", None)
        return name

    for value in draft.values():
        if value.const_value is not None:
            describe_as(value, value.const_value)
        elif value.shape is not None:
            is_input = value in draft.graph.inputs
            value.shape = ir.Shape(map(apart, value.shape)) if is_input else _trusted_rank(value)
    yield
    for value in draft.values():
        if value.shape is not None:
            sizes = (n if isinstance(n, int) else given_names.get(n.value) for n in value.shape)
            value.shape = ir.Shape(sizes)
    for value, shape in zip(draft.graph.outputs, declared):
        inferred = extents(value)
        if shape is not None and (inferred is None or (not changed and _agree(shape, inferred))):
            value.shape = ir.Shape([None] * len(shape)) if changed else shape


def _trusted_rank(value: ir.Value) -> ir.Shape | None:
    """Even a rank may depend on the inputs, so it is believed only where inference cannot reach."""
    node, rank = value.producer(), len(value.shape or ())
    # Some exporters declare a scalar where they know nothing.
    is_trusted = node is None or (rank and (not schema_of(node) or "body" in node.attributes))
    return ir.Shape([None] * rank) if is_trusted else None


def _agree(declared: ir.Shape, inferred: Extents) -> bool:
    pairs = ((a, b) for a, b in zip(declared, inferred) if isinstance(a, int) and b is not None)
    return len(declared) == len(inferred) and all(a == b for a, b in pairs)


def _bind(draft: Draft, value: ir.Value, shape: tuple[int | None, ...]) -> bool:
    own = extents(value)
    require(
        own is None or len(own) == len(shape),
        f"--input_shape gives {value.name!r} {len(shape)} axes, but it has {len(own or ())}",
    )
    if own == shape:
        return False
    names = [None if isinstance(size, int) else size for size in value.shape or [None] * len(shape)]
    value.shape = ir.Shape([name if size is None else size for name, size in zip(names, shape)])
    sizes = ", ".join("?" if size is None else str(size) for size in shape)
    draft.note("graph", value.name or "", f"the input's shape is now [{sizes}]")
    return True


def move_custom_nodes(draft: Draft) -> None:
    """ATC registers most of its own operators in the default domain alone."""
    table = parser_table()
    for node in draft.nodes():
        row = table.get((node.domain, node.op_type))
        is_parsed = not node.domain or (row and row.takes(node.version or 0))
        is_own = (DEFAULT_DOMAIN, node.op_type) in table and not is_standard(node.op_type)
        is_call = node.op_identifier() in draft.model.functions
        if is_own and draft.opset and not (is_parsed or is_call):
            draft.note("graph", node, f"moved from the domain {node.domain!r} to the default one")
            node.domain, node.version = "", draft.opset


def remove_dead_nodes(draft: Draft) -> None:
    """ATC looks for a parser even for a node whose outputs nothing reads."""
    for node in _dead_nodes(draft.graph):
        draft.note("graph", node, "removed, since nothing reads it")


def remove_leftovers(draft: Draft) -> None:
    """Remove the nodes, weights and imports that the rewrites have left without a use."""
    _dead_nodes(draft.graph)
    for graph in draft.model.graphs():
        for name, value in list(graph.initializers.items()):
            if not (value.uses() or value.is_graph_output() or value.is_graph_input()):
                del graph.initializers[name]
    used = {"", *(node.domain for node in draft.nodes())}
    for domain in sorted(draft.graph.opset_imports.keys() - used):
        if not draft.model.functions:
            del draft.graph.opset_imports[domain]
            draft.note("graph", "", f"the unused import of {domain!r} is removed")


def _dead_nodes(graph: ir.Graph) -> list[ir.Node]:
    """Removes them, and gives them."""
    dead = []
    for node in reversed(graph):
        if any(value.uses() or value.is_graph_output() for value in node.outputs):
            dead += [each for inner in subgraphs(node) for each in _dead_nodes(inner)]
        else:
            discard(node)
            dead.append(node)
    return dead
