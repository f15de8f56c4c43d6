"""Runs a node's tiles one by one on the host, with a user's own kernel or input ranges."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from npu_emu.errors import NpuEmuError, blame, require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.padding import fill_padding
from npu_emu.layout.tensor import abstract_tensor, as_tensor
from npu_emu.ops.core.operands import Tensors, as_tuple, convert_dtype, used_outputs
from npu_emu.slicing import AxisType
from npu_emu.slicing.axes import checked_range, length, unmerged_shape
from npu_emu.slicing.cuts import Range
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import is_float, is_integer, widened_dtype
from npu_emu.tiling import NodePlan, Tile
from npu_emu.tiling.run.local import fold, viewed_as
from npu_emu.tiling.run.tiles import blocks_of, take
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.nest import accumulating

_statistics = jax.jit(BoundOp.statistics, static_argnums=(0, 2))
_finish = jax.jit(BoundOp.finish, static_argnums=(0, 3))


@dataclass(frozen=True)
class Hooks:
    """The arguments of `check_tiling` that put a user's code in the place of the tiler's."""

    kernel: Callable[..., Any] | None = None
    input_ranges: Callable[[Tile], Any] | None = None
    combine: Callable[[list[Any]], Any] | None = None
    junk: bool | float = False

    def __post_init__(self) -> None:
        for name in ("kernel", "input_ranges", "combine"):
            given = getattr(self, name)
            require(given is None or callable(given), f"{name} takes a function")
        require(isinstance(self.junk, int | float), "junk is True, or the number to fill in")

    @property
    def fills_padding(self) -> bool:
        return self.junk is not False

    def junk_in(self, dtype: np.dtype) -> np.ndarray:
        if not isinstance(self.junk, bool):
            return np.array(self.junk).astype(dtype)
        return np.array(jnp.iinfo(dtype).max if is_integer(dtype) else np.nan).astype(dtype)


class Overrun(NamedTuple):
    """A tile wrote outside its range: at these flat device positions, perhaps past the end."""

    tile: Tile
    positions: np.ndarray


@dataclass
class Written:
    """One output, and what is known about how it came to be."""

    tensor: Tensor
    missing: np.ndarray | bool = False
    overruns: list[Overrun] = field(default_factory=list)


class HostRun:
    def __init__(self, plan: NodePlan, inputs: Tensors, numerics: Numerics, hooks: Hooks) -> None:
        self.plan, self.numerics, self.hooks = plan, numerics, hooks
        self._axes = [loop.axis for loop in plan.runnable.tile_loops]
        self._is_online = any(axis.online for axis in self._axes)
        self._clean = _on_host(viewed_as(inputs, plan.bound))
        self._dirty = _on_host(viewed_as(tuple(map(self._with_junk, inputs)), plan.bound))

    def outputs(self) -> list[Written]:
        plan = self.plan
        memories = list(map(_Memory, accumulating(plan.bound, self._axes).outputs))
        for _, group in groupby(plan.tiles(), lambda tile: tile.index // plan.steps):
            results = (self._online if self._is_online else self._partials)(list(group))
            for index, memory in enumerate(memories):
                parts = [(tile, found[index]) for tile, found in results if found]
                if parts and any(axis.combines(index) for axis in self._axes):
                    whole = parts[0][1] if self._is_online else self._combined(parts, index)
                    parts = [(parts[0][0], whole)]
                for tile, data in parts:
                    with blame(f"the result of {tile}"):
                        memory.write(tile, index, data)
        return [m.written(desc, self.numerics) for m, desc in zip(memories, plan.whole.outputs)]

    def result(self, tile: Tile) -> list[np.ndarray] | None:
        """The device data that the user's code gives for one tile, or None if it skips it.

        A tile of an online reduction is finished here as if there were no other.
        """
        returned = self._returned(tile)
        return self._finished(tile, returned) if returned and self._is_online else returned

    def right_result(self, tile: Tile) -> list[np.ndarray]:
        returned = self._own_kernel(tile, _sliced(tile, self._clean))
        return self._finished(tile, returned) if self._is_online else returned

    def _partials(self, tiles: list[Tile]) -> list[tuple[Tile, list[np.ndarray] | None]]:
        return [(tile, self._returned(tile)) for tile in tiles]

    def _online(self, tiles: list[Tile]) -> list[tuple[Tile, list[np.ndarray] | None]]:
        """The tiles of one row block, finished under their merged statistics."""
        parts = [tuple(found) for _, found in self._partials(tiles) if found]
        if not parts:
            return []
        if self.hooks.combine:
            total = self._as_statistics(tiles[0], self.hooks.combine(parts), "combine")
        else:
            total = list(map(np.asarray, tiles[0].bound.merged(tuple(map(jnp.stack, zip(*parts))))))
        divides = not all(map(self._axes[-1].combines, range(len(tiles[0].outputs))))
        return [(tile, self._finished(tile, total)) for tile in (tiles if divides else tiles[:1])]

    def _returned(self, tile: Tile) -> list[np.ndarray] | None:
        """A tile's results, or on an online axis its statistics."""
        inputs = tuple(map(self._with_junk, self._loaded(tile, _sliced(tile, self._dirty))))
        if self.hooks.kernel is None:
            return self._own_kernel(tile, tuple(x and fill_padding(x) for x in inputs))
        absent = [None] * (len(self._clean) - len(inputs))
        returned = self.hooks.kernel(tile, *inputs, *absent)
        if returned is None:
            return None
        if self._is_online:
            return self._as_statistics(tile, returned, "the kernel")
        results, count = used_outputs(returned), len(tile.outputs)
        require(len(results) == count, f"the kernel gives {len(results)} results, not {count}")
        return [np.asarray(as_tensor(result).data) for result in results]

    def _as_statistics(self, tile: Tile, returned: Any, source: str) -> list[np.ndarray]:
        abstract = tuple(desc and abstract_tensor(desc) for desc in tile.bound.inputs)
        wanted = _statistics.eval_shape(tile.bound, abstract, self.numerics)
        given = list(map(np.asarray, as_tuple(returned)))
        require(
            [x.size for x in given] == [like.size for like in wanted],
            f"on an online axis {source} gives the statistics, of the shapes "
            f"{[like.shape for like in wanted]}, not {[x.shape for x in given]}",
        )
        return [x.reshape(like.shape).astype(like.dtype) for x, like in zip(given, wanted)]

    def _finished(self, tile: Tile, total: Sequence[Any]) -> list[np.ndarray]:
        bound, inputs = accumulating(tile.bound, self._axes), _sliced(tile, self._clean)
        return [np.asarray(y.data) for y in _finish(bound, tuple(total), inputs, self.numerics)]

    def _own_kernel(self, tile: Tile, inputs: Tensors) -> list[np.ndarray]:
        if self._is_online:
            return list(map(np.asarray, _statistics(tile.bound, inputs, self.numerics)))
        bound = accumulating(tile.bound, self._axes)
        return [np.asarray(y.data) for y in bound.run(inputs, self.numerics)]

    def _with_junk(self, tensor: Tensor | None) -> Tensor | None:
        if tensor is None or not self.hooks.fills_padding:
            return tensor
        return _junk_outside(tensor, np.ones(tensor.desc.origin_shape, bool), self.hooks)

    def _loaded(self, tile: Tile, inputs: Tensors) -> Tensors:
        """With junk in what the tile needs and the user's ranges leave out."""
        given = self.hooks.input_ranges(tile) if self.hooks.input_ranges else {}
        by_input = dict(enumerate(given)) if isinstance(given, list | tuple) else given
        require(
            isinstance(by_input, Mapping)
            and all(isinstance(r, Mapping) for r in by_input.values()),
            "input_ranges must give ranges by input and axis, as in {0: {2: (3, 9)}}",
        )
        loaded = list(inputs)
        for index, ranges in by_input.items():
            with blame(f"input_ranges for input {index!r} of {tile}"):
                require(index in range(len(self._clean)), "there is no such input")
                if index < len(inputs) and (x := inputs[index]) and (whole := self._clean[index]):
                    inside = _inside(x.desc, whole.desc, tile.inputs[index], ranges)
                    loaded[index] = fill_padding(_junk_outside(x, inside, self.hooks))
        return tuple(loaded)

    def _combined(self, parts: Sequence[tuple[Tile, np.ndarray]], output: int) -> np.ndarray:
        shape = parts[0][0].bound.outputs[output].shape
        for tile, data in parts:
            require(data.shape == shape, f"{tile} must give device data {shape}, not {data.shape}")
        wide = [x.astype(widened_dtype(x.dtype)) for _, x in parts]
        if self.hooks.combine:
            return np.asarray(self.hooks.combine(wide))
        axes = [axis for axis in self._axes if axis.combines(output)]
        means = [axis for axis in axes if axis.reduction is AxisType.REDUCEMEAN]
        weights = (math.prod(length(t.spans[a.name]) / a.extent for a in means) for t, _ in parts)
        return np.asarray(
            fold(np.stack([x * w if means else x for x, w in zip(wide, weights)]), axes[0])
        )


