"""What a model is lowered for."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from npu_emu.compiler.graph import Node
from npu_emu.ops import Op
from npu_emu.target.atc.custom_dtypes import CustomDtypes
from npu_emu.target.numerics import REFERENCE, Numerics
from npu_emu.target.numerics.dtypes import FLOAT32
from npu_emu.target.readings import Reading

OP_TYPE_PREFIX = "OpType::"


@dataclass(frozen=True)
class Target:
    """A chip and mode, the lines of --keep_dtype and --customize_dtypes, and --is_weight_clip.

    The ONNX nodes in `exact`, or with `all_exact` all of them, compute in `exact_dtype` whatever
    the chip can do and the file says. That gives a reference, and locates a fault.

    `fusions` names the passes that are switched on. `implementation_modes` pairs a node's name, or
    "OpType::<type>", with its mode. `stand_ins` pairs a node's name with what gives the operator
    that runs in its place.
    """

    numerics: Numerics
    keep_dtype: frozenset[str] = frozenset()
    weight_clip: bool = True
    exact: frozenset[str] = frozenset()
    all_exact: bool = False
    exact_dtype: np.dtype = FLOAT32
    fusions: frozenset[str] = frozenset()
    implementation_modes: frozenset[tuple[str, str]] = frozenset()
    custom_dtypes: tuple[CustomDtypes, ...] = ()
    stand_ins: tuple[tuple[str, Callable[[Node], Op]], ...] = ()

    def is_exact(self, node: Node) -> bool:
        return self.all_exact or not (node.inserted or self.exact.isdisjoint(node.origins))

    def follows_file(self, name: str) -> bool:
        """Whether the ONNX node `name` keeps the attributes that ATC drops."""
        return self.numerics.is_reference or self.all_exact or name in self.exact

    def numerics_of(self, node: Node) -> Numerics:
        is_off_chip = node.is_weight or self.is_exact(node)
        return REFERENCE if is_off_chip else self.numerics.for_op_type(node.op_type)

    def under(self, *readings: Reading) -> "Target":
        """The same target under the other reading of these open facts."""
        fusions = self.fusions - {reading.fusion_off for reading in readings}
        return replace(self, numerics=self.numerics.under(*readings), fusions=fusions)

    def custom_dtypes_of(self, node: Node) -> CustomDtypes | None:
        """Find the first line of --customize_dtypes that has its name or its device op type."""
        for rule in self.custom_dtypes:
            if rule.key == (node.op_type if rule.by_type else node.name):
                return rule
        return None

    def keeps(self, node: Node) -> bool:
        """Whether keep_dtype names any of its origins, or the type of it or of any of them."""
        types = (OP_TYPE_PREFIX + name for name in (node.op_type, *node.origin_types))
        return not self.keep_dtype.isdisjoint((*node.origins, *types))
