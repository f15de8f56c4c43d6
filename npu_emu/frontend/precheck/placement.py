"""Whether a node runs on the AI Core, on the AI CPU, or nowhere."""

from collections.abc import Iterator

from npu_emu.frontend.precheck.findings import Finding, finding
from npu_emu.target.atc import core_dtypes, error_codes
from npu_emu.target.atc.node import NodeFacts
from npu_emu.target.atc.sources import ASSUMED, Citation
from npu_emu.target.chips import Chip

_INTERCHANGEABLE = frozenset({"float16", "float32"})
_MEASURE = "profile it on a device"


def placement_findings(node: NodeFacts, device_op: str, chip: Chip) -> Iterator[Finding]:
    """For a node that constant folding leaves, whose parser makes `device_op`."""
    dtypes = {tensor.dtype for tensor in (*node.inputs, *node.outputs) if tensor and tensor.dtype}
    held = {"float64", *(dtype.name for dtype in chip.architecture.vector_dtypes)}
    if lacking := {name for name in dtypes if "float" in name} - held:
        message = f"{chip.name} has no {min(lacking)}"
        cure = "export in float16 or float32" + ", or choose a 910B or a 310B" * (
            "bfloat16" in lacking
        )
        yield finding("error", "dtype", node, message, cure, ASSUMED, error_codes.NO_KERNEL)
    elif strangers := dtypes - core_dtypes.TABLE_DTYPES:
        message = f"no AI Core kernel is known to take {min(strangers)}; the AI CPU's are unknown"
        cure = "use float16, float32 or an integer type of 8 bits or more"
        yield finding("warning", "dtype", node, message, cure, ASSUMED, error_codes.NO_KERNEL)
    elif column := chip.architecture.dtype_table:
        yield from _engine_findings(node, device_op, chip, core_dtypes.TABLE_SOURCES[column])


def _data_dtype(node: NodeFacts) -> str | None:
    """The dtype that the table is looked up by."""
    if node.op_type == "Xor":
        return "int32"  # Its parser casts to an integer type first.
    if node.op_type == "ConstantOfShape" or not node.inputs:
        return node.outputs[0].dtype if node.outputs else None
    return node.input(1 if node.op_type == "Where" else 0).dtype


def _engine_findings(
    node: NodeFacts, device_op: str, chip: Chip, source: Citation
) -> Iterator[Finding]:
    table = core_dtypes.core_dtypes(chip)
    if device_op not in table:
        return
    kernels, dtype = table[device_op], _data_dtype(node)
    has_no_entry = kernels == frozenset()

    def on_ai_cpu(lacking: str, cure: str) -> Finding:
        verb = "runs" if source.standing == "read" else "may run"
        message = f"it {verb} on the AI CPU: the AI Core of {chip.name} has no {lacking}"
        return finding("note", "ai_cpu", node, message, cure, source, error_codes.SLOW_KERNEL)

    def undecided(reason: str) -> Finding:
        message = f"whether it runs on the AI Core is unknown: {reason}"
        return finding("note", "unknown", node, message, _MEASURE, source)

    if node.op_type in core_dtypes.AI_CPU_ONLY or (
        has_no_entry and device_op in core_dtypes.AI_CPU_IF_UNLISTED
    ):
        yield on_ai_cpu("kernel for it", "if it is slow, replace it or move it to the host")
    elif dtype == "float64" and dtype not in (kernels or ()):
        yield on_ai_cpu(f"float64 {device_op}", "use float32")
    elif has_no_entry:
        if device_op not in core_dtypes.REWRITTEN:
            yield undecided(f"the table of {chip.name} has no entry for {device_op}")
    elif dtype is None:
        yield undecided("the file does not settle its dtype")
    elif kernels is None:
        # These are the commonest operators, such as Add, which are assumed to take floats.
        if dtype not in _INTERCHANGEABLE:
            yield undecided(f"the kernel {device_op} decides in code whether it takes {dtype}")
    elif dtype not in kernels and not (dtype in _INTERCHANGEABLE and kernels & _INTERCHANGEABLE):
        usable = [name for name in ("int32", "float32", "float16") if name in kernels]
        usable = [name for name in usable if "int" in dtype or "int" not in name]
        cure = f"use {' or '.join(usable or sorted(kernels))}, if the values fit"
        yield on_ai_cpu(f"{dtype} {device_op}", cure)
