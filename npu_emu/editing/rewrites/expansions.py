"""onnxruntime's own nodes and those of early ONNX, replaced by the standard ones that run them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from npu_emu.editing.drafting.rules import Rule
from npu_emu.editing.drafting.site import Results, Site
from npu_emu.errors import NpuEmuError
from npu_emu.frontend.expansions import EXPANSIONS, Body, find_expansion
from npu_emu.frontend.expansions.body import Tensor
from npu_emu.frontend.onnx_io import values
from npu_emu.frontend.onnx_io.normalise import find_schema
from npu_emu.frontend.onnx_io.values import Unsettled, settled
from npu_emu.frontend.registry import find_parser, has_custom_parser
from npu_emu.ops.core.lanes import normal_axis

_NORMS = ("LayerNormalization", "RMSNormalization")
_FIRST_WITH_GELU = 20


class WrittenBody(Body):
    """Builds the nodes in the form of the draft's opset."""

    def __init__(self, site: Site) -> None:
        self.site = site

    def add_node(
        self, op_type: str, inputs: Sequence[Tensor], attributes: dict[str, Any], outputs: int
    ) -> Sequence[ir.Value]:
        version = self.site.draft.opset
        if op_type == "Gelu":  # Its own rule writes it out next.
            version = max(version, _FIRST_WITH_GELU)
        elif find_schema(op_type, version) is None:
            if op_type not in _NORMS:
                raise Unsettled
            return [self.norm(op_type == "LayerNormalization", *inputs, **attributes)]
        operands = self.site.as_values(inputs)
        while operands[-1] is None:
            operands.pop()
        plain = {name: int(x) if isinstance(x, bool) else x for name, x in attributes.items()}
        node = ir.node(op_type, operands, plain, num_outputs=outputs, version=version)
        results = self.site.build(node)
        settled(results[0].type)  # At this opset, the node may lack a dtype or an attribute.
        return results

    def along(self, op_type: str, x: Tensor, axes: Sequence[int], **attributes: Any) -> ir.Value:
        return self.site.along(op_type, x, axes, **attributes)

    def dtype(self, x: Tensor) -> np.dtype:
        return x.dtype if isinstance(x, np.ndarray) else values.dtype_of(x)

    def shape(self, x: Tensor) -> tuple[int | None, ...]:
        return x.shape if isinstance(x, np.ndarray) else settled(values.extents(x))

    def extent(self, x: Tensor, axis: int) -> int:
        return settled(self.shape(x)[axis])

    def known(self, x: Tensor) -> np.ndarray | None:
        return values.contents(x)

    def wants(self, output: int) -> bool:
        return self.site.is_read(output)

    def norm(
        self,
        centres: bool,
        x: Tensor,
        scale: Tensor,
        bias: Tensor | None = None,
        *,
        axis: int,
        epsilon: float,
    ) -> ir.Value:
        """A layer or RMS norm in the form that ATC fuses, in float32 at least."""
        axes = range(axis if axis < 0 else normal_axis(axis, self.rank(x)) - self.rank(x), 0)
        x = self.cast(x, np.float64 if self.dtype(x) == np.float64 else np.float32)
        if centres:
            x = self.op("Sub", x, self.along("ReduceMean", x, axes))
        variance = self.along("ReduceMean", self.op("Pow", x, self.scalar(2, x)), axes)
        normal = self.op("Div", x, self.op("Sqrt", self.plus(variance, self.scalar(epsilon, x))))
        return self.plus(self.op("Mul", self.cast(normal, self.dtype(scale)), scale), bias)


def _expanded(site: Site) -> Results | None:
    """A node that the expansion refuses stays, and is reported for its lack of a parser."""
    node = site.node
    expansion = find_expansion(node.domain, node.op_type, node.version or 1)
    has_plugin = find_parser(node.domain, node.op_type, node.version or 1) and (
        node.domain or has_custom_parser(node.op_type)
    )
    if expansion is None or has_plugin:
        return None
    attributes = {
        name: tuple(value) if isinstance(value := site.get(name), list) else value
        for name in node.attributes
        if not name.startswith("_")
    }
    inputs = list(node.inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    if not expansion.takes(len(inputs), attributes):
        return None
    try:
        result = expansion.function(WrittenBody(site), *inputs, **attributes)
    except NpuEmuError:
        return None
    results = result if isinstance(result, tuple) else (result,)
    if any(site.is_read(at) for at in range(len(results), len(node.outputs))):
        return None
    return results


_TYPES = " ".join(f"{domain}::{op_type}" for domain, op_type in EXPANSIONS)
RULES = (Rule(_TYPES, "replace", "expanded into standard nodes", _expanded),)
