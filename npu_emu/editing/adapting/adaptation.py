"""`adapt`, and the checks of its arguments."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from npu_emu._base.arguments import as_path
from npu_emu._base.storage import PathLike
from npu_emu.checks.data.datasets import Dataset
from npu_emu.checks.data.images import Preprocess
from npu_emu.editing.adapting.command import input_shape_flag
from npu_emu.editing.adapting.job import AdaptJob
from npu_emu.editing.adapting.report import Adaptation
from npu_emu.editing.drafting.files import OutputFiles
from npu_emu.frontend.onnx_io.file import ModelLike
from npu_emu.frontend.precheck.check import as_input_shapes
from npu_emu.runtime import load
from npu_emu.target.atc.shape_flags import ANY_SIZE
from npu_emu.target.chips import DEFAULT_SOC, Chip
from npu_emu.target.numerics import Numerics


def adapt(
    model: ModelLike,
    inputs: Any,
    output: PathLike,
    soc: str | Chip = DEFAULT_SOC,
    precision: str = "force_fp16",
    *,
    input_shapes: Mapping[str, Sequence[int | None]] | None = None,
    preprocess: Preprocess | None = None,
    seconds: float | None = None,
) -> Adaptation:
    """Write an equivalent model that ATC converts, and that passes `compare` on `soc`.

    The original is never changed, and inputs and outputs keep their names and dtypes.

    Args:
        model: a path or an `onnx.ModelProto`.
        inputs: real samples, as for `compare`.
        output: the new ONNX file. Its external data and its keep_dtype file go beside it.
        soc: a --soc_version name.
        precision: a --precision_mode or --precision_mode_v2 name.
        input_shapes: shapes by input name, to which the new file is bound. None or -1 keeps a
            dimension free, and so does leaving the input out.
        preprocess: how image files become inputs.
        seconds: end the search for nodes to keep after this long.

    Returns:
        A report with `ok`, `changes`, `uncured`, `keep_dtype` and `atc_command`.

    Examples:
        ATC has no parser for Swish, so `adapt` writes it out in other nodes.

        >>> import numpy as np, onnx.parser, npu_emu as npu
        >>> network = onnx.parser.parse_model('''
        ...     <ir_version: 10, opset_import: ["": 24]>
        ...     gate (float[2] x) => (float[2] y) { y = Swish(x) }
        ... ''')
        >>> npu.check_conversion(network).ok
        False
        >>> npu.adapt(network, np.float32([1, 2]), "adapted.onnx").ok
        True
        >>> npu.check_conversion("adapted.onnx").ok
        True
    """
    numerics = Numerics(soc, precision)
    shapes = {
        name: tuple(ANY_SIZE if size is None else size for size in shape)
        for name, shape in as_input_shapes(input_shapes).items()
    }
    loader = partial(load, soc=soc, precision=precision, input_shape=input_shape_flag(shapes))
    return AdaptJob(
        model,
        OutputFiles(as_path("output", output)),
        numerics,
        shapes,
        load=loader,
        load_whole=loader,
        open_dataset=lambda loaded: Dataset(loaded.compiler.accepted_inputs, inputs, preprocess),
        seconds=seconds,
    ).run()
