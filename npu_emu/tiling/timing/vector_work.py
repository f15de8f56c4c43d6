"""The work of the vector unit for an operator."""

from typing import NamedTuple

from npu_emu.ops import Op, Transpose
from npu_emu.ops.core.operands import Signature
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32

INSTRUCTION_START = 27
FLOAT32_LANES = 64

# The float32 instructions that a kernel runs on each element; exp and a division count twice.
_ELEMENTWISE = {
    "Sigmoid": 6,
    "Swish": 7,
    "FastGelu": 7,
    "PolynomialGelu": 7,
    "Gelu": 11,
    "Mish": 40,
    "RealDiv": 2,
}
_BY_ROWS = {
    **dict.fromkeys(["RmsNorm", "RMSNormalization", "AddRmsNorm"], 4),
    **dict.fromkeys(["DynamicQuant", "DynamicQuantizeLinear"], 5),
    **dict.fromkeys(["SoftmaxV2", "LogSoftmaxV2", "ScaledMaskedSoftmaxV2", "SwiGlu"], 7),
    **dict.fromkeys(["MoeGatingTopKSoftmax", "SoftmaxGrad", "RmsNormGrad"], 7),
    **dict.fromkeys(["LayerNorm", "GroupNorm", "InstanceNorm", "SwiGluGrad"], 10),
    **dict.fromkeys(["GeGluV2", "LayerNormGrad"], 12),
}
_ANY_TRANSCENDENTAL = 6
_TRANSPOSING_ROWS = 32


class VectorWork(NamedTuple):
    """`passes` instructions and `casts` conversions run over `elements`.

    Attributes:
        row: the length of the rows that a kernel takes one by one; 0 if it takes a flat vector.
        lanes: the elements that an instruction takes in a cycle.
    """

    elements: int
    passes: int
    casts: int
    row: int
    lanes: int

    @property
    def cycles(self) -> float:
        return (self.passes + self.casts) * self.elements / self.lanes


def vector_work(op: Op, signature: Signature) -> VectorWork:
    inputs = [desc for desc in signature.inputs if desc]
    elements = max(desc.size for desc in signature.outputs)
    largest = max((desc.size for desc in inputs), default=0)
    if largest > 2 * elements and not op.moves_data:  # It reduces.
        elements = largest
    otherwise = _ANY_TRANSCENDENTAL if op.transcendental else 1
    passes = (_ELEMENTWISE | _BY_ROWS).get(op.op_type, otherwise)
    row = max(inputs[0].origin_shape[-1:], default=1) if op.op_type in _BY_ROWS else 0
    full = [desc.dtype for desc in (*inputs, *signature.outputs) if desc.size >= elements]
    if isinstance(op, Transpose) and op.perm[-1] % len(op.perm) != len(op.perm) - 1:
        passes = _TRANSPOSING_ROWS
    if op.moves_data or (passes == 1 and set(full) == {FLOAT16}):
        narrowest = min(dtype.itemsize for dtype in full or [FLOAT32])
        return VectorWork(elements, passes, 0, row, FLOAT32_LANES * (2 if narrowest <= 2 else 1))
    casts = 0 if op.converts else sum(dtype.itemsize < 4 for dtype in full)
    return VectorWork(elements, passes, casts, row, FLOAT32_LANES)
