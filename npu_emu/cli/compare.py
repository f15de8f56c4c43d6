"""npu-emu compare"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from npu_emu._base.arguments import as_tolerance
from npu_emu._base.reporting.reports import Command
from npu_emu._base.storage import shell_word, write_file
from npu_emu.cli.atc import ignore_output
from npu_emu.cli.flags import ChipFlags, Common, ModelFlags
from npu_emu.cli.samples import ImageFlags, open_dataset
from npu_emu.errors import require

if TYPE_CHECKING:
    from npu_emu.checks.accuracy import Comparison
    from npu_emu.checks.accuracy.survey import Survey
    from npu_emu.checks.data.datasets import Sample, Unusable
    from npu_emu.checks.generation import Generation
    from npu_emu.runtime import Model

_OF_ONE_MODEL: dict[str, Any] = dict.fromkeys(
    ("keep_dtype", "customize_dtypes", "input_shape", "out_nodes")
)


def compare(
    model: Path,
    *,
    expected: list[str] | None = None,
    dump: Path | None = None,
    float_model: Path | None = None,
    suggest_keep_dtype: Path | None = None,
    seconds: float | None = None,
    metric: list[str] | None = None,
    accept: float | None = None,
    generate: int | None = None,
    end_token: list[int] | None = None,
    encoder: Path | None = None,
    csv: Path | None = None,
    html: Path | None = None,
    save_nodes: Path | None = None,
    first_node: str | None = None,
    last_node: str | None = None,
    output: Annotated[str | None, Parameter(show=False)] = None,
    chip: ChipFlags = ChipFlags(),
    flags: ModelFlags = ModelFlags(),
    images: ImageFlags = ImageFlags(),
    common: Common = Common(),
) -> int:
    """Find the node that a precision mode breaks, and the fix.

    --input also takes a folder of arrays or images, or NAME=FOLDER for each input.

    Example: `npu-emu compare model.onnx --input samples/ --suggest_keep_dtype keep.cfg`

    Args:
        model: The ONNX file.
        expected: NAME=FILE with your own values for an output. May be repeated.
        dump: A folder of a real device's dump files, to set against the emulation.
        float_model: The ONNX file that an INT8 deploy model was made of, to measure what it loses.
        suggest_keep_dtype: Search for nodes to keep in fp32, and write them to this file for ATC.
        seconds: End that search after this long, and write the best list so far.
        metric: top1, top5, boxes, ctc, mask, cosine, rank or FILE.py:FUNCTION. May be repeated.
        accept: Let the metric decide: its mean must be at least this.
        generate: Decode this many tokens greedily after the prompt in --input, and compare those.
        end_token: Stop generating at this token. May be repeated.
        encoder: The ONNX file of an encoder, whose output the decoder reads. --input feeds both.
        csv: Write the table of all nodes to this file.
        html: Write the whole report, with its charts, to this page.
        save_nodes: Save the failing nodes and their inputs in this folder, as a small ONNX model.
        first_node: Save from this node instead.
        last_node: Save up to this node instead.
    """
    from npu_emu.checks.accuracy.comparison import run_comparison
    from npu_emu.checks.accuracy.experiment import Experiment
    from npu_emu.checks.accuracy.task import Task
    from npu_emu.checks.data import excerpts
    from npu_emu.checks.data.inputs import read_samples

    ignore_output(output)
    require(save_nodes or not (first_node or last_node), "add --save_nodes FOLDER for those nodes")
    require(suggest_keep_dtype or seconds is None, "--seconds bounds --suggest_keep_dtype FILE")
    if seconds is not None:
        as_tolerance("--seconds", seconds)
    require(
        generate is not None or not (end_token or encoder), "add --generate N for a decoder's flags"
    )
    if generate is not None:
        others = expected, dump, float_model, suggest_keep_dtype, metric, csv, html, save_nodes
        require(
            not any(others) and accept is None and images == ImageFlags(),
            "--generate compares two texts of one model, so leave out --float_model and the flags "
            "for images, other references and other reports; --json saves its own",
        )
    common.start(csv, html, suggest_keep_dtype)
    task = Task(metric, accept)
    if save_nodes:
        excerpts.reserve_files(save_nodes)
    loaded = flags.load(model, chip)
    if generate is not None:
        encoding = replace(flags, **_OF_ONE_MODEL).load(encoder, chip) if encoder else None
        return common.finish(_generation(loaded, encoding, flags.input, generate, end_token or ()))
    dataset = open_dataset(loaded, flags, images)
    require(
        not (dataset.is_random and (expected or dump or suggest_keep_dtype)),
        "--expected, --dump and --suggest_keep_dtype take no random inputs; give --input",
    )
    declared = loaded.compiler.source.graph.outputs
    own = read_samples(declared, expected, role="output") if expected else None
    plain = replace(flags, keep_dtype=None, customize_dtypes=None, strict=False)
    floats = plain.load(float_model, chip) if float_model else None
    with dataset.repeatable() as samples:
        report, survey = run_comparison(
            Experiment(loaded), dataset, samples, task, own, dump, floats
        )
        if suggest_keep_dtype:
            report = _with_suggestion(report, survey, samples, suggest_keep_dtype, seconds)
        if save_nodes and (first := first_node or report.first_bad or last_node):
            last = last_node or (first if first_node or not report.stretch else report.stretch[-1])
            worst = survey.witness.sample if survey.witness else survey.tally.worst[0][1].sample
            excerpts.save_nodes(loaded, worst.feeds, save_nodes, first, last)
            report = _noting(report, f"Saved the nodes from {first!r} to {last!r} in {save_nodes}.")
        elif save_nodes:
            report = _noting(
                report, "No node is to blame, so none is saved; --first_node names one."
            )
    if csv:
        write_file(csv, report._csv())
    if html:
        write_file(html, report._page())
    return common.finish(report)


def _generation(
    model: "Model", encoder: "Model | None", inputs: list[str], tokens: int, ends: Sequence[int]
) -> "Generation":
    import numpy as np

    from npu_emu.checks.data.inputs import read_samples
    from npu_emu.checks.generation import compare_generation
    from npu_emu.frontend.onnx_io.tensors import Declared

    require(inputs, "--generate needs a prompt, as in --input input_ids=prompt.npy")
    declared = {x.name: x for each in (encoder, model) if each for x in each.compiler.inputs}
    if encoder:
        declared.setdefault(
            "decoder_input_ids", Declared("decoder_input_ids", np.dtype("i8"), None)
        )
    prompt, *others = read_samples(list(declared.values()), inputs, role="prompt's input")
    require(not others, "--generate takes one prompt; give each input once")
    return compare_generation(model, prompt, tokens, end_token=ends, encoder=encoder)


def _with_suggestion(
    report: "Comparison",
    survey: "Survey",
    samples: Iterable["Sample | Unusable"],
    path: Path,
    seconds: float | None,
) -> "Comparison":
    from npu_emu.checks.accuracy.keep_dtype import NoRemedy, search

    report = replace(report, searched=True)
    try:
        names = search(survey, samples, seconds)
    except NoRemedy as error:
        return _noting(report, f"{path} is not written, since {error}.")
    report = replace(report, search_stopped=not names.complete)
    if not (survey.witness or report.ok):
        return _noting(report, f"{path} is not written, since this run shows no list to be right.")
    if unlistable := [name for name in names if name.splitlines() != [name.strip()]]:
        cause = f"a keep_dtype file cannot hold the name {unlistable[0]!r}; rename that node"
        return _noting(replace(report, keep_dtype=names), f"{path} is not written, since {cause}.")
    write_file(path, "".join(f"{name}\n" for name in names))
    note = f"No further node needs to be kept; {path} lists {len(names)}."
    if not names.complete:
        note = f"{path} is written, but {names.caveat}."
    elif not names.passes:
        note = f"{path} lists {len(names)} nodes, with which a rerun is still inconclusive."
    elif survey.witness:
        flag = shell_word(f"--keep_dtype={path}")
        note = Command(f"A rerun passes with {len(names)} nodes kept; give ATC {flag}.")
    return _noting(replace(report, keep_dtype=names), note)


def _noting(report: "Comparison", note: str) -> "Comparison":
    return replace(report, notes=[*report.notes, note])
