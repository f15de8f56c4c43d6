"""How far a tiled result may lie from the whole one. docs/judging.md states these bounds."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from npu_emu.checks.distances import as_wide, epsilon, magnitude, spacing
from npu_emu.checks.judging import Demands, Expectation, Intermediates, OpCall
from npu_emu.checks.judging.demands import OUTPUT_RTOL
from npu_emu.compiler.graph import Region
from npu_emu.layout import Tensor
from npu_emu.layout.tensor import to_numpy
from npu_emu.ops.core.operands import Tensors
from npu_emu.slicing import AxisType
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import is_float
from npu_emu.tiling.schedule.axes import axes_of
from npu_emu.tiling.schedule.bound_op import BoundOp

_SELECTING_CUTS = (AxisType.REDUCEMAX, AxisType.REDUCEMIN)
_HF32_ROUNDOFF = 2.0**-12
_LEAST_DRIFT = 2.0**-19


def is_exact(bound: BoundOp) -> bool:
    """Whether each of its members only moves, converts or picks elements, or gives no floats."""

    def exact(member: BoundOp) -> bool:
        op = member.op
        picks = op.exact or any(axis.reduction in _SELECTING_CUTS for axis in axes_of(member))
        floats = any(is_float(desc.dtype) for desc in member.outputs)
        return op.moves_data or op.converts or picks or not floats

    return all(map(exact, bound.members))


def finite(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """With infinity one step past the largest value, since a sum may round either way."""
    wide = as_wide(values)
    if not is_float(dtype):
        return wide
    beyond = 2.0 ** min(jnp.finfo(dtype).maxexp, 1023)
    return np.where(np.isinf(wide), np.sign(wide) * beyond, wide)


def drift(
    expected: np.ndarray, dtypes: Iterable[np.dtype], nodes: int, numerics: Numerics
) -> float:
    """What one-step differences may grow to through `nodes` nodes: 2 sqrt(nodes) u max|y|."""
    if not is_float(expected.dtype):
        return 0.0
    roundoffs = [epsilon(dtype) / 2 for dtype in dtypes if is_float(dtype)]
    if numerics.hf32_conv or numerics.hf32_matmul:
        roundoffs.append(_HF32_ROUNDOFF)
    largest = float(magnitude(expected).max(initial=0))
    return 2 * math.sqrt(nodes) * max(*roundoffs, _LEAST_DRIFT) * largest


@dataclass(frozen=True, eq=False)
class NodeBounds:
    """The bound of each output of a node. It follows from the node, and never from the outcome.

    Attributes:
        whole: the outputs of the untiled run.
        is_users: whether the tiles come from a user's kernel, and not from npu_emu's own.
    """

    bound: BoundOp
    inputs: Tensors
    whole: Sequence[Tensor]
    numerics: Numerics
    demands: Demands
    is_users: bool

    def standard(self, output: int) -> str | None:
        """The standards do not cover integers and copied data, which must be equal."""
        is_covered = is_float(self.whole[output].desc.dtype) and not is_exact(self.bound)
        return self.demands.standard if is_covered and self.is_users else None

    def of(self, output: int) -> tuple[str, Expectation]:
        """The kind of bound, in words, and the expectation."""
        desc, whole = self.whole[output].desc, as_wide(to_numpy(self.whole[output]))
        if not is_float(desc.dtype):
            return "exact", Expectation.within(desc, whole)
        usual = 0 if is_exact(self.bound) else OUTPUT_RTOL.get(desc.dtype, epsilon(desc.dtype))
        if usual and not self.demands.is_fixed:
            if isinstance(self.bound.op, Region):
                dtypes = [member.outputs[0].dtype for member in self.bound.members]
                allowed = spacing(whole, desc.dtype) + drift(
                    whole, dtypes, len(dtypes), self.numerics
                )
                return f"drift over {len(dtypes)} nodes", Expectation.within(desc, whole, allowed)
            if self._measured:
                at = sum(is_float(y.desc.dtype) for y in self.whole[:output])
                kind, expectations = self._measured
                return kind, replace(expectations[at], emulated=whole)
        rtol, atol = self.demands.tolerances(whole, usual)
        kind = f"rtol {rtol:.3g}, atol {atol:.3g}" if rtol or atol else "exact"
        return kind, self.demands.fixed(desc, whole, usual)

    @property
    def _intermediates(self) -> Intermediates | None:
        """Our own tiles round only where the operator says, and partial sums meet in float32."""
        stated = self.demands.intermediates
        if self.is_users and (stated is not None or not self.bound.op.linear):
            return stated
        return frozenset()

    @cached_property
    def _measured(self) -> tuple[str, list[Expectation]] | None:
        call = OpCall(self.bound.op, self.numerics, tuple(y.desc.dtype for y in self.whole))
        floats = [y for y in self.whole if is_float(y.desc.dtype)]
        case = call.case(self.inputs, [y.desc for y in floats], self._intermediates)
        if case is None:
            return None
        is_sum = call.is_plain_sum(self.inputs, self._intermediates)
        slacks = call.sum_bounds(self.inputs, floats) if is_sum else None
        if slacks and not self.is_users:  # The whole run is reference enough, and costs nothing.
            pairs = zip(floats, slacks)
            return "sum", [Expectation.within(y.desc, as_wide(to_numpy(y)), s) for y, s in pairs]
        with jax.enable_x64(True):
            if slacks:
                return "sum", case.references(slacks)
            found = case.expectations() or (self.demands.standard and case.references())
        return ("formula", found) if found else None
