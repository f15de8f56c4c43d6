"""npu-emu check"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from npu_emu.cli.flags import ChipFlags, Common, ModelFlags
from npu_emu.errors import require


def check(
    model: Path,
    *,
    output: str | None = None,
    ignored: Annotated[list[str] | None, Parameter(show=False)] = None,
    chip: ChipFlags = ChipFlags(),
    flags: ModelFlags = ModelFlags(),
    common: Common = Common(),
) -> int:
    """List what ATC would refuse, silently change or run on the AI CPU.

    Example: `npu-emu check model.onnx --soc_version Ascend310P3 --input_shape "x:1,3,224,224"`

    Args:
        model: The ONNX file. It need not be one that the emulator can run.
        output: ATC's output, of which only the spelling is checked.
    """
    from npu_emu.editing.adapting.checking import check_with

    require(not flags.input, "check reads no inputs; leave out --input")
    common.start()
    typed = dict(entry.split("=", 1) for entry in ignored or ()) | (
        {"output": output} if output else {}
    )
    return common.finish(check_with(model, chip.soc_version, lambda: chip.options(flags, **typed)))
