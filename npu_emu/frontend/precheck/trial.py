"""Lowers the model on shapes alone, to find the dtypes that the options ask for in vain."""

from collections.abc import Iterator
from pathlib import Path

import onnx

from npu_emu.compiler.graph import Graph
from npu_emu.compiler.passes import Lowering
from npu_emu.errors import AtcRefusal, NpuEmuError, muted
from npu_emu.frontend.entry import example_inputs, with_entry
from npu_emu.frontend.options import Options
from npu_emu.frontend.params import find_params
from npu_emu.frontend.parsing import parse, reserved_names
from npu_emu.frontend.precheck.findings import Finding, finding
from npu_emu.frontend.reading import read_graph
from npu_emu.layout import TensorDesc
from npu_emu.target.atc import error_codes
from npu_emu.target.atc.sources import ASSUMED, TOOLKIT_8
from npu_emu.target.numerics import Precision
from npu_emu.target.numerics.dtypes import FLOAT32

_ALWAYS_FIND_A_KERNEL = Precision.FORCE_FP16, Precision.REFERENCE


def trial_findings(
    proto: onnx.ModelProto, path: Path | None, options: Options
) -> Iterator[Finding]:
    """Gives the first node that the emulator itself would refuse."""
    target = options.target
    if target.numerics.precision in _ALWAYS_FIND_A_KERNEL and not (
        target.keep_dtype or target.custom_dtypes
    ):
        return
    try:
        with muted():
            _lower(proto, path, options)
    except AtcRefusal as error:
        message = str(error).removeprefix(f"node {error.node!r}: ")
        cure = "change the precision mode, or the file that sets this node's dtypes"
        yield finding("error", "dtype", error.node, message, cure, TOOLKIT_8, error_codes.NO_KERNEL)
    except NpuEmuError as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        message = f"whether every node has a kernel in the dtype asked for is unknown: {reason}"
        yield finding("warning", "unknown", "", message, "convert it, and see", ASSUMED)


def _lower(proto: onnx.ModelProto, path: Path | None, options: Options) -> None:
    source, shapes = with_entry(read_graph(proto, path, options, shapes_only=True), options)
    params = find_params(source)
    names = reserved_names(source, params)
    lowering = Lowering(options.target, names)

    def lower(stage: Graph) -> None:
        try:
            lowering(stage)
        except AtcRefusal:
            raise
        except NpuEmuError as error:  # The passes refuse only what the options ask for.
            raise AtcRefusal(str(error)) from None

    inputs = {
        entry.name: TensorDesc(
            tuple(size if isinstance(size, int) else 1 for size in entry.shape or ()),
            entry.dtype or FLOAT32,
        )
        for entry in example_inputs(source.inputs, shapes)
    }
    last = parse(
        source,
        inputs,
        params,
        names=names,
        run_stage=lower,
        options=options,
        as_written=options.target.follows_file,
        atc_changes={},
    )
    lower(last)
