"""A few nodes of a model with their inputs, saved for a bug report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from npu_emu._base.arguments import as_path, require_type
from npu_emu._base.storage import PathLike, guarded, protect, reserve, staged_folder
from npu_emu.checks.data.arrays import write_archive
from npu_emu.compiler.passes import Target
from npu_emu.frontend.entry import with_input_shapes
from npu_emu.frontend.image_input import ImageInput
from npu_emu.frontend.onnx_io.extract import Excerpt
from npu_emu.frontend.onnx_io.normalise import normalise
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.frontend.reading import read_graph
from npu_emu.frontend.registry import has_custom_parser
from npu_emu.frontend.source import Source
from npu_emu.layout.tensor import to_numpy
from npu_emu.runtime import Model
from npu_emu.runtime.compiler import Compiler
from npu_emu.runtime.inputs import Feeds
from npu_emu.target.numerics import REFERENCE

_MODEL, _INPUTS, _EXPECTED = "model.onnx", "inputs.npz", "expected.npz"


def reserve_files(folder: Path) -> None:
    for name in _MODEL, _INPUTS, _EXPECTED:
        reserve(folder / name, named=False)


@guarded()
def save_nodes(
    model: Model, inputs: Feeds, folder: PathLike, first: str, last: str | None = None
) -> None:
    """Save the nodes from `first` to `last` as model.onnx in `folder`.

    Beside it, inputs.npz and expected.npz hold the tensors that enter and leave those nodes
    when the whole model runs on `inputs` at "reference".

    Args:
        model: a model from `load`.
        inputs: one sample, in any form that the model takes.
        folder: where the three files go.
        first: the name of the first ONNX node to save.
        last: the name of the last one.

    Examples:
        >>> import numpy as np, onnx.parser, npu_emu as npu
        >>> network = onnx.parser.parse_model('''
        ...     <ir_version: 8, opset_import: ["": 17]>
        ...     size (float[2] x) => (float[2] y) { [square] s = Mul(x, x) [root] y = Sqrt(s) }
        ... ''')
        >>> _ = npu.save_nodes(npu.load(network), np.float32([3, 4]), "root", "root", "root")
        >>> np.load("root/inputs.npz")["s"].tolist()
        [9.0, 16.0]
    """
    require_type("model", model, Model, "what npu_emu.load gives")
    require_type("first", first, str, "the name of a node")
    require_type("last", last, str | None, "the name of a node")
    folder = as_path("folder", folder)
    compiler, feeds = model.compiler, model.compiler.feeds(inputs)
    file = compiler.source.file
    if file.path:
        protect(file.path)
    proto = file.to_proto()
    whole = normalise(proto, has_custom_parser).graph
    for name in feeds.keys() & whole.initializers.keys():  # A given value replaces the default.
        whole.initializers.pop(name).const_value = None
    excerpt = Excerpt(whole, file.path, first, last or first)
    inner = tuple(name for name in (*excerpt.inputs, *excerpt.outputs) if name not in feeds)
    options = replace(compiler.options.whole(), target=Target(REFERENCE), outputs=inner)
    shapes = compiler.source.shapes
    graph = with_input_shapes(read_graph(proto, file.path, options), shapes)
    plain = Compiler(Source(graph, shapes, file), options)
    taken = {entry.name: _as_the_file_takes(entry, feeds[entry.name]) for entry in compiler.inputs}
    feeds = plain.feeds(feeds | taken)
    arrays = feeds | Model(plain)(feeds)
    with staged_folder(folder) as scratch:
        (scratch / _MODEL).write_bytes(excerpt.to_proto(arrays).SerializeToString())
        write_archive(scratch / _INPUTS, {name: arrays[name] for name in excerpt.inputs})
        write_archive(scratch / _EXPECTED, {name: arrays[name] for name in excerpt.outputs})


def _as_the_file_takes(entry: Declared, x: Any) -> Any:
    """AIPP is no part of the ONNX file, so an excerpt starts from its result."""
    return to_numpy(entry.op(x.shape)(x)) if isinstance(entry, ImageInput) else x