class _Memory:
    """An output in global memory. A result goes where its strides say, as a DMA would put it."""

    def __init__(self, desc: TensorDesc) -> None:
        self.desc, self.shape = desc, unmerged_shape(desc)
        self.data = np.zeros(math.prod(self.shape), desc.dtype)
        self.filled = np.zeros(self.data.shape, bool)
        self.strays: list[tuple[Overrun, np.ndarray]] = []

    def write(self, tile: Tile, output: int, data: np.ndarray) -> None:
        own = tile.bound.outputs[output]
        limits, starts = unmerged_shape(own), [0] * len(self.shape)
        if data.shape == own.shape:
            data = data.reshape(limits)
        elif data.ndim != len(limits):
            raise NpuEmuError(f"it has the shape {data.shape}, but must be device data of {own}")
        for axis, span in tile.outputs[output].items():
            position, (starts_at, _) = blocks_of(self.desc, axis, span)
            starts[position] = starts_at
        positions, inside = np.zeros(data.shape, int), np.ones(data.shape, bool)
        indices: Sequence[np.ndarray] = np.indices(data.shape, sparse=True)
        for at, index in enumerate(indices):
            positions += (starts[at] + index) * math.prod(self.shape[at + 1 :])
            inside &= index < limits[at]
        if data.dtype != self.data.dtype and is_float(self.data.dtype):
            # Left wide, so that it is rounded by the chip's rule.
            self.data = self.data.astype(
                np.float64 if self.data.itemsize > 4 else np.float32, copy=False
            )
        self.data[positions[inside]], self.filled[positions[inside]] = data[inside], True
        if not inside.all():
            self.strays.append((Overrun(tile, positions[~inside]), data[~inside]))

    def written(self, desc: TensorDesc, numerics: Numerics) -> Written:
        """Cores run in no fixed order, so a stray write is taken to come last."""
        for (_, positions), values in self.strays:
            within = positions < self.data.size
            self.data[positions[within]] = values[within]
        wide = Tensor.like(desc, jnp.asarray(self.data.reshape(desc.shape)))
        tensor = convert_dtype(wide, desc.dtype, numerics)
        return Written(tensor, ~self.filled.reshape(desc.shape), [run for run, _ in self.strays])


