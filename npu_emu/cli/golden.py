"""npu-emu golden"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from npu_emu.cli.flags import ChipFlags, Common, ModelFlags
from npu_emu.cli.subject import OpFlags, find_subject, require_read_formats


def golden(
    subject: str,
    *,
    output: Path,
    forward_only: Annotated[bool, Parameter(show_default=False)] = False,
    intermediates: str | None = None,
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
        intermediates: What your kernel holds in 16 bits: some of operands, steps, products and
            sums, with commas between, or none or all. By default, the first two.
    """
    from npu_emu.checks.golden import write_golden
    from npu_emu.ops import Op

    common.start()
    target, inputs, numerics = find_subject(subject, chip, flags, op, extremes=True)
    formats = op.plain_formats()
    kept = [at for at, name in formats.items() if name == "ND"]
    if isinstance(target, Op):
        require_read_formats(target, inputs, {at: formats[at] for at in formats.keys() - kept})
    report = write_golden(
        target,
        inputs,
        output,
        numerics=numerics if isinstance(target, Op) else None,
        gradients=not forward_only,
        seed=flags.seed,
        intermediates=intermediates,
        keep_layout=kept,
    )
    return common.finish(report)
