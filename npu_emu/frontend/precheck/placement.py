"""Whether a node runs on the AI Core, on the AI CPU, or nowhere."""

from collections.abc import Iterator

from npu_emu.frontend.precheck.findings import Finding, finding
from npu_emu.target.atc import error_codes
from npu_emu.target.atc.node import NodeFacts
from npu_emu.target.atc.sources import ASSUMED, TOOLKIT_8
from npu_emu.target.chips import Chip
from npu_emu.target.kernels import LISTED_DTYPES


def placement_findings(node: NodeFacts, device_op: str, chip: Chip) -> Iterator[Finding]:
    """For a node that constant folding leaves, whose parser makes `device_op`."""
    dtypes = {tensor.dtype for tensor in (*node.inputs, *node.outputs) if tensor and tensor.dtype}
    held = {"float64", *(dtype.name for dtype in chip.architecture.vector_dtypes)}
    code = error_codes.NO_KERNEL
    if chip.lacks(device_op):
        message, cure = (
            f"{chip.name} has no {device_op}",
            "replace it, or choose a chip that has it",
        )
        yield finding("error", "no_kernel", node, message, cure, TOOLKIT_8, code)
    elif lacking := {name for name in dtypes if "float" in name} - held:
        message = f"{chip.name} has no {min(lacking)}"
        cure = "export in float16 or float32" + ", or choose a 910B or a 310B" * (
            "bfloat16" in lacking
        )
        yield finding("error", "dtype", node, message, cure, ASSUMED, code)
    elif strangers := dtypes - LISTED_DTYPES:
        message = f"no AI Core kernel is known to take {min(strangers)}; the AI CPU's are unknown"
        cure = "use float16, float32 or an integer type of 8 bits or more"
        yield finding("warning", "dtype", node, message, cure, ASSUMED, code)
    else:
        yield from _engine_findings(node, device_op, chip)


def _data_dtype(node: NodeFacts) -> str | None:
    """The dtype that the table is looked up by."""
    if node.op_type == "Xor":
        return "int32"  # Its parser casts to an integer type first.
    if node.op_type == "ConstantOfShape" or not node.inputs:
        return node.outputs[0].dtype if node.outputs else None
    dtype = node.input(1 if node.op_type == "Where" else 0).dtype
    return "float16" if dtype == "bfloat16" else dtype  # The precision mode decides on that.


def _engine_findings(node: NodeFacts, device_op: str, chip: Chip) -> Iterator[Finding]:
    kernels, dtype = chip.kernels(device_op), _data_dtype(node)
    engine = kernels.engine(dtype) if dtype else None
    if engine == "AI Core" or kernels.core == LISTED_DTYPES:
        return
    usable = [name for name in ("int32", "float32", "float16") if name in (kernels.core or [name])]
    usable = [name for name in usable if "int" in (dtype or "") or "int" not in name]
    cure = f"use {' or '.join(usable or sorted(kernels.core or ()))}, if the values fit"
    if kernels.core == frozenset() and engine != "none":
        message = f"it runs on the AI CPU: the AI Core of {chip.name} has no kernel for it"
        cure = "if it is slow, replace it or move it to the host"
        yield finding("note", "ai_cpu", node, message, cure, TOOLKIT_8, error_codes.SLOW_KERNEL)
    elif engine == "AI CPU":
        message = f"it runs on the AI CPU: the AI Core of {chip.name} has no {dtype} {device_op}"
        yield finding("note", "ai_cpu", node, message, cure, TOOLKIT_8, error_codes.SLOW_KERNEL)
    elif engine == "none":
        # The parser may add a Cast, and a later toolkit a kernel.
        message = f"neither the AI Core of {chip.name} nor the AI CPU lists {dtype} for {device_op}"
        cure = cure if kernels.core != frozenset() else "use another dtype"
        yield finding("warning", "dtype", node, message, cure, TOOLKIT_8, error_codes.NO_KERNEL)
    else:
        reason = f"the kernel {device_op} decides in code whether it takes {dtype}"
        reason = reason if dtype else "the file does not settle its dtype"
        message = f"whether it runs on the AI Core is unknown: {reason}"
        yield finding("note", "unknown", node, message, "profile it on a device", TOOLKIT_8)
