"""Computes one node on constants: shape arithmetic in NumPy, and all else by the emulator."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from npu_emu.editing.drafting.values import attribute
from npu_emu.runtime import load

Arrays = Sequence[np.ndarray | None]


def _slice(x: np.ndarray, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    index = [slice(None)] * x.ndim
    for at, (start, end) in enumerate(zip(starts.tolist(), ends.tolist())):
        axis = at if axes is None else axes[at]
        # Going backwards from before the first element, ONNX takes it and Python does not.
        index[axis] = slice(max(start, -x.shape[axis]), end, 1 if steps is None else steps[at])
    return x[tuple(index)]


def _reshape(x: np.ndarray, shape: np.ndarray, allowzero: int = 0) -> np.ndarray:
    return x.reshape([n if n or allowzero else x.shape[at] for at, n in enumerate(shape)])


MOVEMENTS: Mapping[str, Callable[..., Any]] = {
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Identity": lambda x: x,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(axes)),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(np.ravel(axes))),
}
"""These only move elements, so they also take sizes that are partly unknown."""

_IN_NUMPY: Mapping[str, Callable[..., Any]] = {
    **MOVEMENTS,
    "Add": np.add,
    "Equal": np.equal,
    "Mul": np.multiply,
    "Sub": np.subtract,
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Where": np.where,
}


def in_numpy(node: ir.Node, arrays: Arrays) -> np.ndarray | None:
    """Evaluate a node in NumPy. Give None if NumPy has no function that fits it."""
    if node.op_type not in _IN_NUMPY:
        return None
    attributes = {name: attribute(node, name) for name in node.attributes}
    has_objects = any(x is not None and x.dtype == object for x in arrays)
    try:
        with np.errstate(all="ignore"):
            result = _IN_NUMPY[node.op_type](*arrays, **attributes)
    except (ValueError, TypeError, IndexError):
        return None
    return np.asarray(result, object if has_objects else None)


def by_emulator(node: onnx.NodeProto, opset: int, arrays: Arrays) -> list[np.ndarray]:
    """The node's outputs at "reference". Its inputs must have names of their own."""
    stored = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(x))
        for name, x in zip(node.input, arrays)
        if x is not None
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = helper.make_graph([*stored, node], node.op_type, [], outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return list(load(model, precision="reference")({}).values())
