"""What a kernel holds: typed addresses in global or local memory."""

import operator
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from npu_emu.aicore.core import Contents, Core, current
from npu_emu.aicore.memory import ALIGNMENTS, CACHE_LINE, MEMORY_AT, Allocation
from npu_emu.aicore.ordering import S
from npu_emu.aicore.patterns import strided, whole_blocks
from npu_emu.errors import NpuEmuError, require_known
from npu_emu.layout import TensorDesc
from npu_emu.target.numerics.dtypes import as_dtype

_UB_CYCLES, _GM_CYCLES = 10, 40  # Assumed, for one scalar load or store.


class KernelTensor:
    """Ascend C's GlobalTensor and LocalTensor: elements of `dtype` from some address on.

    `x[n]` starts n elements later, as in Ascend C. An argument of a kernel also has the `desc` that
    it was given with, and so its `shape`.
    """

    __slots__ = "address", "allocation", "desc", "dtype"

    def __init__(
        self, allocation: Allocation, address: int, dtype: np.dtype, desc: TensorDesc | None = None
    ) -> None:
        self.allocation, self.address, self.dtype, self.desc = allocation, address, dtype, desc

    def __repr__(self) -> str:
        start = self.address - self.allocation.low
        return f"<{self.dtype} from byte {start:,} of {self.allocation.name}>"

    def __getitem__(self, offset: int) -> Self:
        if isinstance(offset, slice | tuple):
            raise NpuEmuError("a kernel's tensor takes one offset in elements, as in x[128]")
        address = self.address + operator.index(offset) * self.dtype.itemsize
        return type(self)(self.allocation, address, self.dtype)

    __iter__ = None

    @property
    def shape(self) -> tuple[int, ...]:
        """That of an argument's device array; else the elements up to the end of its buffer."""
        return self.desc.shape if self.desc else (self.size,)

    @property
    def size(self) -> int:
        """The number of elements from its start to the end of its buffer."""
        return (self.allocation.high - self.address) // self.dtype.itemsize

    @property
    def memory_kind(self) -> str:
        """The name of the memory that holds it."""
        return self.allocation.memory.kind

    def reinterpret_cast(self, dtype: DTypeLike) -> Self:
        """The same bytes as another dtype."""
        return type(self)(self.allocation, self.address, as_dtype(dtype))

    def get_value(self, index: int = 0) -> Any:
        """One element, read by the scalar unit."""
        if not self._is_reached(core := current(), "GetValue"):
            return self.dtype.type(0)
        values, unwritten = core.read(
            self[index], strided(self.dtype.itemsize), self.dtype.itemsize
        )
        if unwritten is not None:
            core.report_unwritten("the scalar unit takes a value that stems from them")
        return values[0]

    def set_value(self, index: int, value: Any) -> None:
        """One element, written by the scalar unit. In global memory it stays in a cache."""
        if self._is_reached(core := current(), "SetValue"):
            x, size = self[index], self.dtype.itemsize
            core.write(x, strided(size), Contents(as_scalar(value, self.dtype), None), size)
            if self.memory_kind == "GM":
                core.check_cache_line(x, strided(CACHE_LINE))

    def _is_reached(self, core: Core, name: str) -> bool:
        if self.memory_kind not in ("GM", "UB"):
            core.halt("misuse", f"{name} reaches only UB and global memory, not {self.memory_kind}")
        is_global = self.memory_kind == "GM"
        if not (is_global or core.has(name, on="vector")):
            return False
        core.issue(name, S, _GM_CYCLES if is_global else _UB_CYCLES)
        return True


def as_scalar(value: Any, dtype: np.dtype) -> np.ndarray:
    """Converted as C++ would: an integer wraps."""
    return np.asarray(value).astype(dtype).reshape(1)


def allocate(core: Core, position: str, address: int, nbytes: int, name: str) -> Allocation:
    require_known("position", [position], MEMORY_AT)
    memory = core.memory(MEMORY_AT[position])
    if address + nbytes > memory.size or min(address, nbytes) < 0:
        needed = f"bytes {address:,} to {address + nbytes:,} of {memory.kind}"
        core.halt("capacity", f"{name} needs {needed}, which has {memory.size:,}")
    return Allocation(
        memory, address, address + whole_blocks(nbytes), f"{name} in {memory.kind}", position
    )


def local_tensor(position: str, address: int, count: int, dtype: DTypeLike) -> KernelTensor:
    """`count` elements at the byte `address` of the memory at `position`, such as "VECCALC"."""
    core, dtype = current(), as_dtype(dtype)
    name = f"the tensor of line {core.where.line}"
    return KernelTensor(
        allocate(core, position, address, count * dtype.itemsize, name), address, dtype
    )


class LocalMemAllocator:
    """Hands out the memory at `position` from its start, with no sync."""

    def __init__(self, position: str = "VECCALC") -> None:
        require_known("position", [position], MEMORY_AT)
        self._position, self._next = position, 0

    def alloc(self, count: int, dtype: DTypeLike) -> KernelTensor:
        """Take the next `count` elements of the memory, from an aligned address."""
        tensor = local_tensor(self._position, self._next, count, dtype)
        self._next = aligned(tensor.allocation.high, tensor.memory_kind)
        return tensor


def aligned(address: int, memory_kind: str) -> int:
    return -(-address // ALIGNMENTS[memory_kind]) * ALIGNMENTS[memory_kind]
