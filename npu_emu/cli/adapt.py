"""npu-emu adapt"""

from pathlib import Path

from npu_emu.cli.flags import ChipFlags, Common, ModelFlags
from npu_emu.cli.samples import ImageFlags, open_dataset
from npu_emu.errors import require


def adapt(
    model: Path,
    *,
    output: Path,
    seconds: float | None = None,
    metric: list[str] | None = None,
    accept: float | None = None,
    chip: ChipFlags = ChipFlags(),
    flags: ModelFlags = ModelFlags(),
    images: ImageFlags = ImageFlags(),
    common: Common = Common(),
) -> int:
    """Write an equal model that ATC converts, and print the command that does so.

    --input takes what `compare` takes. The new file is bound to the sizes in --input_shape.

    Example: `npu-emu adapt model.onnx --input samples/ --output new.onnx --soc_version Ascend310P3`

    Args:
        model: The ONNX file. It is never changed.
        output: The new .onnx file. Any other NAME is ATC's, and the file is NAME_adapted.onnx.
        seconds: End the search for nodes to keep after this long.
        metric: top1, top5, boxes, ctc, mask, cosine, rank or FILE.py:FUNCTION. May be repeated.
        accept: Let the metric decide: its mean must be at least this.
    """
    from npu_emu.checks.accuracy.task import Task
    from npu_emu.editing.adapting.job import AdaptJob
    from npu_emu.editing.drafting.files import OutputFiles

    require(not output.is_dir(), f"--output {output} is a folder; name a file, such as new.onnx")
    common.start()
    is_named = output.suffix.lower() == ".onnx"
    job = AdaptJob(
        model,
        OutputFiles(output if is_named else Path(f"{output}_adapted.onnx"), is_named),
        chip.options(flags).retyped(output=None if is_named else str(output)),
        lambda loaded: open_dataset(loaded, flags, images),
        seconds,
        Task(metric, accept),
    )
    return common.finish(job.run())
