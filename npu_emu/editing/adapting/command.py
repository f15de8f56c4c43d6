"""The options under which ATC converts the adapted file."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from npu_emu.checks.data.datasets import Sample, Unusable
from npu_emu.editing.drafting.draft import Draft
from npu_emu.frontend.onnx_io.outputs import find_tensors
from npu_emu.frontend.onnx_io.values import extents
from npu_emu.frontend.options import Options
from npu_emu.target.atc.fusions import UNSWITCHABLE
from npu_emu.target.atc.shape_flags import (
    GEAR_FLAGS,
    Extents,
    format_input_shape,
    parse_input_shape,
)


def for_adapted_file(options: Options, draft: Draft) -> Options:
    """The same options, spelt as ATC takes them, and with the passes on that it always runs."""
    target = replace(options.target, fusions=options.target.fusions | UNSWITCHABLE)
    options = _with_outputs_by_node(replace(options, target=target, strict=False), draft)
    flags, files = options.atc_flags("")
    given = {flag: text for flag, text in flags.items() if text not in map(str, files)}
    # With no gears, --input_format moves no data, and ATC refuses most of its values.
    if not given.keys() & GEAR_FLAGS and given.get("input_format") not in ("NCHW", "NCDHW", "ND"):
        given.pop("input_format", None)
    if "dynamic_dims" in given:
        given["input_format"] = "ND"
    return replace(options, typed=given).retyped(output=options.typed.get("output"))


def _with_outputs_by_node(options: Options, draft: Draft) -> Options:
    """ATC takes a tensor's name only for an output of the graph, and not in --output_type."""
    pairs = () if isinstance(options.output_dtype, np.dtype) else options.output_dtype or ()
    own = [value.name or "" for value in draft.graph.outputs]
    names = options.outputs or own
    if not pairs and (not options.outputs or all(n in own and ":" not in n for n in names)):
        return options

    def by_node(name: str) -> str:
        [value] = find_tensors(draft.graph, [name])
        node = value.producer()
        return f"{node.name}:{value.index()}" if node else name

    dtypes = tuple((by_node(name), dtype) for name, dtype in pairs) or options.output_dtype
    return replace(options, outputs=tuple(map(by_node, names)), output_dtype=dtypes)


def with_shapes_of_samples(
    options: Options, draft: Draft, samples: Iterable[Sample | Unusable]
) -> Options:
    """Bind each free input that the options leave out to the shape or range of the samples."""
    given = parse_input_shape(options.typed.get("input_shape", ""))
    seen: dict[str, set[tuple[int, ...]]] = {
        value.name or "": set()
        for value in draft.graph.inputs
        if value.name not in given and ((shape := extents(value)) is None or None in shape)
    }
    for sample in samples if seen else ():
        for name in seen if isinstance(sample, Sample) else ():
            seen[name].add(tuple(sample.feeds[name].shape))  # type: ignore[union-attr]
    sampled = {
        name: tuple(
            sizes[0] if len(set(sizes)) == 1 else Extents(min(sizes), max(sizes))
            for sizes in zip(*shapes)
        )
        for name, shapes in seen.items()
        if len(set(map(len, shapes))) == 1
    }
    return options.retyped(input_shape=format_input_shape(given | sampled))
