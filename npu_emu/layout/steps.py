"""The four reversible moves from which every layout is made. They take NumPy or JAX arrays."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

Shape = tuple[int, ...]


def _namespace(x: Any) -> Any:
    return np if isinstance(x, np.ndarray) else jnp


@dataclass(frozen=True)
class ReshapeStep:
    before: Shape
    after: Shape

    def forward(self, x: Any) -> Any:
        return x.reshape(self.after)

    def backward(self, x: Any) -> Any:
        return x.reshape(self.before)


@dataclass(frozen=True)
class TransposeStep:
    order: tuple[int, ...]

    def forward(self, x: Any) -> Any:
        return x.transpose(self.order)

    def backward(self, x: Any) -> Any:
        return x.transpose(tuple(np.argsort(self.order).tolist()))


@dataclass(frozen=True)
class Pad:
    """Zeros at the end of each axis."""

    before: Shape
    after: Shape

    def forward(self, x: Any) -> Any:
        if self.before == self.after:
            return x
        added, zero = [long - n for n, long in zip(self.before, self.after)], np.zeros((), x.dtype)
        if isinstance(x, np.ndarray):
            return np.pad(x, [(0, count) for count in added], constant_values=zero)
        return lax.pad(x, zero, [(0, count, 0) for count in added])  # jnp.pad is slow to trace.

    def backward(self, x: Any) -> Any:
        return x[tuple(slice(extent) for extent in self.before)]


@dataclass(frozen=True)
class Diagonal:
    """Double `axis`, with the values on the diagonal and zeros beside it."""

    axis: int

    def forward(self, x: Any) -> Any:
        xp, size = _namespace(x), x.shape[self.axis]
        shape = (1,) * self.axis + (size, size) + (1,) * (x.ndim - self.axis - 1)
        on_diagonal = xp.eye(size, dtype=bool).reshape(shape)
        return xp.where(on_diagonal, xp.expand_dims(x, self.axis), np.zeros((), x.dtype))

    def backward(self, x: Any) -> Any:
        xp = _namespace(x)
        return xp.moveaxis(xp.diagonal(x, axis1=self.axis, axis2=self.axis + 1), -1, self.axis)


Step = ReshapeStep | TransposeStep | Pad | Diagonal
