"""What an expansion writes its standard nodes to."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from onnx import helper

from npu_emu.errors import require
from npu_emu.frontend.onnx_io.values import int64s

Tensor = Any
"""A value of the graph that is being built. Where one is read, a NumPy array is a constant."""
Size = Any
"""An int, or an int64 tensor of shape (1,) where only a run tells."""

END = np.iinfo(np.int64).max


class Body(ABC):
    """Nodes must be written in a form that holds from opset 11 on, and for free dimensions.

    Gelu, LayerNormalization and RMSNormalization may be used at any opset.
    """

    @abstractmethod
    def add_node(
        self, op_type: str, inputs: Sequence[Tensor], attributes: dict[str, Any], outputs: int
    ) -> Sequence[Tensor]:
        """Add a standard node with this many outputs."""

    @abstractmethod
    def along(self, op_type: str, x: Tensor, axes: Sequence[int], **attributes: Any) -> Tensor:
        """A Squeeze, an Unsqueeze or a reduction, whose axes became an input at some opset."""

    @abstractmethod
    def dtype(self, x: Tensor) -> np.dtype: ...

    @abstractmethod
    def shape(self, x: Tensor) -> tuple[int | None, ...]:
        """None stands for a free dimension."""

    @abstractmethod
    def extent(self, x: Tensor, axis: int) -> int:
        """A size without which the node cannot be written."""

    @abstractmethod
    def known(self, x: Tensor) -> np.ndarray | None:
        """The contents of a constant."""

    @abstractmethod
    def wants(self, output: int) -> bool:
        """Whether the node has this optional output."""

    def op(self, op_type: str, *inputs: Tensor, **attributes: Any) -> Tensor:
        """A node with one output. An attribute that is None or () is left out."""
        given = {name: value for name, value in attributes.items() if value not in (None, ())}
        return self.add_node(op_type, inputs, given, 1)[0]

    def rank(self, x: Tensor) -> int:
        return len(self.shape(x))

    def require_shape(self, name: str, x: Tensor, *sizes: Size | None) -> None:
        """A size that is None, or that only a run tells, fits any other."""
        shape, wanted = self.shape(x), [n if isinstance(n, int) else None for n in sizes]
        fits = all(a is None or b is None or a == b for a, b in zip(shape, wanted))
        require(
            fits and len(shape) == len(wanted),
            f"{name} has shape {list(shape)}, but must have {wanted}".replace("None", "?"),
        )

    def scalar(self, number: float, like: Tensor) -> np.ndarray:
        """A float in the dtype of `like`, where a finite one stays finite."""
        dtype = self.dtype(like)
        require(dtype.kind not in "iub", f"it takes floats, not {dtype}")
        largest = np.inf if np.isinf(number) else float(ml_dtypes.finfo(dtype).max)
        return np.array(min(max(number, -largest), largest), dtype)

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        if self.dtype(x) == dtype:
            return x
        return self.op("Cast", x, to=int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype))))

    def plus(self, x: Tensor, term: Tensor | None) -> Tensor:
        return x if term is None else self.op("Add", x, term)

    def times(self, x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else self.op("Mul", x, self.scalar(factor, x))

    def size(self, x: Tensor, axis: int) -> Size:
        extent = self.shape(x)[axis]
        return self.op("Gather", self.op("Shape", x), int64s(axis)) if extent is None else extent

    def vector(self, *sizes: Size) -> Tensor:
        """The sizes as one int64 tensor."""
        if all(isinstance(size, int) for size in sizes):
            return int64s(*sizes)
        parts = [int64s(size) if isinstance(size, int) else size for size in sizes]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    def as_int32(self, size: Size) -> Tensor:
        """The size as an int32 scalar."""
        if isinstance(size, int):
            return np.array(size, np.int32)
        return self.along("Squeeze", self.cast(size, np.int32), [0])

    def positions(self, count: Size) -> Tensor:
        """0, 1, ... below `count`, in int32."""
        return self.op("Range", self.as_int32(0), self.as_int32(count), self.as_int32(1))

    def reshape(self, x: Tensor, *sizes: Size) -> Tensor:
        """As in ONNX, 0 keeps a size and -1 takes the rest."""
        return self.op("Reshape", x, self.vector(*sizes))

    def slice(self, x: Tensor, axis: int, start: Size, end: Size = END) -> Tensor:
        return self.op("Slice", x, self.vector(start), self.vector(end), int64s(axis))

    def transpose(self, x: Tensor, *perm: int) -> Tensor:
        return x if list(perm) == sorted(perm) else self.op("Transpose", x, perm=perm)
