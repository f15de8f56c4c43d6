"""What ATC demands of its flags, by themselves and for this model."""

from collections.abc import Iterator

import onnx_ir as ir

from npu_emu.errors import NpuEmuError, require_known
from npu_emu.frontend.entry import with_entry
from npu_emu.frontend.onnx_io.tensors import declaration
from npu_emu.frontend.options import Options
from npu_emu.frontend.precheck.findings import Finding, Severity, finding
from npu_emu.frontend.precheck.whole_model import fed_inputs
from npu_emu.frontend.refusals import refused_flags
from npu_emu.frontend.source import OnnxGraph
from npu_emu.target.atc.command_rules import Breach, path_breaches, spelling_breaches
from npu_emu.target.atc.error_codes import ErrorCode
from npu_emu.target.atc.flags import split_entries
from npu_emu.target.atc.shape_flags import parse_input_shape
from npu_emu.target.atc.shapes import InputShapes
from npu_emu.target.atc.sources import SOURCE_9

_BY_NODE = "write every entry as NODE:INDEX"


class Command:
    """The options applied to a graph's inputs, as `load` applies them."""

    def __init__(self, graph: ir.Graph, options: Options) -> None:
        self._graph, self._options, self._fault = graph, options, ""
        self._flags = options.atc_flags("")[0] | dict(options.typed)
        asked = parse_input_shape(options.atc_flags("")[0].get("input_shape", ""))
        inputs = tuple(map(declaration, fed_inputs(graph)))
        require_known("input in --input_shape", asked, [entry.name for entry in inputs])
        names = frozenset(node.name or "" for node in graph.all_nodes())
        try:
            _, self.shapes = with_entry(OnnxGraph(inputs, (), (), {}, names_in_file=names), options)
        except NpuEmuError as error:
            self.shapes, self._fault = InputShapes(asked), str(error)

    @property
    def extents(self) -> dict[str, tuple[int | None, ...]]:
        """The shapes to check the nodes at. Of gears, that is the largest."""
        return dict(self.shapes.examples) if self.shapes.gears else self.shapes.extents

    def findings(self) -> Iterator[Finding]:
        options, op_types = self._options, (node.op_type for node in self._graph.all_nodes())
        causes = [self._fault] if self._fault else []
        causes += refused_flags(options.target.numerics, self.shapes, op_types)
        yield from (flag_finding(Breach("", cause, "change the flags", "")) for cause in causes)
        flags = {flag: text for flag, text in self._flags.items() if text != "reference"}
        yield from map(flag_finding, spelling_breaches(flags, options.chip))
        yield from map(flag_finding, path_breaches(options.typed))
        yield from map(flag_finding, _out_node_breaches(self._graph, flags.get("out_nodes", "")))


def flag_finding(breach: Breach) -> Finding:
    severity: Severity = "error" if breach.is_fatal else "warning"
    subject, code = f"--{breach.flag}" * bool(breach.flag), ErrorCode(breach.code, SOURCE_9)
    return finding(severity, "flag", subject, breach.message, breach.cure, SOURCE_9, code)


def _out_node_breaches(graph: ir.Graph, text: str) -> Iterator[Breach]:
    """ATC splits each entry at every colon."""
    entries, nodes = split_entries(text), {node.name: node for node in graph}

    def breach(message: str, code: str) -> Breach:
        return Breach("out_nodes", f"--out_nodes: {message}", _BY_NODE, code)

    if len({":" in entry for entry in entries}) > 1:
        yield breach("it mixes the names of tensors with NODE:INDEX", "E10001")
    for entry in entries:
        name, colon, index = entry.partition(":")
        if not colon:
            if entry not in (value.name for value in graph.outputs):
                yield breach(f"{entry!r} is no output of the graph", "E19999")
        elif not (index.isascii() and index.isdigit()):
            yield breach(f"{entry!r} has a colon, but is not NODE:INDEX", "E10001")
        elif name not in nodes:
            yield breach(f"{entry!r} names no node", "E10016")
        elif len(index) > 9 or int(index) >= len(nodes[name].outputs):
            yield breach(f"node {name!r} has no output {index}", "E10003")
