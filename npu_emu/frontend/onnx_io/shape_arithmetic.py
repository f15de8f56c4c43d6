"""Computes in NumPy the nodes that exporters use to work out shapes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from npu_emu.frontend.onnx_io.values import attribute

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
