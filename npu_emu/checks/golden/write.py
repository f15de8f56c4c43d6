"""`write_golden`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from npu_emu._base.arguments import as_flag, as_integer, as_integers, as_path, require_type
from npu_emu._base.reporting.reports import Block, Report, Table
from npu_emu._base.storage import (
    PathLike,
    file_stems,
    guarded,
    is_ours,
    reserve,
    staged_folder,
    write_json,
)
from npu_emu.checks.data.arrays import to_bytes
from npu_emu.checks.data.inputs import random_sample
from npu_emu.checks.golden import manifest
from npu_emu.checks.golden.bounds import write_bounds
from npu_emu.checks.golden.compute import describe_op, expectations_of, of_model, of_op
from npu_emu.checks.golden.manifest import ManifestEntry
from npu_emu.checks.judging import as_intermediates
from npu_emu.checks.judging.demands import OUTPUT_RTOL
from npu_emu.checks.judging.expectation import fixed_tolerance
from npu_emu.checks.samples import example_operands, on_device, sample_operands
from npu_emu.errors import NpuEmuError, require
from npu_emu.ops import Op
from npu_emu.ops.core.op import with_inputs
from npu_emu.runtime import Model
from npu_emu.runtime.inputs import Feeds
from npu_emu.target.numerics import REFERENCE, Numerics


@dataclass(frozen=True, repr=False)
class GoldenReport(Report):
    """What `write_golden` wrote. Its JSON is the manifest."""

    folder: str
    header: Mapping[str, Any]
    entries: Sequence[ManifestEntry]

    _kind, _version = manifest.KIND, manifest.VERSION

    def _blocks(self) -> Iterator[Block]:
        yield f"{self.header.get('op', 'model')}: {self.header['numerics']}"
        rows = [(e.role, e.file, str(e.desc), e.desc.nbytes) for e in self.entries]
        yield Table("", ("role", "file", "tensor", "bytes"), rows)
        also = ", their bounds" * any(entry.bounds for entry in self.entries)
        yield f"Wrote these files{also} and {manifest.FILE} to {self.folder}."

    def _content(self) -> Mapping[str, Any]:
        return {**self.header, "tensors": [entry.to_dict() for entry in self.entries]}


@guarded()
def write_golden(
    subject: Model | Op,
    inputs: Feeds,
    folder: PathLike,
    *,
    numerics: Numerics | None = None,
    gradients: bool = True,
    seed: int = 0,
    intermediates: str | Sequence[str] | None = None,
    keep_layout: Sequence[int] = (),
) -> GoldenReport:
    """Write inputs, outputs, a seeded dy and the gradients for it, as raw device data.

    Args:
        subject: an operator or a model.
        inputs: a sequence, or a model's inputs; None stands for seeded ones. An operator also
            takes them by name, and a TensorDesc for seeded data. Its plain arrays take the
            kernel's layout.
        folder: it gets one .bin file for each tensor, manifest.json, and for an operator's float
            results a .npz file of bounds.
        numerics: the chip and mode of an operator; "reference" by default.
        gradients: whether to write dy and the gradients too.
        seed: decides dy and the seeded inputs.
        intermediates: what the kernel under test holds in 16 bits, as for `check_gradients`.
        keep_layout: the positions of an operator's plain inputs that are to be written as they are.

    Examples:
        >>> import numpy as np, npu_emu as npu
        >>> _ = npu.write_golden(npu.ops.Relu(), [np.float16([-1, 2])], "golden")
        >>> np.fromfile("golden/output_y.bin", np.float16).tolist()
        [0.0, 2.0]
    """
    require_type("subject", subject, Model | Op, "an operator, as in ops.Relu(), or a loaded model")
    require_type("numerics", numerics, Numerics | None, "a Numerics(soc, precision)")
    earlier = _unstamped_files(as_path("folder", folder))
    reserve(Path(folder, manifest.FILE), named=bool(earlier))
    seed = as_integer("seed", seed, 0)
    rng = np.random.default_rng([seed, 1]) if as_flag("gradients", gradients) else None
    kinds, kept = as_intermediates(intermediates), as_integers("keep_layout", keep_layout)
    expectations = {}
    if isinstance(subject, Model):
        require(numerics is None, "a model has the chip and mode that it was loaded with")
        require(kinds is None and not kept, "intermediates and keep_layout are for an operator")
        feeds = random_sample(subject.compiler.inputs, seed) if inputs is None else inputs
        numerics, header, tensors = subject.numerics, {}, of_model(subject, feeds, rng)
    else:
        subject, given = with_inputs(
            subject, example_operands(subject) if inputs is None else inputs
        )
        require(
            all(at in range(len(given)) for at in kept),
            f"keep_layout takes positions from 0 to {len(given) - 1}, not {list(kept)}",
        )
        numerics, header = (numerics or REFERENCE).by_formula(), describe_op(subject)
        seeded = sample_operands(subject, given, seed, extremes=True)
        operands = on_device(subject, seeded, numerics, kept)
        tensors = of_op(subject, operands, numerics, rng)
        with jax.enable_x64(True), np.errstate(all="ignore"):
            expectations = expectations_of(subject, operands, tensors, numerics, kinds)
        if kinds is not None:
            header["intermediates"] = sorted(kinds)
            require(
                any(expectation.allowed.any() for expectation in expectations.values()),
                f"the steps of {subject.op_type} cannot be followed, so leave out intermediates",
            )

    # A model's float32 outputs are no finer than the dtype that it computes in.
    nodes = subject.lower(feeds).nodes if isinstance(subject, Model) else ()
    coarsest = max((OUTPUT_RTOL.get(d.dtype, 0) for node in nodes for d in node.outputs), default=0)
    copies = isinstance(subject, Op) and subject.moves_data
    entries = []
    with staged_folder(folder, earlier) as scratch, jax.enable_x64(True):
        for role, named in tensors.items():
            for name, stem in file_stems(named).items():
                desc = named[name].desc
                exact = desc.dtype not in OUTPUT_RTOL or (copies and role == "output")
                rtol = 0 if exact else max(OUTPUT_RTOL[desc.dtype], coarsest)
                file, bounds = f"{role}_{stem}.bin", None
                if expectation := expectations.get((role, name)):
                    if not expectation.allowed.any():
                        slack = fixed_tolerance(expectation.exact, rtol)
                        expectation = replace(expectation, slack=slack)
                    bounds = f"bounds_{role}_{stem}.npz"
                    write_bounds(scratch / bounds, expectation)
                is_result = role in manifest.RESULTS
                entries.append(
                    ManifestEntry(role, name, file, desc, rtol if is_result else None, bounds)
                )
                (scratch / file).write_bytes(to_bytes(np.asarray(named[name].data, desc.dtype)))
        report = GoldenReport(
            str(folder), header | {"numerics": str(numerics), "seed": seed}, entries
        )
        write_json(scratch / manifest.FILE, report.to_dict())
    return report


def _unstamped_files(folder: Path) -> set[str]:
    """In a golden folder that is a copy, or from an old release, the manifest says what is ours."""
    with suppress(NpuEmuError):
        if not is_ours(folder / manifest.FILE):
            # Outside this run, which could not replace a file that it has read.
            entries = Context().run(manifest.read_entries, folder)
            return {manifest.FILE, *(name for e in entries for name in (e.file, e.bounds) if name)}
    return set()
