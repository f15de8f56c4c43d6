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
    input: list[str] | None = None,
    skip: list[str] | None = None,
    record: Path | None = None,
    symmetric: Annotated[bool, Parameter(show_default=False)] = False,
    batch_num: int | None = None,
    input_shape: str | None = None,
    insert_op_conf: Path | None = None,
    images: ImageFlags = ImageFlags(),
    common: Common = Common(),
) -> int:
    """Write an INT8 deploy model as AMCT does, from a float model or a QDQ one.

    Example: `npu-emu quantise model.onnx --input samples/ --output deploy.onnx --skip conv1`

    Args:
        model: The ONNX file. It is never changed.
        output: The new .onnx file. NAME_record.txt goes beside it.
        input: Real samples, as for `compare`: a folder of arrays or images, or NAME=FILE.
        skip: The name of a layer to leave in float. May be repeated.
        record: A record file whose scales and layers to take, in place of a calibration.
        symmetric: Calibrate data with an offset of 0.
        batch_num: Use only so many samples.
        input_shape: The shapes in which to read the samples, as in "a:1,3,224,224".
        insert_op_conf: A static AIPP file, through which the samples go.
    """
    from npu_emu.editing.quantising.job import QuantiseJob

    require(input or images == ImageFlags(), "the flags for images need --input")
    common.start()
    flags = ModelFlags(input=input or [], input_shape=input_shape, insert_op_conf=insert_op_conf)
    job = QuantiseJob(
        model,
        output,
        load=lambda path: flags.load(Path(str(path)), ChipFlags(), "reference"),
        open_dataset=(lambda loaded: open_dataset(loaded, flags, images)) if input else None,
        skip=skip or (),
        record=record,
        symmetric=symmetric,
        batch_num=batch_num,
    )
    return common.finish(job.run())
