"""`verify_golden`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from npu_emu._base.arguments import as_flag, as_names, as_path
from npu_emu._base.reporting.reports import Block, Report, Table, Verdict
from npu_emu._base.storage import PathLike
from npu_emu.checks.data.arrays import read_raw
from npu_emu.checks.distances import as_wide, gap
from npu_emu.checks.golden.bounds import read_bounds
from npu_emu.checks.golden.manifest import RESULTS, ManifestEntry, read_entries
from npu_emu.checks.judging import Demands, Expectation, Figure, judge_result
from npu_emu.checks.judging.rules import broken, closest_call
from npu_emu.checks.metrics import distance
from npu_emu.errors import require, require_known
from npu_emu.layout.padding import device_index, origin_indices
from npu_emu.target.numerics.dtypes import is_float


@dataclass(frozen=True)
class Element:
    """`index` is in origin coordinates, and None in the padding."""

    index: tuple[int, ...] | None
    device_index: tuple[int, ...]
    actual: float
    expected: float

    def __str__(self) -> str:
        where = "in the padding" if self.index is None else list(self.index)
        return (
            f"Worst element: {where}, on the device {list(self.device_index)}. "
            f"It is {self.actual:.8g}, and should be {self.expected:.8g}."
        )


@dataclass(frozen=True)
class FileResult:
    """`problem` is None if the file matches.

    Attributes:
        rtol, atol: None unless a fixed tolerance applied.
        rules: the figures that decided, each with its limit.
        cause: the pattern of the errors, if they show one.
        distance: the relative Euclidean one, as `compare` gives it.
    """

    file: str
    tensor: str
    problem: str | None = None
    rtol: float | None = None
    atol: float | None = None
    largest_error: float | None = None
    mismatches: int | None = None
    worst: Element | None = None
    rules: Sequence[Figure] = ()
    cause: str | None = None
    notes: Sequence[str] = ()
    distance: float | None = None


@dataclass(frozen=True, repr=False)
class VerifyReport(Report):
    """The result of `verify_golden`, with one of `results` for each file."""

    results: Sequence[FileResult]
    standard: str | None = None

    _kind = "verification"

    @property
    def failures(self) -> list[FileResult]:
        return [result for result in self.results if result.problem]

    @property
    def ok(self) -> bool:
        return not self.failures

    def _blocks(self) -> Iterator[Block]:
        rows = [
            (
                r.file,
                r.tensor,
                _bound(r),
                r.distance,
                r.largest_error,
                "wrong" if r.problem else "ok",
            )
            for r in self.results
        ]
        yield Table("", ("file", "tensor", "bound", "distance", "largest error", "result"), rows)
        yield from (f"{result.file}: {note}" for result in self.results for note in result.notes)
        for result in self.failures:
            yield Verdict(False, f"{result.file} {result.problem}.")
            if rules := broken(result.rules):
                yield f"Broken: {rules}."
            if result.worst:
                yield str(result.worst)
            if result.cause:
                yield f"Likely cause: {result.cause}."
        if self.ok:
            verdict = f"meet standard {self.standard}" if self.standard else "match the golden data"
            yield Verdict(True, f"The results {verdict}.")

    def _content(self) -> Mapping[str, Any]:
        return {"ok": self.ok, "standard": self.standard, "results": self.results}


def _bound(result: FileResult) -> str:
    if result.rtol is None:
        return closest_call(result.rules)
    return f"rtol {result.rtol:.3g}, atol {result.atol:.3g}"


def verify_golden(
    golden: PathLike,
    results: PathLike,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    zero_padding: bool = False,
    only: Iterable[str] = (),
    standard: Literal["A", "B", "C"] | None = None,
) -> VerifyReport:
    """Check a folder of results, under the golden files' names, against a golden folder.

    A float result may lose what a correct kernel would on these inputs. If it has no file of
    bounds, or `rtol` or `atol` is given, `|actual - expected| <= atol + rtol * |expected|` must
    hold instead. The same inf or NaN matches. Integers must be equal.

    Args:
        golden: the folder that `write_golden` wrote.
        results: the folder of the kernel's results, as raw device data.
        rtol: by default, the manifest's.
        atol: by default, rtol times the root mean square of the expected values that are not zero.
        zero_padding: demand zeros in the padding, which is otherwise ignored.
        only: "output", "gradient" or file names; by default, every result must be there.
        standard: let this acceptance standard of Huawei's judge the float results.

    Returns:
        A report with `ok`, and the errors of each file.

    Examples:
        >>> import os, numpy as np, npu_emu as npu
        >>> _ = npu.write_golden(npu.ops.Relu(), [np.float16([-1, 2])], "golden")
        >>> os.mkdir("results")
        >>> np.float16([0, 2]).tofile("results/output_y.bin")
        >>> npu.verify_golden("golden", "results", only=["output"]).ok
        True
    """
    golden, results = as_path("golden", golden), as_path("results", results)
    demands = Demands.of(rtol, atol, standard=standard)
    zero_padding, wanted = as_flag("zero_padding", zero_padding), set(as_names("only", only))
    entries = [entry for entry in read_entries(golden) if entry.role in RESULTS]
    require(entries, f"the manifest in {golden} lists no outputs or gradients")
    require(results.is_dir(), f"{results} is not a folder of results")
    choices = dict.fromkeys(key for entry in entries for key in (entry.role, entry.file))
    require_known("role or file", sorted(wanted), choices)
    chosen = [entry for entry in entries if not wanted or wanted & {entry.role, entry.file}]
    found = [_verify(entry, golden, results, demands, zero_padding) for entry in chosen]
    return VerifyReport(found, demands.standard)


def _verify(
    entry: ManifestEntry, golden: Path, results: Path, demands: Demands, zero_padding: bool
) -> FileResult:
    desc, path = entry.desc, results / entry.file
    expected, result = read_raw(golden / entry.file, desc), FileResult(entry.file, str(desc))
    if not path.is_file():
        return replace(result, problem=f"is missing from {results} (--only checks fewer files)")
    if (size := path.stat().st_size) != desc.nbytes:
        problem = f"should have {desc.nbytes} bytes, but has {size}"
        if size == desc.plain().nbytes:
            problem += ", which is its size without padding"
        return replace(result, problem=problem)
    actual = read_raw(path, desc)
    with np.errstate(all="ignore"):
        got, true = (as_wide(desc.blocking.unpack(x)) for x in (actual, expected))
        result = _compare(entry, golden, got, true, demands)
    if zero_padding and not result.problem:
        stray = np.argwhere((origin_indices(desc) < 0) & (actual != 0))
        if len(stray):
            at = tuple(map(int, stray[0]))
            problem = f"is not zero in {len(stray):,} of its {desc.padding:,} padding elements"
            return replace(result, problem=problem, worst=Element(None, at, float(actual[at]), 0))
    return result


def _compare(
    entry: ManifestEntry, golden: Path, got: np.ndarray, true: np.ndarray, demands: Demands
) -> FileResult:
    desc, result = entry.desc, FileResult(entry.file, str(entry.desc))
    # The standards do not cover integers and copied data, which must be equal.
    standard = demands.standard if entry.rtol else None
    if not is_float(desc.dtype):
        expectation, result = Expectation.within(desc, true), replace(result, rtol=0, atol=0)
    elif entry.bounds and not demands.is_fixed:
        expectation = read_bounds(golden / entry.bounds, desc, true)
    else:
        expectation = demands.fixed(desc, true, entry.rtol or 0)
        rtol, atol = demands.tolerances(true, entry.rtol or 0)
        result = result if standard else replace(result, rtol=rtol, atol=atol)
    found = judge_result(got, expectation, standard, entry.role)
    count = int(found.wrong.sum())
    result = replace(
        result,
        largest_error=float(gap(got, true).max(initial=0)),
        mismatches=count,
        rules=tuple(found.rules) if is_float(desc.dtype) else (),
        notes=tuple(found.notes),
        distance=distance(*(x.real.astype(np.float64) for x in (got, true))),
    )
    if found.ok:
        return result
    at = found.worst(got)
    worst = Element(at, device_index(desc, at), float(got[at].real), float(found.expected[at].real))
    problem = f"differs in {count:,} of {desc.size:,} elements"
    if standard or (found.rules and found.rules[0].ok):
        problem = f"fails standard {standard}" if standard else "is off as a whole"
    return replace(result, problem=problem, worst=worst, cause=found.cause)
