"""Einstein summation, on ND tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from npu_emu.layout import TensorDesc
from npu_emu.ops.core.lanes import promoted
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Tensors
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import FLOAT32
from npu_emu.target.numerics.rounding import to_hf32


def cube_operand(x: Array, numerics: Numerics) -> Array:
    """A factor of a matrix product as the cube reads it, in the dtype that accumulates."""
    return to_hf32(x) if numerics.hf32_matmul and x.dtype == FLOAT32 else numerics.widen(x)


@dataclass(frozen=True)
class _Summation(Op):
    equation: str

    def compute(self, *factors: Array) -> Array:
        y = jnp.einsum(self.equation, *promoted(*factors), precision=lax.Precision.HIGHEST)
        return y.astype(factors[0].dtype)

    def cuts(self, *inputs: TensorDesc) -> Sequence[Cut]:
        """Give one cut for each index letter that is neither repeated in a term nor broadcast."""
        left, arrow, result = self.equation.replace(" ", "").partition("->")
        terms = left.split(",")
        if not arrow or "." in left:
            return []
        cuts = []
        for letter in sorted(set("".join(terms))):
            axes = {at: (term.index(letter),) for at, term in enumerate(terms) if letter in term}
            extents = {inputs[at].origin_shape[axis] for at, (axis,) in axes.items()}
            if len(extents) == 1 and all(term.count(letter) < 2 for term in terms):
                type = AxisType.ELEMENTWISE if letter in result else AxisType.REDUCESUM
                cuts.append(
                    Cut(type, axes, {0: (result.index(letter),) if letter in result else ()})
                )
        return cuts


class Einsum(_Summation):
    """numpy.einsum of two or more factors by `equation`, rounded once."""

    unit = "cube"

    def arrays(self, inputs: Tensors, numerics: Numerics) -> list[Array]:
        return [cube_operand(x.data, numerics) for x in inputs if x]


class UnaryEinsum(_Summation):
    """Einsum of one tensor, which multiplies nothing and so does not need the cube."""

    linear = True
