"""npu-emu run"""

from pathlib import Path
from typing import Any

import numpy as np

from npu_emu._base.reporting.reports import Listing
from npu_emu.cli.flags import ChipFlags, Common, ModelFlags


def run(
    model: Path,
    *,
    output: Path | None = None,
    dump: Path | None = None,
    chip: ChipFlags = ChipFlags(),
    flags: ModelFlags = ModelFlags(),
    common: Common = Common(),
) -> int:
    """Emulate an ONNX model.

    Example: `npu-emu run model.onnx --input x=x.npy --soc_version=Ascend310P3 --output out/`

    Args:
        model: The ONNX file.
        output: A folder for the outputs, one .npy file each.
        dump: A folder for every node's outputs, as Huawei's tools take their reference data.
    """
    from npu_emu.checks.data.arrays import write_arrays
    from npu_emu.checks.data.reference import write_reference

    common.start()
    loaded = flags.load(model, chip)
    inputs = flags.sample(loaded)
    outputs = loaded(inputs)
    files = write_arrays(output, outputs) if output else {}
    notes = []
    if dump:
        notes.append(f"Wrote {len(write_reference(loaded, inputs, dump))} tensors to {dump}.")
    if not output:
        notes.append("Add --output FOLDER to save the outputs.")
    rows = [_summary(name, array) | {"file": files.get(name)} for name, array in outputs.items()]
    if any(row["nonfinite"] for row in rows):
        notes.append("An output holds inf or NaN; `npu-emu compare` finds the node that causes it.")
    facts = {"model": model, "numerics": str(loaded.numerics)}
    if flags.draws(loaded):
        facts["inputs"] = f"random (seed {flags.seed})"
    return common.finish(Listing("run", facts, "outputs", rows, notes))


def _summary(name: str, array: np.ndarray) -> dict[str, Any]:
    values = np.abs(array) if array.dtype.kind == "c" else array.astype(np.float64)
    finite = values[np.isfinite(values)]
    return {
        "output": name,
        "dtype": str(array.dtype),
        "shape": list(array.shape),
        "min": float(finite.min()) if finite.size else None,
        "max": float(finite.max()) if finite.size else None,
        "nonfinite": values.size - finite.size,
    }
