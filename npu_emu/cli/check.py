"""npu-emu check"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from npu_emu.cli.atc import ignore_output, parse_input_shape
from npu_emu.cli.flags import ChipFlags, Common, ModelFlags
from npu_emu.errors import require


def check(
    model: Path,
    *,
    output: str | None = None,
    chip: ChipFlags = ChipFlags(),
    flags: ModelFlags = ModelFlags(),
    common: Common = Common(),
) -> int:
    """List what ATC would refuse, silently change or run on the AI CPU.

    Example: `npu-emu check model.onnx --soc_version Ascend310P3 --input_shape "x:1,3,224,224"`

    Args:
        model: The ONNX file. It need not be one that the emulator can run.
        output: Has no effect; it is here so that an ATC command can be pasted.
    """
    from npu_emu.frontend.precheck import check_conversion
    from npu_emu.frontend.reading import UnsupportedNodes

    require(not flags.input, "check reads no inputs; leave out --input")
    flags.require_atc_takes_output_type()
    common.start()
    ignore_output(output)
    shapes = parse_input_shape(flags.input_shape or "")
    shapes |= parse_input_shape(flags.input_shape_range or "")
    report = check_conversion(model, chip.soc_version, input_shapes=shapes)
    plain = ChipFlags(soc_version=chip.soc_version), ModelFlags()
    if report.ok and (chip, replace(flags, input_shape=None)) != plain:
        with suppress(UnsupportedNodes):  # Loading checks the other flags, and their files.
            flags.load(model, chip)
    return common.finish(report)
