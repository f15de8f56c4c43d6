"""Changes to how a model begins, as by --input_shape, --input_fp16_nodes and --insert_op_conf."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from npu_emu.compiler.graph import Names, Value
from npu_emu.errors import require_known
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.image_input import ImageInput
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.frontend.options import Options
from npu_emu.frontend.schema import Parser
from npu_emu.frontend.source import OnnxGraph, OnnxNode
from npu_emu.frontend.unmatched import require_matches
from npu_emu.ops import Cast
from npu_emu.target.atc.aipp_file import AippBlock
from npu_emu.target.atc.aipp_rules import blocks_by_input, check_block
from npu_emu.target.atc.shapes import InputShapes, read_input_shapes
from npu_emu.target.chips import Chip
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32


def with_entry(graph: OnnxGraph, options: Options) -> tuple[OnnxGraph, InputShapes]:
    """Apply the options that name the model's inputs, and check those that name its nodes."""
    declared = {entry.name: entry.shape for entry in graph.inputs}
    shapes = read_input_shapes(declared, options.chip, options.typed)
    graph = with_fp16_inputs(with_input_shapes(graph, shapes), options.fp16_inputs)
    graph = with_aipp(graph, options.aipp, options.chip, shapes, options.fp16_inputs)
    require_matches(options.target, graph)
    return graph, shapes


def with_input_shapes(graph: OnnxGraph, shapes: InputShapes) -> OnnxGraph:
    """Replace the shapes that the file declares. A range or a -1 makes an axis free."""

    def shaped(entry: Declared) -> Declared:
        return replace(entry, shape=shapes.extents.get(entry.name, entry.shape))

    return replace(graph, inputs=tuple(map(shaped, graph.inputs)))


def example_inputs(declared: Sequence[Declared], shapes: InputShapes) -> list[Declared]:
    """Give the inputs with a shape that their gears or ranges allow."""

    def example(entry: Declared) -> Declared:
        if (shape := shapes.examples.get(entry.name)) is None:
            return entry
        if isinstance(entry, ImageInput):
            return entry.for_model_shape(shape)
        return replace(entry, shape=shape)

    return list(map(example, declared))


def with_fp16_inputs(graph: OnnxGraph, names: Collection[str]) -> OnnxGraph:
    """Make these inputs take fp16, which a Cast then turns into the model's own dtype."""
    inputs = {entry.name: entry for entry in graph.inputs}
    require_known("input in input_fp16_nodes", names, inputs)
    for entry in inputs.values():
        if entry.name in names and entry.dtype != FLOAT16:
            graph = _take_fp16(graph, entry)
    return graph


def with_aipp(
    graph: OnnxGraph,
    blocks: Sequence[AippBlock],
    chip: Chip,
    shapes: InputShapes,
    fp16_inputs: Collection[str],
) -> OnnxGraph:
    """Make the inputs that the blocks are for take images, through an Aipp node."""
    inputs = {entry.name: entry for entry in graph.inputs}
    for name, block in blocks_by_input(blocks, list(inputs)).items():
        check_block(block)
        has_geometry = any(
            block[field] for field in ("crop", "padding", "src_image_size_w", "src_image_size_h")
        )
        conflicts = {
            "--input_fp16_nodes on the same input (E10034)": name in fp16_inputs,
            "--dynamic_dims": shapes.gear_flag == "dynamic_dims",
            "a range in --input_shape on the same input; use gears": shapes.has_range(name),
            f"--input_format={shapes.input_format}": shapes.input_format not in (None, "NCHW"),
            "--dynamic_image_size if it has crop, padding or a source size": has_geometry
            and shapes.gear_flag == "dynamic_image_size",
        }
        for flag, is_given in conflicts.items():
            block.require(not is_given, "aipp_op", f"AIPP on {name!r} cannot go with {flag}")
        graph = _take_images(graph, ImageInput.before(inputs[name], block, chip))
    return graph


def _take_fp16(graph: OnnxGraph, own: Declared) -> OnnxGraph:
    def cast(emitter: Emitter, x: Value) -> Value:
        return emitter.emit(Cast(own.dtype or FLOAT16), x)

    return _behind_node(graph, replace(own, dtype=FLOAT16), "Cast", cast)


def _take_images(graph: OnnxGraph, images: ImageInput) -> OnnxGraph:
    def aipp(emitter: Emitter, x: Value) -> Value:
        y, dtype = emitter.emit(images.op(x.shape), x), images.model.dtype or FLOAT32
        return y if y.dtype == dtype else emitter.emit(Cast(dtype), y)

    return _behind_node(graph, images, "Aipp", aipp)


def _behind_node(
    graph: OnnxGraph, fed: Declared, op_type: str, parse: Callable[[Emitter, Value], Value]
) -> OnnxGraph:
    """Put a node between the input `fed` and its readers.

    The node's result takes over the input's name, so that no reader, however nested, has to change.
    """
    taken = Names(node.name for scope in graph.walk() for node in scope.nodes)
    name = taken.claim(f"{fed.name}_{op_type.lower()}")
    result = Declared(fed.name, None, None)
    node = OnnxNode(name, op_type, "", 1, (fed.name,), (result,), {}, Parser.of(parse))
    inputs = tuple(fed if entry.name == fed.name else entry for entry in graph.inputs)
    return replace(graph, inputs=inputs, nodes=(node, *graph.nodes))
