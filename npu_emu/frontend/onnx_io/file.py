"""An ONNX model as the user gave it, kept so that an excerpt or a patched copy can be written."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, Message
from onnx.external_data_helper import set_external_data

from npu_emu._base.arguments import as_path
from npu_emu._base.storage import PathLike, guarded, reserve, staged_folder
from npu_emu.errors import NpuEmuError, require
from npu_emu.frontend.onnx_io.side_files import protect_model, tensors_of
from npu_emu.frontend.onnx_io.tensors import contents
from npu_emu.target.numerics.dtypes import bit_width

ModelLike = str | os.PathLike[str] | onnx.ModelProto
Proto = TypeVar("Proto", bound=Message)


@dataclass(frozen=True, eq=False)
class OnnxFile:
    """The model as it was read, but for its weights and scales. It shares bytes with what runs.

    Attributes:
        path: where it was read from, beside which its external data lies; None for a proto.
    """

    path: Path | None
    _skeleton: onnx.ModelProto = field(repr=False)
    _raw_data: Mapping[str, np.ndarray] = field(repr=False)
    _changed: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    _scales: Mapping[str, float] = field(default_factory=dict, repr=False)

    @classmethod
    def keep(
        cls, proto: onnx.ModelProto, path: Path | None, arrays: Mapping[str, np.ndarray]
    ) -> "OnnxFile":
        """A copy of `proto`. `arrays` has the contents of any of its initializers, by name."""
        skeleton, shared = _without(proto, "graph"), {}
        skeleton.graph.CopyFrom(_without(proto.graph, "initializer"))
        for tensor in proto.graph.initializer:
            array = arrays.get(tensor.name)
            is_raw = tensor.HasField("raw_data") or tensor.external_data
            if array is not None and is_raw and bit_width(array.dtype) >= 8:
                shared[tensor.name] = array
                tensor = _without(tensor, "raw_data")
            skeleton.graph.initializer.append(tensor)
        return cls(path, skeleton, shared)

    def with_weights(self, arrays: Mapping[str, np.ndarray]) -> "OnnxFile":
        """In place of the initializers, or of the values of Constant nodes, of those names."""
        return replace(self, _changed={**self._changed, **arrays})

    def with_scales(self, scales: Mapping[str, float]) -> "OnnxFile":
        """In place of the `scale` attributes of the nodes that write the tensors of those names."""
        return replace(self, _scales={**self._scales, **scales})

    @guarded()
    def save(self, path: PathLike) -> None:
        """The tensors that were external go into one side file."""
        path = as_path("path", path)
        require(path.name not in ("", ".."), f"{path} is a folder; name a file, such as new.onnx")
        if self.path:
            protect_model(self._skeleton, self.path)
        proto, side_file = self.to_proto(), f"{path.name}.data"
        for kept, tensor in zip(tensors_of(self._skeleton), tensors_of(proto)):
            if kept.external_data:
                if tensor.external_data:
                    tensor.CopyFrom(_holding(tensor, contents(ir.from_proto(tensor), self.path)))
                set_external_data(tensor, side_file)
        reserve(path)
        with staged_folder(path.parent, [path.name]) as staged:
            onnx.save(proto, staged / path.name, format="protobuf")

    def to_proto(self) -> onnx.ModelProto:
        """A new proto, equal to the one that was read, but with the weights of side files in it."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self._skeleton)
        for tensor in proto.graph.initializer:
            if tensor.name in self._raw_data:
                tensor.raw_data = self._raw_data[tensor.name].tobytes()
                if tensor.external_data:
                    tensor.ClearField("external_data")
                    tensor.ClearField("data_location")
        places = _weights_of(proto.graph)
        for name, array in self._changed.items():
            require(name in places, f"weight {name!r} is no dense tensor of the file's main graph")
            places[name].CopyFrom(_holding(places[name], array))
        nodes = proto.graph.node
        scales = {y: x for n in nodes for x in n.attribute if x.name == "scale" for y in n.output}
        for name, scale in self._scales.items():
            require(
                name in scales, f"the node that writes {name!r} is not in the file's main graph"
            )
            scales[name].f = scale
        return proto


def _weights_of(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    constants = (node for node in graph.node if node.op_type == "Constant")
    held = {node.output[0]: x.t for node in constants for x in node.attribute if x.HasField("t")}
    return held | {tensor.name: tensor for tensor in graph.initializer}


def _holding(like: onnx.TensorProto, array: np.ndarray) -> onnx.TensorProto:
    tensor = onnx.numpy_helper.from_array(array, like.name)
    tensor.metadata_props.extend(like.metadata_props)
    if like.doc_string:
        tensor.doc_string = like.doc_string
    return tensor


def _without(message: Proto, name: str) -> Proto:
    """A copy that lacks one field. Clearing the field of a copy would not free its memory."""
    kept: dict[str, Any] = {
        descriptor.name: getattr(message, descriptor.name)
        for descriptor in message.DESCRIPTOR.fields
        if descriptor.name != name and (descriptor.is_repeated or message.HasField(descriptor.name))
    }
    return type(message)(**kept)


def path_of(model: ModelLike) -> Path | None:
    return None if isinstance(model, onnx.ModelProto) else Path(model).absolute()


def read_proto(model: ModelLike) -> onnx.ModelProto:
    if isinstance(model, onnx.ModelProto):
        require(model.HasField("graph"), "the ModelProto holds no graph")
        return model
    require(
        isinstance(model, str | os.PathLike),
        f"a model is a path or an onnx.ModelProto, not a {type(model).__name__}",
    )
    try:
        proto = onnx.load(as_path("model", model), format="protobuf", load_external_data=False)
    except OSError as error:
        raise NpuEmuError(f"cannot read the model {model}: {error.strerror}") from None
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.HasField("graph"):
        with Path(model).open("rb") as file:
            is_pointer = file.read(24).startswith(b"version https://git-lfs")
        cause = "it is a Git LFS pointer; run `git lfs pull`"
        if not is_pointer:
            cause = "it is truncated or in another format; export or download it again"
        raise NpuEmuError(f"{model} is not an ONNX model: {cause}")
    protect_model(proto, Path(model))
    return proto
