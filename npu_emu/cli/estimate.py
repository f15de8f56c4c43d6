"""npu-emu estimate"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from npu_emu.cli.flags import ChipFlags, Common, ModelFlags
from npu_emu.cli.subject import OpFlags, find_subject


def estimate(
    model_or_op: str,
    *,
    warm: Annotated[bool, Parameter(show_default=False)] = False,
    profile: Path | None = None,
    chip: ChipFlags = ChipFlags(),
    flags: ModelFlags = ModelFlags(),
    op_flags: OpFlags = OpFlags(),
    common: Common = Common(),
) -> int:
    """Estimate a device's time from shapes alone, and list the slowest nodes.

    Examples: `npu-emu estimate model.onnx --soc_version Ascend310P3`, or
    `npu-emu estimate MatMulV2 --operand 4096,4096 --operand 4096,4096 --dtype float16`

    Args:
        model_or_op: An ONNX file, or the name of an operator.
        warm: An operator's inputs are already in L2.
        profile: msprof's op_summary.csv, whose measured times are set beside the estimates.
    """
    from npu_emu.tiling import estimating

    common.start()
    target, inputs, numerics = find_subject(model_or_op, chip, flags, op_flags, shapes_suffice=True)
    found = estimating.estimate(target, inputs, numerics=numerics, warm=warm, profile=profile)
    return common.finish(found)
