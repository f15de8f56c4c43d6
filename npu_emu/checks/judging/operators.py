"""What the results of a right kernel look like, for one operator on given inputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from npu_emu._base.frozen import set_fields
from npu_emu.checks.distances import as_wide, epsilon, magnitude, spacing
from npu_emu.checks.judging.demands import Intermediates
from npu_emu.checks.judging.formula import Arrays, Case, shared_formula
from npu_emu.checks.samples import host_tensor, takes_gradient
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import to_numpy
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Tensors, descs_of, used_outputs
from npu_emu.ops.cube.conv import ForwardConvolution
from npu_emu.ops.cube.matmul import MatrixProduct
from npu_emu.target.numerics import REFERENCE, Numerics
from npu_emu.target.numerics.dtypes import FLOAT64, is_float, widened_dtype

_FEWEST_TERMS = 64
_SIGN_DRAWS = 2


@dataclass(frozen=True)
class OpCall:
    """An operator's formula as a function of Tensors. Equal ones share compiled code.

    With `dtypes` it is a lowered node, whose inputs fit its kernel. Its results then have those
    dtypes, or float64 if an input has.
    """

    op: Op
    numerics: Numerics
    dtypes: tuple[np.dtype, ...] | None = None

    def __post_init__(self) -> None:
        set_fields(self, numerics=self.numerics.by_formula())

    def __call__(self, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        if self.dtypes is None:
            return used_outputs(self.op(*tensors, numerics=self.numerics))
        is_wide = any(x and x.desc.dtype == FLOAT64 for x in tensors)
        dtypes = tuple(FLOAT64 if is_wide and is_float(d) else d for d in self.dtypes)
        return self.op.run(tensors, dtypes, self.numerics)

    def case(
        self,
        inputs: Tensors,
        descs: Sequence[TensorDesc],
        intermediates: Intermediates | None,
        dy: list[Tensor] | None = None,
    ) -> Case | None:
        """For its float results of `descs`; None if it has no formula to follow."""
        op, floats = self.op, _float_positions(inputs)
        positions = takes_gradient(op, descs_of(inputs)) or floats
        if not (positions and descs) or op.moves_data or op.converts or op.selects:
            return None
        formula = shared_formula(self, tuple(positions))
        variables = [x for at, x in enumerate(inputs) if x and at in positions]
        on_chip = not self.numerics.is_reference
        return Case(formula, variables, formula.held(inputs), dy, descs, intermediates, on_chip)

    def is_plain_sum(self, inputs: Tensors, intermediates: Intermediates | None) -> bool:
        """Whether it rounds only once, after a float32 sum. The cube does unless told otherwise."""
        if isinstance(self.op, ForwardConvolution | MatrixProduct):
            return not intermediates
        has_geometry = takes_gradient(self.op, descs_of(inputs)) != _float_positions(inputs)
        return self.op.linear and intermediates == frozenset() and not has_geometry

    def sum_bounds(self, inputs: Tensors, results: Sequence[Tensor]) -> Arrays:
        """For the float `results` of a plain sum: one step of the dtype, plus 16 sqrt(n) u S.

        u is the accumulator's roundoff, n the number of terms, and S the size of what is added.
        Off the cube an operator may subtract, so S is also sought under random signs.
        """
        rng = np.random.default_rng(0)
        runs = [self._unrounded(inputs, np.abs)] + [
            self._unrounded(inputs, lambda x: x * rng.choice([-1, 1], x.shape))
            for _ in range(_SIGN_DRAWS * (self.op.unit != "cube"))
        ]
        bounds = []
        for result, counts, *sizes in zip(results, self._unrounded(inputs, np.ones_like), *runs):
            y, dtype = as_wide(to_numpy(result)), result.desc.dtype
            shared = max(x.desc.size for x in inputs if x) / max(y.size, 1)
            terms = max(counts.max(initial=0), shared * (self.op.unit != "cube"), _FEWEST_TERMS)
            size, roundoff = magnitude(y) + np.max(sizes, 0), epsilon(widened_dtype(dtype)) / 2
            bounds.append(spacing(y, dtype) + 16 * math.sqrt(terms) * roundoff * size)
        return bounds

    def _unrounded(self, inputs: Tensors, change: Callable[[np.ndarray], np.ndarray]) -> Arrays:
        """The magnitudes of the float results on changed floats."""

        def changed(x: Tensor | None) -> Tensor | None:
            if x is None or not is_float(x.desc.dtype):
                return x
            desc = x.desc.replace(dtype=widened_dtype(x.desc.dtype))
            return host_tensor(change(to_numpy(x).astype(desc.dtype)), desc)

        wide = OpCall(self.op, REFERENCE, self.dtypes and tuple(map(widened_dtype, self.dtypes)))
        results = wide(*map(changed, inputs))
        return [magnitude(to_numpy(y)) for y in results if is_float(y.desc.dtype)]


def _float_positions(inputs: Tensors) -> list[int]:
    return [at for at, x in enumerate(inputs) if x and is_float(x.desc.dtype)]
