"""Runs a user's kernel on golden data, and judges what it writes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npu_emu import aicore
from npu_emu._base.reporting.reports import Block, Report, Verdict
from npu_emu._base.storage import scratch_folder
from npu_emu.aicore.launch import Kernel, desc_of
from npu_emu.checks.data.arrays import read_raw
from npu_emu.checks.golden.manifest import GIVEN, ManifestEntry, read_entries
from npu_emu.checks.golden.verify import VerifyReport, verify_golden
from npu_emu.errors import require, require_known
from npu_emu.layout import Tensor


@dataclass(frozen=True, repr=False)
class KernelCheck(Report):
    """A `run`, and the `verification` of its results if it has come to its end."""

    run: aicore.KernelRun
    verification: VerifyReport | None

    _kind = "kernel_check"

    @property
    def ok(self) -> bool:
        return self.run.ok and bool(self.verification and self.verification.ok)

    def _content(self) -> Mapping[str, Any]:
        verification = self.verification and self.verification.to_dict()
        return {"ok": self.ok, "run": self.run.to_dict(), "verification": verification}

    def _blocks(self) -> Iterator[Block]:
        faults = ["has findings"] * (not self.run.ok)
        faults += ["gives wrong results"] * bool(self.verification and not self.verification.ok)
        if faults:
            yield Verdict(False, f"FAIL: the kernel {' and '.join(faults)}.")
        else:
            yield Verdict(True, "PASS: the kernel gives right results, and has no finding.")
        yield from self.run._blocks()
        yield from self.verification._blocks() if self.verification else ()


def check_kernel(
    kernel: Kernel, golden: Path, arguments: Sequence[Any], standard: Any = None, **launch: Any
) -> KernelCheck:
    """A text among `arguments` names a tensor of the folder, such as "input_x" or "gradient_x".

    If none does, the inputs and then the outputs come before `arguments`.
    """
    entries = {Path(entry.file).stem: entry for entry in read_entries(golden)}
    if not any(isinstance(x, str) for x in arguments):
        roles = "input", "output"
        arguments = [
            *(n for role in roles for n, e in entries.items() if e.role == role),
            *arguments,
        ]
    require_known("tensor", [x for x in arguments if isinstance(x, str)], entries)
    listed = [entries[x] if isinstance(x, str) else x for x in arguments]
    given = [_in_memory(golden, x) if isinstance(x, ManifestEntry) else x for x in listed]
    memories = [x for x, placed in zip(listed, given) if desc_of(placed)]
    results = [
        at for at, x in enumerate(memories) if isinstance(x, ManifestEntry) and x.role not in GIVEN
    ]
    require(results, "no output or gradient is among the kernel's arguments, so none can be judged")
    run = aicore.run(kernel, *given, **launch)
    if not run.is_complete:
        return KernelCheck(run, None)
    with scratch_folder() as folder:
        for at in results:
            run.arrays[at].tofile(folder / memories[at].file)
        only = [memories[at].file for at in results]
        return KernelCheck(run, verify_golden(golden, folder, only=only, standard=standard))


def _in_memory(golden: Path, entry: ManifestEntry) -> Any:
    if entry.role not in GIVEN:
        return entry.desc
    return Tensor(read_raw(golden / entry.file, entry.desc), entry.desc)  # type: ignore[arg-type]
