"""`load`."""

from collections.abc import Iterable
from typing import Unpack

from npu_emu.errors import warn
from npu_emu.frontend.onnx_io.file import ModelLike
from npu_emu.frontend.options import Keywords, Options
from npu_emu.frontend.precheck import require_convertible
from npu_emu.frontend.reading import read_model
from npu_emu.frontend.refusals import lacking_operators, refused_flags
from npu_emu.runtime.collection import collection_paused
from npu_emu.runtime.compiler import Compiler
from npu_emu.runtime.model import Model
from npu_emu.target.chips import DEFAULT_SOC, Chip


def load(
    model: ModelLike,
    soc: str | Chip = DEFAULT_SOC,
    precision: str = "force_fp16",
    keep_dtype: Iterable[str] = (),
    strict: bool = False,
    **options: Unpack[Keywords],
) -> Model:
    """Read an ONNX model, to be emulated as `soc` runs it in the mode `precision`.

    Args:
        model: a path or an `onnx.ModelProto`.
        soc: a --soc_version name.
        precision: a --precision_mode or --precision_mode_v2 name, or "reference".
        keep_dtype: node names, or `"OpType::<device op>"`, that keep the model's dtype.
        strict: refuse a model in which `check_conversion` finds an error other than an unbound
            shape, and an attribute of the wrong type.
        **options: the keywords below.

    `check_conversion`, `adapt` and `quantise` take them too:

    - `outputs`: end the model at these tensors, or `"<node>:<index>"`, as --out_nodes does.
    - `output_dtype`: a dtype for all outputs, or dtypes by output, as --output_type gives.
    - `mixlist`: the content of a --modify_mixlist file.
    - `weight_clip`: clamp weights to the range of the dtype that they are narrowed to.
    - `saturate`: whether fp16 and bf16 overflow saturates; by default, as the chip does.
    - `hf32_conv`: whether the float32 operands of a convolution are first rounded to HF32.
    - `hf32_matmul`: whether those of a matrix product are.
    - `rotated_roi_format`: the layout of RoiAlignRotatedV2's features, if six RoIs leave it open.
    - `fusion`: whether to fuse nodes as ATC does, which is the default but at "reference". A
      --fusion_switch_file or a mapping such as `{"GeluFusionPass": False}` turns passes off.
    - `implementation_modes`: modes by node name or `"OpType::<device op>"`, as --op_precision_mode
      gives them.
    - `aipp`: the static AIPP file of --insert_op_conf. Its inputs then take images in uint8.
    - `customize_dtypes`: the file of --customize_dtypes.
    - `input_fp16_nodes`: the names of inputs that take fp16.
    - `input_shape`: the text of --input_shape, such as "x:-1,3,224,224". A call must keep to its
      sizes and ranges.
    - `input_shapes`: the same as shapes by input name, with None or -1 for a free size.
    - `input_format`: the text of --input_format.
    - `dynamic_batch_size`: the text of --dynamic_batch_size. A call must use one of its gears.
    - `dynamic_image_size`: the text of --dynamic_image_size, which gives gears too.
    - `dynamic_dims`: the text of --dynamic_dims, which gives gears too.
    - `seed`: decides the draws of random nodes, which are the same on every call.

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
    given = Options.from_keywords(soc, precision, keep_dtype=keep_dtype, strict=strict, **options)
    return load_with(model, given)


def load_with(model: ModelLike, options: Options) -> Model:
    if options.strict:
        require_convertible(model, options)
    with collection_paused():
        source = read_model(model, options)
    numerics = options.target.numerics
    for cause in refused_flags(numerics, source.shapes, source.graph.op_types):
        warn(f"ATC would refuse these flags: {cause}")
    for message in lacking_operators(numerics, source.graph):
        warn(message)
    return Model(Compiler(source, options))
