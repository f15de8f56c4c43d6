"""A forward and the backward under test, both brought to float64 arrays in origin layout."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from npu_emu.checks.judging import Case, Formula, Intermediates, OpCall, shared_formula
from npu_emu.checks.samples import host_tensor
from npu_emu.errors import NpuEmuError, require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor, to_numpy
from npu_emu.target.numerics.dtypes import FLOAT64, is_float, widened_dtype

Arrays = list[np.ndarray]


class Gradient(NamedTuple):
    values: np.ndarray
    dtype: np.dtype
    clean_padding: bool


@dataclass(frozen=True)
class Problem:
    """`function(*inputs)`, differentiated in the inputs at `positions`. It needs x64 to be on.

    Attributes:
        inputs: as under test. Those at `positions` are Tensors.
        backward: a user's kernel; without one, JAX's gradient of `function` is under test.
        on_device: whether that kernel takes and returns device layouts.
        linear: whether the adjoint identity must hold.
        on_chip: whether the function may narrow its float32 operands, as HF32 does.
        statistics: the float outputs that get no dy.
    """

    function: Callable[..., Any]
    inputs: Sequence[Any]
    names: Sequence[str]
    positions: Sequence[int]
    backward: Callable[..., Any] | None = None
    on_device: bool = False
    linear: bool = False
    on_chip: bool = False
    statistics: Sequence[int] = ()

    @cached_property
    def descs(self) -> list[TensorDesc]:
        return [self.inputs[at].desc for at in self.positions]

    @cached_property
    def point(self) -> Arrays:
        return [_wide(self.inputs[at]) for at in self.positions]

    @cached_property
    def is_jax(self) -> bool:
        """Whether JAX can trace the function. A NumPy one fails in its own ways when it tries."""
        try:
            jax.eval_shape(self._formula.forward, self._tested, self._held)
        except NpuEmuError:
            raise
        except Exception:
            return False
        return True

    @cached_property
    def outputs(self) -> list[TensorDesc]:
        """The float outputs, as they are under test."""
        return self._outputs_for(self._tested)

    def as_tested(self) -> Arrays:
        return [_wide(result) for result in self._floats(self._tested)]

    def forward(self, point: Arrays) -> Arrays:
        """The float outputs, with `point` for the inputs that are differentiated."""
        results = self._floats(_as_float64(point, self.descs))
        for result in results:
            require(
                result.desc.dtype == FLOAT64,
                f"the forward gives {result.desc.dtype} for float64 inputs, which is too coarse "
                "for differences; let it compute in the dtype of its inputs",
            )
        return [_wide(result) for result in results]

    def gradients(self, dy: Arrays) -> list[Gradient]:
        """What the backward under test gives."""
        cotangents = list(map(host_tensor, dy, self.outputs))
        if self.backward:
            results = self._users_gradients(self.backward, cotangents)
        else:
            require(self.is_jax, "JAX cannot trace the forward, so give its gradient as backward=")
            results = self._formula.pull_back(self._tested, self._held, cotangents)
        return [Gradient(_wide(g), g.desc.dtype, _has_clean_padding(g)) for g in results]

    def hints(self, dy: Arrays) -> Arrays | None:
        """JAX's gradients in float64. They only say where to look, since they may be wrong too."""
        try:
            wide = _as_float64(self.point, self.descs), self._held, _as_float64(dy, self.outputs)
            return list(map(_wide, self._formula.pull_back(*wide))) if self.is_jax else None
        except Exception:  # A while loop or a callback has no reverse mode.
            return None

    def case(self, dy: Arrays, intermediates: Intermediates | None) -> Case:
        """The gradients of a function that JAX can trace."""
        variables = self._tested
        if self.backward and not isinstance(self.function, OpCall):
            # Such a function only states the formula, and its own 16-bit steps are no kernel's.
            wide = (desc.replace(dtype=widened_dtype(desc.dtype)) for desc in self.descs)
            variables = list(map(host_tensor, self.point, wide))
        cotangents = list(map(host_tensor, dy, self._outputs_for(variables)))
        return Case(
            self._formula,
            variables,
            self._held,
            cotangents,
            self.descs,
            intermediates,
            self.on_chip,
        )

    @cached_property
    def _tested(self) -> list[Tensor]:
        return [self.inputs[at] for at in self.positions]

    @cached_property
    def _formula(self) -> Formula:
        if isinstance(self.function, OpCall):
            return shared_formula(self.function, tuple(self.positions))
        return Formula(self.function, self.positions, self.inputs)

    @cached_property
    def _held(self) -> list[Any]:
        return self._formula.held(self.inputs)

    def _floats(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        run = self._formula.forward if self.is_jax else self._formula.outputs
        return run(tensors, self._held)

    def _outputs_for(self, tensors: Sequence[Tensor]) -> list[TensorDesc]:
        results = jax.eval_shape(self._floats, tensors) if self.is_jax else self._floats(tensors)
        return [result.desc for result in results]

    def _users_gradients(self, backward: Callable[..., Any], dy: list[Tensor]) -> list[Tensor]:
        def plain(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return x
            return np.array(x.data if self.on_device else to_numpy(x))

        returned = backward(*map(plain, (*self.inputs, *dy)))
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(results) == len(self.inputs):
            results = [results[at] for at in self.positions]
        names = [self.names[at] for at in self.positions]
        require(
            len(results) == len(names),
            f"backward must return one gradient for each of {', '.join(names)}, not {len(results)}",
        )
        return list(map(self._as_gradient, names, results, self.descs))

    def _as_gradient(self, name: str, result: Any, desc: TensorDesc) -> Tensor:
        require(result is not None, f"backward gives None for {name}; list it in no_gradient=")
        tensor = as_tensor(result)
        require(is_float(tensor.desc.dtype), f"the gradient of {name} is {tensor.desc.dtype}")
        on_device = self.on_device and not isinstance(result, Tensor)
        layout, shape = ("device", desc.shape) if on_device else ("origin", desc.origin_shape)
        require(
            tensor.desc.origin_shape == shape,
            f"backward gives shape {tensor.desc.origin_shape} for {name}, which is {shape} in "
            f"{layout} layout",
        )
        return Tensor.like(desc, tensor.data) if on_device else tensor


def _wide(tensor: Tensor) -> np.ndarray:
    return to_numpy(tensor).astype(np.float64)


def _as_float64(arrays: Arrays, descs: Sequence[TensorDesc]) -> list[Tensor]:
    return [host_tensor(x, desc.replace(dtype=FLOAT64)) for x, desc in zip(arrays, descs)]


def _has_clean_padding(tensor: Tensor) -> bool:
    return np.count_nonzero(np.asarray(tensor.data)) == np.count_nonzero(to_numpy(tensor))
