"""Sparse initializers and constants, which onnx-ir does not read."""

import math
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from npu_emu._base import limits
from npu_emu.errors import blame, require
from npu_emu.frontend.onnx_io.scopes import Scope, scopes
from npu_emu.frontend.onnx_io.tensors import contents


def without_sparse_tensors(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with dense tensors in their place, or `proto` itself if it has none."""
    if not any(_initializers(scope) or _attributes(scope) for scope in scopes(proto)):
        return proto
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    for scope in scopes(copy):
        if isinstance(scope, onnx.GraphProto):
            scope.initializer.extend(map(_dense, scope.sparse_initializer))
            scope.ClearField("sparse_initializer")
        for attribute in _attributes(scope):
            attribute.CopyFrom(helper.make_attribute("value", _dense(attribute.sparse_tensor)))
    return copy


def _initializers(scope: Scope) -> Sequence[onnx.SparseTensorProto]:
    return scope.sparse_initializer if isinstance(scope, onnx.GraphProto) else ()


def _attributes(scope: Scope) -> list[onnx.AttributeProto]:
    constants = (node for node in scope.node if node.op_type == "Constant")
    return [a for node in constants for a in node.attribute if a.HasField("sparse_tensor")]


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    """Each value has one flat index, or a row of coordinates."""
    name, shape = sparse.values.name, tuple(sparse.dims)
    with blame(f"sparse tensor {name!r}"):
        values = _array(sparse.values).ravel()
        require(min(shape, default=0) >= 0, f"it has the shape {shape}")
        size = math.prod(shape)
        limits.check_fits_memory("it", size * values.itemsize)
        require(size * values.itemsize < 2**31, "it would take more than 2 GiB when made dense")
        dense = np.zeros(shape, values.dtype)
        if values.size:
            indices = _array(sparse.indices)
            extents = shape if indices.ndim == 2 else (size,)
            require(
                indices.dtype.kind == "i"
                and indices.shape in (values.shape, (values.size, len(shape))),
                f"its {values.size} values do not go with indices {list(indices.shape)}",
            )
            rows = indices.reshape(values.size, len(extents))
            require(((rows >= 0) & (rows < extents)).all(), f"an index is outside {list(shape)}")
            dense.reshape(extents)[tuple(rows.T)] = values
    return numpy_helper.from_array(dense, name)


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    require(tensor.data_location != tensor.EXTERNAL, "it lies in a side file; store it as dense")
    return contents(ir.serde.deserialize_tensor(tensor), None)
