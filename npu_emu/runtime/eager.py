"""Runs one kernel at once, without code of its own until that is worth compiling."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import jax
import numpy as np

from npu_emu._base.host import flatten
from npu_emu._base.jax_internals import config_value, is_traced
from npu_emu.layout import Tensor
from npu_emu.layout.tensor import abstract_tensor
from npu_emu.ops import BatchMatMulV2, Cast, Conv2D, Elementwise, MatMulV2, Op
from npu_emu.ops.core.operands import Descs, Tensors, descs_of
from npu_emu.target.numerics import REFERENCE, Numerics
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32

# NumPy writes about as many elements in the time that XLA takes to compile a small kernel.
_WORTH_COMPILING = 1 << 25
# A cheaper detour stays for good: over a data set, code for each would hold ever more memory.
_NEGLIGIBLE = _WORTH_COMPILING // 16
_HALVES = (FLOAT16, BFLOAT16)


@dataclass
class _Detour:
    """Another way to the same bits, which writes `cost` more elements on each call."""

    run: Callable[[Tensors], tuple[Tensor, ...]]
    cost: int
    spent: int = 0


def run_eagerly(
    op: Op, inputs: Tensors, dtypes: tuple[np.dtype, ...], numerics: Numerics
) -> tuple[Tensor, ...]:
    """`op.run`, with the same results."""
    x64 = config_value("jax_enable_x64")
    detour = None if is_traced(inputs) else _detour(op, descs_of(inputs), dtypes, numerics, x64)
    if detour is None or detour.spent + detour.cost > _WORTH_COMPILING:
        return op.run(inputs, dtypes, numerics)
    if detour.cost > _NEGLIGIBLE:
        detour.spent += detour.cost
    return detour.run(inputs)


def widened(x: Tensor) -> Tensor:
    """`x` in float32 if it is a 16-bit float."""
    if x.desc.dtype not in _HALVES:
        return x
    return run_eagerly(Cast(FLOAT32), (x,), (FLOAT32,), REFERENCE)[0]


@lru_cache(maxsize=1024)
def _detour(
    op: Op, descs: Descs, dtypes: tuple[np.dtype, ...], numerics: Numerics, x64: bool
) -> _Detour | None:
    """A product shares the code of its float32 twin. A move or one operation runs in NumPy."""
    given = [desc for desc in descs if desc]
    if type(op) in (Conv2D, MatMulV2, BatchMatMulV2):
        is_narrow = all(dtype in _HALVES for dtype in (*dtypes, *(desc.dtype for desc in given)))
        if not is_narrow or jax.default_backend() != "cpu":
            return None
        cost = sum(desc.size for desc in (*given, *op.infer(*descs).outputs))
        return _Detour(partial(_by_float32_twin, op, dtypes, numerics), 4 * cost)
    is_simple = op.moves_data or op.converts or op.exact or isinstance(op, Elementwise)
    if op.transcendental or not is_simple:
        return None
    tensors = tuple(desc and abstract_tensor(desc) for desc in descs)
    program = flatten(lambda inputs: op.run(inputs, dtypes, numerics), tensors)
    if not program.is_exact_in_numpy:
        return None
    return _Detour(lambda xs: program.call_in_numpy(jax.tree.leaves(xs)), program.elements_written)


def _by_float32_twin(
    op: Op, dtypes: tuple[np.dtype, ...], numerics: Numerics, inputs: Tensors
) -> tuple[Tensor, ...]:
    unrounded = op.run(tuple(x and widened(x) for x in inputs), (FLOAT32,), REFERENCE)
    return run_eagerly(Cast(dtypes[0]), unrounded, dtypes, numerics)
