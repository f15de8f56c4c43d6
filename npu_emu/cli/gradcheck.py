"""npu-emu gradcheck"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from npu_emu._base.plugins import function_in_file
from npu_emu.cli.flags import ChipFlags, Common, ModelFlags
from npu_emu.cli.subject import OpFlags, find_subject, require_read_formats
from npu_emu.errors import NpuEmuError, require


def gradcheck(
    subject: str,
    *,
    backward: str | None = None,
    layout: Literal["origin", "device"] = "origin",
    rtol: float | None = None,
    intermediates: str | None = None,
    standard: Literal["A", "B", "C"] | None = None,
    op: OpFlags = OpFlags(),
    chip: ChipFlags = ChipFlags(),
    flags: ModelFlags = ModelFlags(),
    common: Common = Common(),
) -> int:
    """Check the gradients of an operator or a model against central differences.

    Example: `npu-emu gradcheck PSROIPoolingV2 --attr group_size=7 --backward mine.py:backward`

    Args:
        subject: The name of an operator, or an ONNX file.
        backward: Your own backward kernel of the operator, as FILE.py:FUNCTION. It takes the
            inputs and dy as NumPy arrays, and returns one gradient for each input that has one.
        layout: The layout of the arrays that your kernel takes and returns.
        rtol: The relative error allowed in an element. By default, it may lose what a right
            kernel would on these inputs.
        intermediates: What your kernel holds in 16 bits: some of operands, steps, products and
            sums, with commas between, or none or all. By default, the first two.
        standard: Judge your kernel by this acceptance standard of Huawei's.
    """
    from npu_emu.checks.gradients import check_gradients
    from npu_emu.ops import Op

    common.start()
    kernel = _load_kernel(backward) if backward else None
    target, inputs, numerics = find_subject(subject, chip, flags, op, extremes=bool(kernel))
    if layout == "device" and isinstance(target, Op):
        require_read_formats(target, inputs, op.plain_formats())
    report = check_gradients(
        target,
        inputs,
        kernel,
        layout=layout,
        numerics=numerics if isinstance(target, Op) else None,
        rtol=rtol,
        seed=flags.seed,
        intermediates=intermediates,
        standard=standard,
    )
    return common.finish(report)


def _load_kernel(text: str) -> Callable[..., Any]:
    file, _, name = (f"{text}:backward" if text.endswith(".py") else text).rpartition(":")
    require(file, f"--backward takes FILE.py:FUNCTION, not {text!r}")
    function = function_in_file(Path(file), name)

    def kernel(*arrays: Any) -> Any:
        try:
            return function(*arrays)
        except (Exception, SystemExit) as error:
            raise NpuEmuError(f"{text} failed: {type(error).__name__}: {error}") from error

    return kernel
