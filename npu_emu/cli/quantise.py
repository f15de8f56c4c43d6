"""npu-emu quantise"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from npu_emu.cli.flags import ChipFlags, Common, ModelFlags
from npu_emu.cli.samples import ImageFlags, open_dataset
from npu_emu.errors import require


def quantise(
    model: Path,
    *,
    output: Path,
    skip: list[str] | None = None,
    record: Path | None = None,
    symmetric: Annotated[bool, Parameter(show_default=False)] = False,
    batch_num: int | None = None,
    metric: list[str] | None = None,
    accept: float | None = None,
    seconds: float | None = None,
    qdq: Path | None = None,
    chip: ChipFlags = ChipFlags(),
    flags: ModelFlags = ModelFlags(),
    images: ImageFlags = ImageFlags(),
    common: Common = Common(),
) -> int:
    """Write an INT8 deploy model as AMCT does, from a float model or a QDQ one.

    --input takes real samples, as for `compare`.

    Example: `npu-emu quantise model.onnx --input samples/ --output deploy.onnx --skip conv1`

    Args:
        model: The ONNX file. It is never changed.
        output: The new .onnx file. NAME_record.txt goes beside it.
        skip: The name of a layer to leave in float. May be repeated.
        record: A record file whose scales and layers to take, in place of a calibration.
        symmetric: Calibrate data with an offset of 0.
        batch_num: Use only so many samples.
        metric: As for `compare`. One sample in four is held out, to measure it on.
        accept: Tune the model until the metric's mean is at least this.
        seconds: Start no further step of tuning after this long.
        qdq: Also write the same model in standard nodes to this file, for onnxruntime.
    """
    from npu_emu.checks.accuracy.task import Task
    from npu_emu.editing.quantising.job import QuantiseJob

    require(flags.input or images == ImageFlags(), "the flags for images need --input")
    common.start()
    job = QuantiseJob(
        model,
        output,
        chip.options(flags),
        open_dataset=(lambda loaded: open_dataset(loaded, flags, images)) if flags.input else None,
        skip=skip or (),
        record=record,
        symmetric=symmetric,
        batch_num=batch_num,
        task=Task(metric, accept),
        seconds=seconds,
        qdq=qdq,
    )
    return common.finish(job.run())
