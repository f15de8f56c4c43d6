"""Refuses the names in the option files that would have no effect here, or none in ATC."""

from npu_emu.compiler.graph import Graph
from npu_emu.compiler.graph.analysis import nested
from npu_emu.compiler.passes import Target
from npu_emu.compiler.passes.target import OP_TYPE_PREFIX
from npu_emu.errors import blame, require, require_known
from npu_emu.frontend.source import OnnxGraph
from npu_emu.ops.core.forms import WithForms
from npu_emu.ops.core.registry import op_classes
from npu_emu.target.atc.implementation_modes import MODELLED_MODES

_MODELLED = "no mode but high_precision and high_performance is modelled"


def require_matches(target: Target, source: OnnxGraph) -> None:
    """A device op type need not occur in the model, since one file may serve many models."""
    onnx_types = source.op_types
    device_types = op_classes().keys()

    def check(key: str) -> None:
        op_type = key.removeprefix(OP_TYPE_PREFIX)
        if op_type == key:
            require_known("node", [key], dict.fromkeys(sorted(source.names_in_file)))
            return
        require(
            op_type in device_types or op_type not in onnx_types,
            f"{op_type} is an ONNX type, but ATC goes by device op types; "
            "`npu-emu inspect` shows those",
        )
        require_known("device op type", [op_type], device_types)

    with blame("keep_dtype"):
        for line in sorted(target.keep_dtype - source.names_in_file):
            if line.strip() and not line.startswith("#"):
                check(line)
    with blame("the mix list"):
        for op_type in sorted(target.numerics.mixlist.op_types):
            check(OP_TYPE_PREFIX + op_type)
    for rule in target.custom_dtypes:
        with blame(rule.place):
            check(OP_TYPE_PREFIX * rule.by_type + rule.key)
    for key, mode in sorted(target.implementation_modes):
        with blame(f"the implementation mode {key}={mode}"):
            check(key)
            require(mode in MODELLED_MODES, _MODELLED)


def require_one_mode_for_each_kernel(target: Target, lowered: Graph) -> None:
    """Only fusion tells which nodes become one operator."""
    modes = dict(target.implementation_modes)
    for node in nested(lowered.nodes) if modes else ():
        named = [name for name in node.origins if name in modes]
        require(
            not isinstance(node.op, WithForms) or len({modes[name] for name in named}) < 2,
            f"the nodes {', '.join(map(repr, named))} become one {node.op_type}, so give them one "
            "implementation mode",
        )
