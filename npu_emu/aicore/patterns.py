"""Which bytes an instruction touches, counted from the start of its operand."""

import math
from functools import cached_property, lru_cache

import numpy as np

BLOCK = 32
FRACTAL = 512


class Pattern:
    """Runs of `run` bytes, at the points of a strided grid or at listed `offsets`.

    Equal ones are mostly one object, so that loops find their earlier accesses by identity.
    """

    def __init__(
        self, run: int, grid: tuple[tuple[int, int], ...] = (), offsets: np.ndarray | None = None
    ) -> None:
        self.run, self._offsets = run, offsets
        self._shape = (*(count for count, _ in grid), run)
        self._strides = (*(stride for _, stride in grid), 1)
        self.is_dense = not grid and offsets is None
        if offsets is None:
            self.low, self.nbytes = 0, math.prod(self._shape)
            self.high = run + sum((count - 1) * stride for count, stride in grid)
        else:
            self.low, self.high = int(offsets.min()), int(offsets.max()) + run
            self.nbytes = offsets.size * run

    @property
    def pitch(self) -> int:
        """The distance of neighbouring runs."""
        return self._strides[-2] if len(self._strides) > 1 else self.run

    @cached_property
    def starts(self) -> np.ndarray:
        """Of the runs, in the order in which they are moved."""
        if self._offsets is not None:
            return self._offsets
        starts = np.zeros((), np.int64)
        for count, stride in zip(self._shape[:-1], self._strides):
            starts = starts[..., None] + stride * np.arange(count)
        return starts.ravel()

    @cached_property
    def _sorted(self) -> np.ndarray:
        return np.sort(self.starts)

    @cached_property
    def overlaps_itself(self) -> bool:
        return not self.is_dense and bool((np.diff(self._sorted) < self.run).any())

    def take(self, memory: np.ndarray, address: int) -> np.ndarray:
        """A flat copy of its bytes."""
        if self.is_dense:
            return memory[address : address + self.run].copy()
        if self._offsets is None:
            return self._view(memory, address).flatten().view(np.uint8)
        return self._every_run(memory)[self._offsets + address].view(np.uint8)

    def any(self, memory: np.ndarray, address: int) -> bool:
        """Whether one of its bytes is not 0."""
        around = memory[address + self.low : address + self.high]
        return bool(
            np.count_nonzero(around) and (self.is_dense or self.take(memory, address).any())
        )

    def put(self, memory: np.ndarray, address: int, data: np.ndarray) -> None:
        if self.is_dense:
            memory[address : address + self.run] = data
        elif self._offsets is None:
            self._view(memory, address)[...] = data.view(f"V{self.run}").reshape(self._shape[:-1])
        else:
            self._every_run(memory)[self._offsets + address] = data.view(f"V{self.run}")

    def clear(self, memory: np.ndarray, address: int) -> None:
        if np.count_nonzero(memory[address + self.low : address + self.high]):
            self.put(memory, address, np.zeros(self.nbytes, np.uint8))

    def _view(self, memory: np.ndarray, address: int) -> np.ndarray:
        return np.ndarray(self._shape[:-1], f"V{self.run}", memory, address, self._strides[:-1])

    def _every_run(self, memory: np.ndarray) -> np.ndarray:
        return np.ndarray(memory.size - self.run + 1, f"V{self.run}", memory, 0, (1,))


@lru_cache(maxsize=1 << 14)
def strided(run: int, *grid: tuple[int, int]) -> Pattern:
    """`grid` has a count and a stride in bytes for each level, the outermost first."""
    levels = [(count, stride) for count, stride in grid if count != 1]
    while levels and levels[-1][1] == run:
        run *= levels.pop()[0]
    return Pattern(run, tuple(levels)) if tuple(levels) == grid else strided(run, *levels)


def scattered(run: int, offsets: np.ndarray) -> Pattern:
    """Runs at these offsets, in this order."""
    return _scattered(run, offsets.astype(np.int64).tobytes())


@lru_cache(maxsize=1 << 10)
def _scattered(run: int, listed: bytes) -> Pattern:
    offsets = np.frombuffer(listed, np.int64)
    if np.array_equal(offsets, run * np.arange(offsets.size)):
        return strided(run * offsets.size)
    return Pattern(run, offsets=offsets)


@lru_cache(maxsize=1 << 16)
def first_shared_byte(a: Pattern, b: Pattern, shift: int) -> int | None:
    """Counted from the start of `a`, where `b` starts `shift` bytes after it."""
    ours, theirs = a._sorted, b._sorted + shift
    nearest = theirs[np.minimum(np.searchsorted(theirs, ours - b.run, "right"), theirs.size - 1)]
    meets = (nearest < ours + a.run) & (ours < nearest + b.run)
    return int(np.maximum(ours, nearest)[meets.argmax()]) if meets.any() else None


def whole_blocks(nbytes: int) -> int:
    """`nbytes`, rounded up."""
    return -(-nbytes // BLOCK) * BLOCK
