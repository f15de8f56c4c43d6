"""`adapt`, and the checks of its arguments."""

from typing import Unpack

from npu_emu._base.arguments import as_path
from npu_emu._base.storage import PathLike
from npu_emu.checks.accuracy.task import Metric, Task
from npu_emu.checks.data.datasets import Dataset, Inputs
from npu_emu.checks.data.images import Preprocess
from npu_emu.editing.adapting.job import AdaptJob
from npu_emu.editing.adapting.report import Adaptation
from npu_emu.editing.drafting.files import OutputFiles
from npu_emu.frontend.onnx_io.file import ModelLike
from npu_emu.frontend.options import AllKeywords, Options
from npu_emu.target.chips import DEFAULT_SOC, Chip


def adapt(
    model: ModelLike,
    inputs: Inputs,
    output: PathLike,
    soc: str | Chip = DEFAULT_SOC,
    precision: str = "force_fp16",
    *,
    preprocess: Preprocess | None = None,
    seconds: float | None = None,
    metric: Metric | None = None,
    accept: float | None = None,
    **options: Unpack[AllKeywords],
) -> Adaptation:
    """Write an equivalent model that ATC converts, and that passes `compare` on `soc`.

    The original is never changed, and inputs and outputs keep their names and dtypes.

    Args:
        model: a path or an `onnx.ModelProto`.
        inputs: real samples, as for `compare`.
        output: the new ONNX file. Its external data and its keep_dtype file go beside it.
        soc: a --soc_version name.
        precision: a --precision_mode or --precision_mode_v2 name.
        preprocess: how image files become inputs.
        seconds: end the search for nodes to keep after this long.
        metric: as for `compare`.
        accept: the least mean of that metric, which then decides whether the new model passes.
        **options: those of `load`. The new file is bound to the sizes in `input_shapes`.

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
    return AdaptJob(
        model,
        OutputFiles(as_path("output", output)),
        Options.from_keywords(soc, precision, **options),
        lambda loaded: Dataset(loaded.compiler.accepted_inputs, inputs, preprocess),
        seconds,
        Task(metric, accept),
    ).run()
