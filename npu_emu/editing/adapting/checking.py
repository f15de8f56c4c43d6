"""`check_conversion`: the pre-check, and which of its findings the edits of `adapt` remove."""

from collections.abc import Callable
from dataclasses import replace
from typing import Unpack

from npu_emu.editing.adapting.command import for_adapted_file
from npu_emu.editing.adapting.pipeline import rewrite
from npu_emu.errors import AtcRefusal, NpuEmuError, muted
from npu_emu.frontend.onnx_io.file import ModelLike, path_of
from npu_emu.frontend.options import AllKeywords, Options
from npu_emu.frontend.precheck import ConversionReport, Finding, find_all
from npu_emu.frontend.precheck.command import flag_finding
from npu_emu.frontend.precheck.inspection import graph_findings
from npu_emu.target.atc.command_rules import Breach
from npu_emu.target.chips import DEFAULT_SOC, Chip, find_chip


def check_conversion(
    model: ModelLike,
    soc: str | Chip = DEFAULT_SOC,
    precision: str = "force_fp16",
    **options: Unpack[AllKeywords],
) -> ConversionReport:
    """List what ATC would refuse, silently change or run on the AI CPU.

    It needs no input data, compiles nothing and reads no weights from side files. The model need
    not be one that `load` can run.

    Args:
        model: a path or an `onnx.ModelProto`.
        soc: a --soc_version name.
        precision: a --precision_mode or --precision_mode_v2 name.
        **options: those of `load`, such as `input_shapes`.

    Returns:
        A report with `ok`, which says that there is no error, and `findings`.

    Examples:
        >>> import onnx.parser, npu_emu as npu
        >>> network = onnx.parser.parse_model('''
        ...     <ir_version: 8, opset_import: ["": 17]>
        ...     rectify (float[batch, 8] x) => (float[batch, 8] y) { y = Relu(x) }
        ... ''')
        >>> npu.check_conversion(network, "Ascend310P3", input_shapes={"x": (4, 8)}).ok
        True
    """
    return check_with(model, soc, lambda: Options.from_keywords(soc, precision, **options))


def check_with(
    model: ModelLike, soc: str | Chip, make_options: Callable[[], Options]
) -> ConversionReport:
    """Options that ATC refuses are a finding, and the model is then checked without them."""
    chip, findings = find_chip(soc), []
    try:
        options = make_options()
    except AtcRefusal as error:
        options = Options.from_keywords(chip)
        findings = [flag_finding(Breach("", str(error), "change the flags", ""))]
    options = replace(options, strict=False).retyped(model=str(model) if path_of(model) else None)
    # The shapes may have been among the options.
    findings += [
        f for f in find_all(model, options) if not (findings and f.cause == "unbound_shape")
    ]
    return ConversionReport(chip.name, tuple(_with_cures(findings, model, options)))


def _with_cures(findings: list[Finding], model: ModelLike, options: Options) -> list[Finding]:
    """Makes the edits in memory, and sees what is left."""
    if not any(map(_may_be_cured, findings)):
        return findings
    try:
        with muted():
            draft, _ = rewrite(model, options, shapes_only=True)
            new_options = for_adapted_file(options, draft)
            left = list(graph_findings(draft.model, new_options, len(draft.graph.opset_imports)))
    except NpuEmuError:
        return findings
    remaining = {_key(found) for found in left if found.severity != "note"}
    return [replace(f, adapt_cures=_may_be_cured(f) and _key(f) not in remaining) for f in findings]


def _may_be_cured(found: Finding) -> bool:
    """Not where the cure needs samples, a lowering or another file name."""
    if found.cause == "flag":
        return found.node not in ("", "--model", "--output")
    is_open = found.cause in ("unbound_shape", "dtype", "unknown", "manual_limit")
    return found.severity != "note" and not is_open


def _key(found: Finding) -> tuple[str, str]:
    """One finding stands for all the nodes of a wrong opset."""
    return found.cause, "" if found.cause == "opset" else found.node
