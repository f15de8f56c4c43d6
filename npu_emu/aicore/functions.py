"""A kernel as a function of arrays: for the checks, for `jax.jit`, and for a node of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from npu_emu._base.arguments import require_type
from npu_emu._base.jax_internals import is_traced
from npu_emu.aicore.launch import Kernel, desc_of, launch
from npu_emu.aicore.report import KernelRun
from npu_emu.compiler.graph import Node
from npu_emu.errors import NpuEmuError, require, require_known
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.padding import fill_padding
from npu_emu.ops import Op
from npu_emu.ops.core.forms import by_steps
from npu_emu.ops.core.operands import Descs, Tensors, as_tuple, descs_of
from npu_emu.runtime import Model
from npu_emu.target.chips import DEFAULT_SOC, Chip
from npu_emu.target.numerics import Numerics


@dataclass(frozen=True, eq=False)
class KernelFunction:
    """A kernel with the way to launch it. `function` makes one."""

    kernel: Kernel
    arguments: Callable[..., Sequence[Any]]
    blocks: int | Callable[..., int]
    results: int | None
    soc: str | Chip
    auto_sync: bool

    def run(self, *inputs: Any) -> KernelRun:
        """The whole report of a call, whatever it finds."""
        return launch(
            self.kernel, self.arguments(*inputs), self._blocks(inputs), self.soc, self.auto_sync
        )

    def __call__(self, *inputs: Any) -> Any:
        """What the kernel writes into its TensorDescs: a lone one bare. A finding raises."""
        arguments, blocks = list(self.arguments(*inputs)), self._blocks(inputs)
        descs = [x for x in arguments if isinstance(x, TensorDesc)][: self.results]
        require(
            descs, "a kernel's results are the TensorDescs among its arguments, and it has none"
        )
        traced = {
            at: x
            for at, x in enumerate(arguments)
            if isinstance(x, jax.Array | Tensor) and is_traced(x)
        }

        def results(values: dict[int, Any]) -> list[np.ndarray]:
            given = [values.get(at, x) for at, x in enumerate(arguments)]
            run = launch(self.kernel, given, blocks, self.soc, self.auto_sync, bool(values))
            if not run.ok:
                more = f" It has {len(run.findings) - 1} more finding(s)." * bool(run.findings[1:])
                raise NpuEmuError(f"{run.findings[0]}{more}")
            memories = (x for x in given if desc_of(x))
            written = [y for x, y in zip(memories, run.arrays) if isinstance(x, TensorDesc)]
            return written[: len(descs)]

        shapes = [jax.ShapeDtypeStruct(desc.shape, desc.dtype) for desc in descs]
        arrays: Any = (
            jax.pure_callback(results, shapes, traced, vmap_method="sequential")
            if traced
            else results({})
        )
        found = [y if desc.is_plain else Tensor(y, desc) for y, desc in zip(arrays, descs)]
        return found[0] if len(found) == 1 else tuple(found)

    def _blocks(self, inputs: Sequence[Any]) -> int:
        return self.blocks(*inputs) if callable(self.blocks) else self.blocks


def function(
    kernel: Kernel,
    arguments: Callable[..., Sequence[Any]],
    *,
    blocks: int | Callable[..., int] = 1,
    results: int | None = None,
    soc: str | Chip = DEFAULT_SOC,
    auto_sync: bool = True,
) -> KernelFunction:
    """Make a kernel a function, which stands wherever a check takes your forward or backward.

    It also works under `jax.jit` and `vmap`, as a callback. It raises on any finding.

    Args:
        kernel: from `load`, or a Python function.
        arguments: gives the arguments of `run` for the function's own inputs.
        blocks: a number, or a function of those inputs.
        results: how many of the TensorDescs are results. Later ones are workspace.
        soc: as for `run`.
        auto_sync: as for `run`.

    Examples:
        >>> import jax, numpy as np
        >>> from npu_emu import aicore
        >>> from npu_emu.layout import TensorDesc
        >>> def kernel(x, y):
        ...     y.set_value(0, 2 * x.get_value(0))
        >>> double = aicore.function(kernel, lambda x: (x, TensorDesc(x.shape, x.dtype)))
        >>> jax.jit(double)(np.float32([21])).tolist()
        [42.0]
    """
    require(callable(arguments), "arguments takes a function that gives the kernel's arguments")
    return KernelFunction(kernel, arguments, blocks, results, soc, auto_sync)


def replace_node(model: Model, node: str, kernel: Callable[..., Any]) -> Model:
    """Give `model` with the node of that name computed by your kernel.

    Args:
        model: from `load`.
        node: the name of an ONNX node that is one device operator, as `model.lower` shows.
        kernel: mostly from `function`. It gets that operator's inputs as Tensors in their device
            layouts and dtypes, and gives its first outputs so. Gradients stay the operator's, and
            `compare` sets the kernel against the reference.
    """
    require_type("model", model, Model, "a model from npu_emu.load")
    require(callable(kernel), "kernel takes a function, such as one from aicore.function")
    require_known("node", [node], dict.fromkeys(sorted(model.compiler.source.graph.names_in_file)))
    target = model.compiler.options.target

    def stand_in(lowered: Node) -> Op:
        assert isinstance(lowered.op, Op)
        return _ByKernel(lowered.op, kernel, lowered.inputs)

    return Model(
        model.compiler.retarget(replace(target, stand_ins=(*target.stand_ins, (node, stand_in))))
    )


@dataclass(frozen=True)
class _ByKernel(Op):
    """`original`, computed by `kernel` wherever it gets the operands that it was lowered for."""

    original: Op
    function: Callable[..., Any] = field(repr=False)
    lowered_for: Descs = field(repr=False)

    @property
    def op_type(self) -> str:
        return self.original.op_type

    def layouts(self, *inputs: Any) -> Descs:
        return self.original.layouts(*inputs)

    def kernel(self, *inputs: Any, numerics: Numerics) -> Tensor | Sequence[Tensor]:
        return self.original.kernel(*inputs, numerics=numerics)

    def run(
        self, inputs: Tensors, dtypes: tuple[np.dtype, ...], numerics: Numerics
    ) -> tuple[Tensor, ...]:
        """Not jitted by itself, so that a finding in a stepwise run is an ordinary error."""
        ideal = self.original.run(inputs, dtypes, numerics)
        if descs_of(inputs) != self.lowered_for:
            return ideal
        found = as_tuple(self.function(*jax.lax.stop_gradient(inputs)))
        return (*map(_in_place_of, ideal, found), *ideal[len(found) :])


def _in_place_of(ideal: Tensor, found: Any) -> Tensor:
    data = found.data if isinstance(found, Tensor) else found
    require(
        data.size == ideal.data.size,
        f"the kernel gives {list(data.shape)}, where {ideal.desc} is wanted",
    )
    value = by_steps(ideal.data, lambda: data.reshape(ideal.data.shape))
    return fill_padding(Tensor(value, ideal.desc))
