"""npu-emu adapt"""

from dataclasses import asdict, replace
from pathlib import Path

from npu_emu.cli.flags import ChipFlags, Common, ModelFlags
from npu_emu.cli.samples import ImageFlags, open_dataset
from npu_emu.errors import require
from npu_emu.target.atc.flags import EMULATION_FLAGS
from npu_emu.target.atc.shape_flags import parse_input_shape

# The command has these in a form of its own.
_REWRITTEN = ("input_shape_range", "keep_dtype", "precision_mode", "precision_mode_v2")


def adapt(
    model: Path,
    *,
    output: Path,
    seconds: float | None = None,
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
    """
    from npu_emu.editing.adapting.job import AdaptJob
    from npu_emu.editing.drafting.files import OutputFiles

    require(not output.is_dir(), f"--output {output} is a folder; name a file, such as new.onnx")
    flags.require_atc_takes_output_type()
    common.start()
    atc_flags = _passed_on(chip, flags)
    is_named = output.suffix.lower() == ".onnx"
    if not is_named:
        atc_flags["output"], output = output, Path(f"{output}_adapted.onnx")
    whole = replace(flags, out_nodes=None, output_type=None, strict=False)
    job = AdaptJob(
        model,
        OutputFiles(output, is_named),
        chip.numerics(),
        parse_input_shape(flags.input_shape or "")
        | parse_input_shape(flags.input_shape_range or ""),
        load=lambda path: replace(flags, strict=False).load(Path(str(path)), chip),
        load_whole=lambda path: whole.load(Path(str(path)), chip),
        open_dataset=lambda loaded: open_dataset(loaded, flags, images),
        seconds=seconds,
        atc_flags=atc_flags,
    )
    return common.finish(job.run())


def _by_name(chip: ChipFlags, flags: ModelFlags) -> dict[str, object]:
    return asdict(chip) | asdict(flags) | asdict(flags.fusion_flags)


def _passed_on(chip: ChipFlags, flags: ModelFlags) -> dict[str, object]:
    """ATC's flags that were given. The new model is compared under them, so it needs them too."""
    given, defaults = _by_name(chip, flags), _by_name(ChipFlags(), ModelFlags())
    given["allow_hf32"] = chip.allow_hf32 or {"both": "true", "off": "false"}.get(chip.hf32 or "")
    return {
        name: str(value)
        for name, value in given.items()
        if name in EMULATION_FLAGS and name not in _REWRITTEN and value != defaults[name]
    }
