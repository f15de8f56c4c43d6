"""The work of the vector unit for an operator."""

from typing import NamedTuple

from npu_emu.ops import Cast, Elementwise, Op, Transpose
from npu_emu.ops.core.operands import Signature
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32
from npu_emu.tiling.timing.constants import SEPARATE_CORES
from npu_emu.tiling.timing.pipes import FLOAT32_LANES, vector_cycles

# The float32 instructions that a kernel runs on each element; exp and a division count twice.
_ELEMENTWISE = {
    "Sigmoid": 6,
    "Swish": 7,
    "FastGelu": 7,
    "PolynomialGelu": 7,
    "Gelu": 11,
    "RealDiv": 2,
}
_SOFTMAXES = "SoftmaxV2", "LogSoftmaxV2", "ScaledMaskedSoftmax", "ScaledMaskedSoftmaxV2"
# The same for kernels that work row by row, and the sums or maxima that they take of each row.
_BY_ROWS = {
    **dict.fromkeys(["RmsNorm", "RMSNormalization", "AddRmsNorm"], (4, 1)),
    **dict.fromkeys(["DynamicQuant", "DynamicQuantizeLinear"], (5, 1)),
    **dict.fromkeys([*_SOFTMAXES, "MoeGatingTopKSoftmax"], (7, 2)),
    **dict.fromkeys(["SoftmaxGrad", "ScaledMaskedSoftmaxGradV2", "RmsNormGrad"], (7, 1)),
    **dict.fromkeys(["LayerNorm", "GroupNorm", "InstanceNorm"], (10, 2)),
    "LayerNormGrad": (12, 2),
    "SwiGlu": (7, 0),
    "SwiGluGrad": (10, 0),
    "GeGluV2": (12, 0),
}
_ANY_TRANSCENDENTAL = 6


class VectorWork(NamedTuple):
    """`counted` instructions and `casts` conversions run over `elements`.

    Attributes:
        fitted: the fields of `Constants` that hold further instructions, which cannot be counted.
        row: the length of the rows that a kernel takes one by one; 0 if it takes a flat vector.
        reductions: the sums or maxima that it takes of each row.
        lanes: the elements that an instruction takes in a cycle.
    """

    elements: int
    counted: int
    fitted: tuple[str, ...]
    casts: int
    row: int
    reductions: int
    lanes: int

    @property
    def passes(self) -> int:
        """All instructions on each element, but for the conversions."""
        return self.counted + round(sum(getattr(SEPARATE_CORES, name) for name in self.fitted))

    @property
    def cycles(self) -> float:
        """What it takes as one tile."""
        return vector_cycles(self.elements, self.lanes, self.passes + self.casts)


def vector_work(op: Op, signature: Signature) -> VectorWork:
    inputs = [desc for desc in signature.inputs if desc]
    elements = max(desc.size for desc in signature.outputs)
    largest = max((desc.size for desc in inputs), default=0)
    if largest > 2 * elements and not op.moves_data:  # It reduces.
        elements = largest
    otherwise = _ELEMENTWISE.get(op.op_type, _ANY_TRANSCENDENTAL if op.transcendental else 1)
    counted, reductions = _BY_ROWS.get(op.op_type, (otherwise, 0))
    row = max(inputs[0].origin_shape[-1:], default=1) if op.op_type in _BY_ROWS else 0
    full = [desc.dtype for desc in (*inputs, *signature.outputs) if desc.size >= elements]
    narrowest = min(dtype.itemsize for dtype in full or [FLOAT32])
    applies = {
        "mish_passes": op.op_type == "Mish",
        "transposing_passes": transposes_rows(op),
        "wide_passes": narrowest > 4 and (transposes_rows(op) or not op.moves_data),
    }
    fitted = tuple(name for name in applies if applies[name])
    if op.moves_data or (counted == 1 and set(full) == {FLOAT16}):
        casts, lanes = 0, FLOAT32_LANES * (2 if narrowest <= 2 else 1)
    else:
        casts, lanes = 0 if op.converts else sum(d.itemsize < 4 for d in full), FLOAT32_LANES
    return VectorWork(elements, counted, fitted, casts, row, reductions, lanes)


def transposes_rows(op: Op) -> bool:
    return isinstance(op, Transpose) and op.perm[-1] % len(op.perm) != len(op.perm) - 1


def is_softmax(op: Op) -> bool:
    return op.op_type in (*_SOFTMAXES, "MoeGatingTopKSoftmax")


def is_like_the_measured(op: Op) -> bool:
    """Whether kernels of its build have been timed. No sort, gather, pool or detector has."""
    is_listed = op.op_type in _ELEMENTWISE or op.op_type in _BY_ROWS
    return is_listed or isinstance(op, Elementwise | Cast | Transpose)
