"""npu-emu run"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from npu_emu.cli.flags import ChipFlags, Common, ModelFlags
from npu_emu.reports import Block, Report, Table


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
    from npu_emu.files.arrays import write_arrays

    common.start()
    loaded = flags.load(model, chip)
    inputs = flags.sample(loaded)
    outputs = loaded(inputs)
    notes = []
    if dump:
        from npu_emu.files.reference import write_reference

        notes.append(f"Wrote {len(write_reference(loaded, inputs, dump))} tensors to {dump}.")
    files = write_arrays(output, outputs) if output else {}
    if not output:
        notes.append("Add --output FOLDER to save the outputs.")
    rows = [_summary(name, array) | {"file": files.get(name)} for name, array in outputs.items()]
    return common.finish(_Run(str(model), str(loaded.numerics), rows, notes))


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


@dataclass(frozen=True, repr=False)
class _Run(Report):
    model: str
    numerics: str
    outputs: list[dict[str, Any]]
    notes: list[str]

    _kind = "run"

    def _blocks(self) -> Iterator[Block]:
        yield f"{self.model}: {self.numerics}"
        yield Table("", list(self.outputs[0]), [list(row.values()) for row in self.outputs])
        yield from self.notes
        if any(row["nonfinite"] for row in self.outputs):
            yield "An output holds inf or NaN; `npu-emu compare` finds the node that causes it."

    def _content(self) -> Mapping[str, Any]:
        return {"model": self.model, "numerics": self.numerics, "outputs": self.outputs}
