"""Constant folding, of shape arithmetic above all."""

import math

import numpy as np
import onnx_ir as ir

from npu_emu.editing.drafting.evaluation import by_emulator
from npu_emu.editing.drafting.rules import Rule
from npu_emu.editing.drafting.site import Results, Site
from npu_emu.errors import NpuEmuError
from npu_emu.frontend.onnx_io.inference import FreeSize, as_proto, sizes_in
from npu_emu.frontend.onnx_io.shape_arithmetic import in_numpy
from npu_emu.frontend.onnx_io.values import (
    contents,
    dtype_of,
    extents,
    int64s,
    integers,
    settled,
    static_shape,
    subgraphs,
)

# A larger result would swell the file, and ATC folds it anyway.
_MOST_ELEMENTS = 1 << 16
# Random ones differ from run to run, and quantised weights keep the form that tools look for.
_NEVER_FOLDED = (
    "Constant",
    "Bernoulli",
    "Dropout",
    "Multinomial",
    "QuantizeLinear",
    "DequantizeLinear",
)


def _stays(site: Site) -> bool:
    """An output of a graph needs a node that makes it."""
    return site.node.op_type == "Identity" and site.node.outputs[0].is_graph_output()


def _known_sizes(site: Site) -> Results | None:
    if site.node.op_type == "Size":
        return np.array(math.prod(static_shape(site.input(0))), np.int64)
    sizes = sizes_in(site.node.outputs[0])
    if sizes is None or any(isinstance(n, FreeSize) for n in sizes.flat) or _stays(site):
        return None
    return sizes.astype(np.int64)


def _on_constants(site: Site) -> Results | None:
    node = site.node
    if node.op_type in _NEVER_FOLDED or node.op_type.startswith("Random") or subgraphs(node):
        return None
    arrays = [None if x is None else settled(contents(x)) for x in node.inputs]
    if node.op_type == "Identity":
        return None if _stays(site) else node.inputs
    if sum(math.prod(static_shape(y)) for y in node.outputs) > _MOST_ELEMENTS:
        return None
    if (result := in_numpy(node, arrays)) is not None:
        return result
    try:
        return by_emulator(as_proto(node), node.version or 0, arrays)
    except NpuEmuError:
        return None


def _empty_result(site: Site) -> Results | None:
    [result, *others] = site.node.outputs
    if others or site.node.op_type == "Constant" or _stays(site) or 0 not in static_shape(result):
        return None
    return np.zeros(static_shape(result), dtype_of(result))


def _empty_parts(site: Site) -> Results | None:
    axis = site.get("axis", 1)
    parts = [x for x in site.node.inputs if not (shape := extents(x)) or shape[axis] != 0]
    return site.again(*parts) if 0 < len(parts) < len(site.node.inputs) else None


def _empty_splits(site: Site) -> Results | None:
    """Each part becomes a Slice, so that an empty one can be folded by itself."""
    x, sizes = site.input(0), site.get("split") or integers(site.input(1))
    if 0 not in sizes:
        return None
    ends, axis = np.cumsum(sizes).tolist(), int64s(site.get("axis", 0))
    return [
        x if size == ends[-1] else site.op("Slice", x, int64s(end - size), int64s(end), axis)
        for size, end in zip(sizes, ends)
    ]


def _needless_copy(site: Site) -> Results | None:
    """Function bodies are full of these. Those that the user wrote stay."""
    x, [y] = site.input(0), site.node.outputs
    is_copy = isinstance(x.type, ir.TensorType) and x.dtype == y.dtype
    return x if is_copy and site.node.meta.get("is_new") and not _stays(site) else None


RULES = (
    Rule("*", "fold", "folded, since its sizes are known", _known_sizes),
    Rule("*", "fold", "folded, since its inputs are constants", _on_constants),
    Rule("*", "fold", "folded, since its result is empty", _empty_result),
    Rule("Concat", "fold", "its empty parts are left out", _empty_parts),
    Rule("Split", "fold", "written as Slices, since a part is empty", _empty_splits),
    Rule("Cast Identity", "fold", "removed, since it does nothing", _needless_copy),
)
