"""Names and seeded sample data for an operator's operands, and their conversion for a kernel."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from npu_emu._base import limits
from npu_emu.checks.samples.attention import attention_contents
from npu_emu.checks.samples.contents import special_contents
from npu_emu.checks.samples.edges import on_edges
from npu_emu.checks.samples.extremes import with_extreme_rows
from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor, to_numpy
from npu_emu.ops import Op
from npu_emu.ops.attention.base import Attention
from npu_emu.ops.core.calling import parameter_names
from npu_emu.ops.core.operands import Tensors, descs_of, used_outputs
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import is_float, x64_scope

_Wanted = Mapping[int, TensorDesc]
"""The inputs that are to be seeded, by position."""

_DOMAINS = (0.1, 0.9), (1.1, 2.0)
"""Tried in turn where normal data gives inf or NaN, as it does for Log or Acosh."""


def host_tensor(array: Any, desc: TensorDesc) -> Tensor:
    """An origin array in the layout and dtype of `desc`, packed by NumPy."""
    with np.errstate(over="ignore"):
        data: Any = np.ascontiguousarray(desc.blocking.pack(np.asarray(array).astype(desc.dtype)))
    return Tensor(data.reshape(desc.shape), desc)


def argument_names(count: int, *functions: Callable[..., Any]) -> list[str]:
    """Take `count` parameter names from the first of `functions` that has that many."""
    for names in parameter_names(*functions):
        if len(names) >= count:
            return names[:count]
    return ["x"] if count == 1 else [f"x{position + 1}" for position in range(count)]


def operand_names(op: Op, count: int) -> list[str]:
    if isinstance(op, Attention):
        return list(op.row_names()[:count])
    lengths = getattr(op, "list_lengths", ()) or [1] * len(op.input_names)
    stated = [
        name if length == 1 else f"{name}_{at}"
        for name, length in zip(op.input_names, lengths)
        for at in range(length)
    ]
    if len(stated) >= count:
        return stated[:count]
    return argument_names(count, op.kernel, op.compute, op.layouts)


def takes_gradient(op: Op, inputs: Sequence[TensorDesc | None]) -> list[int]:
    """The positions of the inputs that get a gradient."""
    excluded = {
        position if position >= 0 else position + len(inputs) for position in op.no_gradient
    }
    return [at for at, d in enumerate(inputs) if d and is_float(d.dtype) and at not in excluded]


def sample_operands(
    op: Op, operands: Sequence[Any], seed: int = 0, *, extremes: bool = False
) -> Tensors:
    """`operands` as Tensors, with seeded data in place of each TensorDesc.

    Floats are normal, and integers 0 or 1, unless the operator needs something else: RoIs lie in,
    on and over the border, and the statistics of a backward operator belong to its input. With
    `extremes`, some rows are tiny or huge, and some values tie or lie on a threshold, if the
    operator is one whose kernels may fail there.
    """
    require(seed >= 0, f"a seed is not negative, unlike {seed}")
    given = [x if x is None or isinstance(x, TensorDesc) else as_tensor(x) for x in operands]
    descs = tuple(x.desc if isinstance(x, Tensor) else x for x in given)
    for desc in (*filter(None, descs), *op.infer(*descs).outputs):
        limits.check_fits_memory(desc, 8 * math.prod(desc.shape))
    wanted = {at: x for at, x in enumerate(given) if isinstance(x, TensorDesc)}
    rng = np.random.default_rng(seed)

    def filled(domain: tuple[float, float] | None) -> tuple[Tensors, bool]:
        drawn = {at: _random(desc, domain, rng) for at, desc in wanted.items()}
        tensors = _replaced(given, drawn, wanted)
        special = _special(op, tensors, wanted, rng)
        tensors = _replaced(tensors, special, wanted)
        return tensors, bool(special) or not wanted or _gives_numbers(op, tensors)

    attempts = map(filled, (None, *_DOMAINS))
    plain = next((tensors for tensors, sound in attempts if sound), None) or filled(None)[0]
    return (
        _on_edges(op, _with_extremes(op, plain, wanted, seed), wanted, seed) if extremes else plain
    )


def _special(op: Op, tensors: Any, wanted: _Wanted, rng: np.random.Generator) -> dict[int, Any]:
    if isinstance(op, Attention):
        return attention_contents(op, tensors, wanted.keys(), rng)
    return special_contents(op, tensors, rng)


def _replaced(tensors: Sequence[Any], arrays: Mapping[int, Any], wanted: _Wanted) -> Tensors:
    new = {at: host_tensor(arrays[at], wanted[at]) for at in arrays.keys() & wanted.keys()}
    return tuple(new.get(at, tensor) for at, tensor in enumerate(tensors))


def _on_edges(op: Op, tensors: Tensors, wanted: _Wanted, seed: int) -> Tensors:
    rng = np.random.default_rng([seed, 4])
    seeded = {
        at: x for at, x in enumerate(tensors) if x and at in wanted and is_float(x.desc.dtype)
    }
    edges = on_edges(op, {at: to_numpy(x).astype(np.float64) for at, x in seeded.items()}, rng)
    if not edges:
        return tensors
    tensors = _replaced(tensors, edges, wanted)
    return _replaced(tensors, {**_special(op, tensors, wanted, rng), **edges}, wanted)


def _with_extremes(op: Op, plain: Tensors, wanted: _Wanted, seed: int) -> Tensors:
    if op.linear or op.moves_data or op.converts or op.selects:
        return plain

    def changed(changes: Mapping[int, np.ndarray]) -> Tensors:
        """What depends on the changed inputs, such as a saved statistic, follows them."""
        tensors = _replaced(plain, changes, wanted)
        special = _special(op, tensors, wanted, np.random.default_rng([seed, 2]))
        return _replaced(tensors, special, wanted)

    def response(changes: Mapping[int, np.ndarray]) -> np.ndarray:
        outputs = used_outputs(op(*changed(changes)))
        main = next((y for at, y in enumerate(outputs) if at not in op.fp32_outputs), outputs[0])
        return to_numpy(main).real.astype(np.float64)

    seeded = {at: to_numpy(x) for at, x in enumerate(plain) if x and at in wanted}
    floats = {at: x.astype(np.float64) for at, x in seeded.items() if is_float(x.dtype)}
    settled: Any = changed({})
    free = {at: x for at, x in floats.items() if np.array_equal(to_numpy(settled[at]), seeded[at])}
    with np.errstate(all="ignore"):
        changes = with_extreme_rows(free, response, np.random.default_rng([seed, 3]))
    return tensors if changes and _gives_numbers(op, tensors := changed(changes)) else plain


def on_device(
    op: Op, inputs: Tensors, numerics: Numerics, keep_layout: Collection[int] = ()
) -> Tensors:
    """`inputs` in the dtypes that `numerics` assigns.

    Plain ones take the kernel's layout, but for those at the positions in `keep_layout`.
    """
    reads = op.signature(descs_of(inputs), numerics).inputs

    def placed(at: int, tensor: Tensor, read: TensorDesc) -> Tensor:
        array: Any = to_numpy(tensor)
        if array.dtype != read.dtype and is_float(read.dtype):
            with x64_scope(True):
                array = numerics.round(array, read.dtype)
        layout = read if tensor.desc.is_plain and at not in keep_layout else tensor.desc
        return host_tensor(array, layout.replace(dtype=read.dtype))

    pairs = enumerate(zip(inputs, reads))
    return tuple(placed(at, x, read) if x and read else None for at, (x, read) in pairs)


def _random(
    desc: TensorDesc, domain: tuple[float, float] | None, rng: np.random.Generator
) -> np.ndarray:
    if not is_float(desc.dtype):
        return rng.integers(0, 2, desc.origin_shape)
    return rng.uniform(*domain, desc.origin_shape) if domain else rng.normal(size=desc.origin_shape)


def _gives_numbers(op: Op, inputs: Sequence[Tensor | None]) -> bool:
    return all(np.isfinite(np.asarray(y.data)).all() for y in used_outputs(op(*inputs)))
