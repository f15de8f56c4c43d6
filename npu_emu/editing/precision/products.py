"""Exact edits for a chip that cannot keep a product in float32."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import onnx_ir as ir

from npu_emu.editing.drafting.draft import Draft
from npu_emu.editing.drafting.site import Site
from npu_emu.frontend.onnx_io.values import attribute, contents, extents

Shapes = Mapping[str, tuple[int, ...]]
"""Those of the tensors on a sample, by name."""

_RESHAPES = "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Cast"
_MASKS_ANY_SCORE = -1e30


def multiply_outer_products(draft: Draft, candidates: Collection[str]) -> None:
    """A MatMul with K = 1 adds nothing up, and the vector unit multiplies in float32."""
    for node in draft.nodes():
        if _is(node, "MatMul") and node.name in candidates:
            a, b = (extents(x) or () for x in node.inputs)
            if min(len(a), len(b)) >= 2 and 1 in (a[-1], b[-2]):
                site = Site(draft, node)
                draft.note("replace", node, "a product with K = 1 becomes a Mul")
                site.replace_with(site.op("Mul", *node.inputs))


def remove_key_biases(draft: Draft, candidates: Collection[str], shapes: Shapes) -> None:
    """Such a bias adds the same to every score of a row, which Softmax ignores.

    In fp16 it leaves the scores no digits for their differences.
    """
    for node in draft.nodes():
        is_scores = _is(node, "MatMul") and node.name in candidates
        if is_scores and _only_softmax_reads(node.outputs[0], draft, shapes):
            for adder, slot in list(_biases_equal_for_all_keys(node.inputs[1], shapes)):
                site = Site(draft, adder)
                draft.note(
                    "replace", adder, "a bias of the keys, which Softmax ignores, is removed"
                )
                is_add = adder.op_type == "Add"
                site.replace_with(site.input(1 - slot) if is_add else site.again(*adder.inputs[:2]))


def _only_softmax_reads(scores: ir.Value, draft: Draft, shapes: Shapes) -> bool:
    """Through nodes that pass a shift of a whole row on as one."""
    row = _shape(scores, shapes)[-1:]
    while row and _is_private(scores):
        [(node, slot)] = _readers(scores)
        if _is(node, "Softmax", "LogSoftmax"):
            axis = attribute(node, "axis", -1 if draft.opset >= 13 else 1)
            return axis in (-1, len(_shape(scores, shapes)) - 1)
        if _is(node, "Where") and slot:
            fill = contents(node.inputs[3 - slot])
            keeps_shift = fill is not None and bool(np.all(fill <= _MASKS_ANY_SCORE))
        else:
            keeps_shift = _is(node, "Add", "Sub") or _passes_on(node) == slot
        scores = node.outputs[0]
        if not keeps_shift or _shape(scores, shapes)[-1:] != row:
            return False
    return False


def _biases_equal_for_all_keys(
    keys: ir.Value | None, shapes: Shapes
) -> Iterator[tuple[ir.Node, int]]:
    """The node and slot of a constant that is added on the way to `keys` (..., depth, keys)."""
    moves: list[ir.Node] = []
    while keys is not None and _is_private(keys) and (node := keys.producer()):
        slots = (0, 1) if _is(node, "Add") else (2,) if _is(node, "Gemm") else ()
        for slot in (slot for slot in slots if slot < len(node.inputs)):
            bias, other = contents(node.inputs[slot]), node.inputs[1 - slot % 2]
            widens = _is(node, "Add") and _shape(other, shapes) != _shape(keys, shapes)
            if (
                bias is not None
                and not widens
                and _is_equal_along_keys(bias, [node, *moves], shapes)
            ):
                yield node, slot
                return
        source = 0 if _is(node, "Transpose") else _passes_on(node)
        if source is None:
            return
        moves.insert(0, node)
        keys = node.inputs[source]


def _is_equal_along_keys(bias: np.ndarray, nodes: list[ir.Node], shapes: Shapes) -> bool:
    """Follows the place of each of its values, from the node that adds it through the others."""
    sizes = [_shape(node.outputs[0], shapes) for node in nodes]
    if not all(sizes) or sizes[-1][-1] < 2 or len(sizes[-1]) < 2 or not np.isfinite(bias).all():
        return False
    places = np.broadcast_to(np.arange(bias.size, dtype=np.int32).reshape(bias.shape), sizes[0])
    for node, shape in zip(nodes[1:], sizes[1:]):
        is_turn = node.op_type == "Transpose"
        places = places.transpose(attribute(node, "perm")) if is_turn else places.reshape(shape)
    return bool(np.all(places == places[..., :1]))


def _passes_on(node: ir.Node) -> int | None:
    """The slot of the input that a node only reshapes, or scales by one number."""
    if _is(node, *_RESHAPES):
        return 0 if node.outputs[0].dtype and node.outputs[0].dtype.is_floating_point() else None
    for slot in (0, 1) if _is(node, "Mul") else (0,) if _is(node, "Div") else ():
        factor = extents(node.inputs[1 - slot])
        if factor is not None and set(factor) <= {1}:
            return slot
    return None


def _shape(value: ir.Value | None, shapes: Shapes) -> tuple[int, ...]:
    """Empty if it is not known."""
    known = extents(value)
    if known is not None and None not in known:
        return known  # type: ignore[return-value]
    return shapes.get(value.name or "", ()) if value else ()


def _is_private(value: ir.Value) -> bool:
    """Whether one node alone reads its values."""
    return len(_readers(value)) == 1 and not value.is_graph_output()


def _readers(value: ir.Value) -> list[tuple[ir.Node, int]]:
    return [use for use in value.uses() if not _is(use.node, "Shape", "Size")]


def _is(node: ir.Node, *op_types: str) -> bool:
    return not node.domain and node.op_type in op_types