def _on_host(inputs: Tensors) -> Tensors:
    return tuple(x and Tensor(np.asarray(x.data), x.desc) for x in inputs)  # type: ignore[arg-type]


def _sliced(tile: Tile, inputs: Tensors) -> Tensors:
    """Copies, so that a kernel may work in place."""

    def part(tensor: Tensor, ranges: Mapping[int, Range]) -> Tensor:
        for axis, span in ranges.items():
            tensor = take(tensor, axis, span)
        return Tensor(tensor.data.copy(), tensor.desc)

    operands = zip(tile.bound.inputs, inputs, tile.inputs)
    return tuple(part(x, ranges) if read and x else None for read, x, ranges in operands)


def _inside(
    tile: TensorDesc, whole: TensorDesc, needed: Mapping[int, Range], given: Mapping[int, Range]
) -> np.ndarray:
    """Which origin elements of a tile's input lie in the `given` ranges."""
    inside, indices = np.ones(tile.origin_shape, bool), np.indices(tile.origin_shape, sparse=True)
    for axis, span in given.items():
        require(axis in range(-whole.rank, whole.rank), f"{whole} has no axis {axis!r}")
        first, last = checked_range(span, whole.origin_shape[axis])
        positions = indices[axis] + needed.get(axis % whole.rank, (0, 0))[0]
        inside &= (first <= positions) & (positions <= last)
    return inside


def _junk_outside(tensor: Tensor, kept: np.ndarray, hooks: Hooks) -> Tensor:
    data = np.asarray(tensor.data)
    dirty = np.where(tensor.desc.blocking.pack(kept), data, hooks.junk_in(data.dtype))
    return Tensor(dirty, tensor.desc)  # type: ignore[arg-type]
