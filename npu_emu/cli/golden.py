"""npu-emu golden"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from npu_emu.cli.flags import ChipFlags, Common, ModelFlags
from npu_emu.cli.subject import OpFlags, find_subject


def golden(
    subject: str,
    *,
    output: Path,
    forward_only: Annotated[bool, Parameter(show_default=False)] = False,
    op: OpFlags = OpFlags(),
    chip: ChipFlags = ChipFlags(),
    flags: ModelFlags = ModelFlags(),
    common: Common = Common(),
) -> int:
    """Write inputs, outputs and gradients as raw device data, to test a kernel against.

    Example: `npu-emu golden PSROIPoolingV2 --attr group_size=7 --dtype float16 --output golden/`

    Args:
        subject: The name of an operator, or an ONNX file.
        output: A folder for the .bin files and their manifest.json.
        forward_only: Write no dy and no gradients.
    """
    from npu_emu.checks.golden import write_golden
    from npu_emu.ops import Op

    common.start()
    target, inputs, numerics = find_subject(subject, chip, flags, op)
    report = write_golden(
        target,
        inputs,
        output,
        numerics=numerics if isinstance(target, Op) else None,
        gradients=not forward_only,
        seed=flags.seed,
    )
    return common.finish(report)
