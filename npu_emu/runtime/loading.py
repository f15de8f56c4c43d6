"""`load`, and the checks of its options."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import onnx

from npu_emu._base.arguments import as_flag, as_integer, as_names, as_path
from npu_emu._base.storage import PathLike
from npu_emu.compiler.passes import Target
from npu_emu.errors import blame, unknown, warn
from npu_emu.frontend.entry import with_aipp, with_fp16_inputs, with_input_shapes
from npu_emu.frontend.onnx_io.file import read_proto
from npu_emu.frontend.options import FrontendOptions, OutputDtypes
from npu_emu.frontend.precheck import require_convertible
from npu_emu.frontend.reading import read_model
from npu_emu.runtime.collection import collection_paused
from npu_emu.runtime.compiler import Compiler
from npu_emu.runtime.fusion_options import as_fusions, as_modes
from npu_emu.runtime.int8_rules import int8_refusals
from npu_emu.runtime.model import Model
from npu_emu.runtime.options import Options
from npu_emu.runtime.unmatched import require_matches
from npu_emu.target.atc.aipp_file import read_aipp_file
from npu_emu.target.atc.custom_dtypes import read_custom_dtypes
from npu_emu.target.atc.shapes import read_input_shapes
from npu_emu.target.chips import DEFAULT_SOC, Chip
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import as_dtype


def load(
    model: str | os.PathLike[str] | onnx.ModelProto,
    soc: str | Chip = DEFAULT_SOC,
    precision: str = "force_fp16",
    keep_dtype: Iterable[str] = (),
    strict: bool = False,
    *,
    outputs: Sequence[str] | None = None,
    output_dtype: Any = None,
    mixlist: Mapping[str, Any] | None = None,
    weight_clip: bool = True,
    saturate: bool | None = None,
    hf32_conv: bool = True,
    hf32_matmul: bool = False,
    rotated_roi_format: Literal["NCHW", "NHWC"] | None = None,
    fusion: bool | str | os.PathLike[str] | Mapping[str, bool] = False,
    implementation_modes: Mapping[str, str] | None = None,
    aipp: PathLike | None = None,
    customize_dtypes: PathLike | None = None,
    input_fp16_nodes: Sequence[str] = (),
    input_shape: str | None = None,
    input_format: str | None = None,
    dynamic_batch_size: str | None = None,
    dynamic_image_size: str | None = None,
    dynamic_dims: str | None = None,
    seed: int = 0,
) -> Model:
    """Read an ONNX model, to be emulated as `soc` runs it in the mode `precision`.

    Args:
        model: a path or an `onnx.ModelProto`.
        soc: a --soc_version name.
        precision: a --precision_mode or --precision_mode_v2 name, or "reference".
        keep_dtype: node names, or `"OpType::<device op>"`, that keep the model's dtype.
        strict: refuse a model in which `check_conversion` finds an error other than an unbound
            shape, and an attribute of the wrong type.
        outputs: end the model at these tensors, or `"<node>:<index>"`, as --out_nodes does.
        output_dtype: a dtype for all outputs, or dtypes by output, as --output_type gives.
        mixlist: the content of a --modify_mixlist file.
        weight_clip: clamp weights to the range of the dtype that they are narrowed to.
        saturate: whether fp16 and bf16 overflow saturates; by default, as the chip does.
        hf32_conv: whether the float32 operands of a convolution are first rounded to HF32.
        hf32_matmul: whether those of a matrix product are.
        rotated_roi_format: the layout of RoiAlignRotatedV2's features, if six RoIs leave it open.
        fusion: whether to fuse nodes as ATC does. A --fusion_switch_file, or a mapping such as
            `{"GeluFusionPass": False}`, turns it on, except for the passes that it turns off.
        implementation_modes: modes by node name or `"OpType::<device op>"`, as --op_precision_mode
            gives them. Beside "high_precision", only Gelu's "high_performance" is modelled.
        aipp: the static AIPP file of --insert_op_conf. Its inputs then take images in uint8.
        customize_dtypes: the file of --customize_dtypes.
        input_fp16_nodes: the names of inputs that take fp16.
        input_shape: the text of --input_shape, such as "x:-1,3,224,224". A call must keep to its
            sizes and ranges.
        input_format: the text of --input_format.
        dynamic_batch_size: the text of --dynamic_batch_size. A call must use one of its gears.
        dynamic_image_size: the text of --dynamic_image_size, which gives gears too.
        dynamic_dims: the text of --dynamic_dims, which gives gears too.
        seed: decides the draws of random nodes, which are the same on every call.

    Returns:
        The model, which compiles on its first call for each set of input shapes.

    Examples:
        By default the chip computes in fp16, whose neighbouring values near 2048 are 2 apart.

        >>> import numpy as np, onnx.parser, npu_emu as npu
        >>> network = onnx.parser.parse_model('''
        ...     <ir_version: 8, opset_import: ["": 17]>
        ...     add (float[1] a, float[1] b) => (float[1] y) { y = Add(a, b) }
        ... ''')
        >>> inputs = {"a": np.float32([2048]), "b": np.float32([1])}
        >>> npu.load(network, "Ascend310P3")(inputs)["y"]
        array([2048.], dtype=float32)
        >>> npu.load(network, precision="reference")(inputs)["y"]
        array([2049.], dtype=float32)
    """
    numerics = Numerics(
        soc,
        precision,
        saturate=saturate,
        hf32_conv=hf32_conv,
        hf32_matmul=hf32_matmul,
        mixlist=mixlist,
    )
    if rotated_roi_format not in (None, "NCHW", "NHWC"):
        raise unknown("rotated_roi_format", rotated_roi_format, ["NCHW", "NHWC"])
    frontend = FrontendOptions(
        strict=as_flag("strict", strict),
        outputs=tuple(filter(None, as_names("outputs", outputs))) or None,
        output_dtype=_output_dtypes(output_dtype),
        rotated_roi_format=rotated_roi_format,
        seed=as_integer("seed", seed, 0),
    )
    kept = frozenset(as_names("keep_dtype", keep_dtype))
    target = Target(numerics, kept, as_flag("weight_clip", weight_clip))
    target = replace(
        target, fusions=as_fusions(fusion), implementation_modes=as_modes(implementation_modes)
    )
    if customize_dtypes is not None:
        rules = read_custom_dtypes(as_path("customize_dtypes", customize_dtypes))
        target = replace(target, custom_dtypes=rules)
    blocks = [] if aipp is None else read_aipp_file(as_path("aipp", aipp))
    fp16_inputs = as_names("input_fp16_nodes", input_fp16_nodes)
    if frontend.strict:
        require_convertible(read_proto(model), numerics.chip)
    with collection_paused():
        source = read_model(model, frontend)
    shapes = read_input_shapes(
        {entry.name: entry.shape for entry in source.graph.inputs},
        numerics.chip,
        input_shape=input_shape,
        input_format=input_format,
        dynamic_batch_size=dynamic_batch_size,
        dynamic_image_size=dynamic_image_size,
        dynamic_dims=dynamic_dims,
    )
    graph = with_fp16_inputs(with_input_shapes(source.graph, shapes), fp16_inputs)
    graph = with_aipp(graph, blocks, numerics.chip, shapes, fp16_inputs)
    require_matches(target, graph)
    for message in int8_refusals(numerics, graph, shapes):
        warn(message)
    options = Options(replace(frontend, shapes=shapes), target)
    return Model(Compiler(replace(source, graph=graph), options))


@blame("output_dtype")
def _output_dtypes(given: Any) -> OutputDtypes | None:
    if isinstance(given, Mapping):
        return tuple((name, as_dtype(dtype)) for name, dtype in given.items())
    return None if given is None else as_dtype(given)
