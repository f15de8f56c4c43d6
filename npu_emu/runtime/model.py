"""A loaded model."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from npu_emu._base.jax_internals import is_traced
from npu_emu._base.storage import PathLike
from npu_emu.compiler.graph import Node
from npu_emu.compiler.graph.listing import LoweredGraph
from npu_emu.compiler.graph.walk import bind_arrays
from npu_emu.compiler.passes.fusion import group_kernels
from npu_emu.errors import require
from npu_emu.layout import Tensor
from npu_emu.runtime.compiler import Compiler
from npu_emu.runtime.dropout import draw_masks
from npu_emu.runtime.executor import Executor
from npu_emu.runtime.inputs import Feeds
from npu_emu.runtime.params import Params
from npu_emu.runtime.prepared import Prepared
from npu_emu.runtime.program import Program
from npu_emu.runtime.width import require_no_float64, uses_x64
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import x64_scope


class Model:
    """A `Model` runs an ONNX model as a chip would. `load` makes one.

    Wherever a method takes `inputs`, they are arrays by input name, or in the order of
    `input_names`. Symbolic dimensions are bound at the call, and each new shape compiles once.
    An input that has an initializer as its default is not in `input_names`, and may be given by
    its name. The work is done by `compiler`, which is internal.
    """

    def __init__(self, compiler: Compiler) -> None:
        self.compiler = compiler

    def __repr__(self) -> str:
        inputs = ", ".join(f"{entry.name}: {entry}" for entry in self.compiler.inputs)
        return f"<Model ({inputs}) -> {', '.join(self.output_names)}; {self.numerics}>"

    @property
    def input_names(self) -> list[str]:
        """The inputs that a call needs, in the file's order."""
        return [declared.name for declared in self.compiler.inputs]

    @property
    def output_names(self) -> list[str]:
        """The keys of a call's result, in the file's order."""
        return self.compiler.output_names

    @property
    def numerics(self) -> Numerics:
        """The chip and the precision mode that it was loaded for."""
        return self.compiler.numerics

    @property
    def params(self) -> Params:
        """The trainable weights by ONNX name, in ONNX layouts, as a read-only pytree.

        It leaves out running statistics, and weights that feed a static operand. The int8 weights
        of a deploy model are float32 here, and count steps.
        """
        return self.compiler.weights.trainable

    @property
    def scales(self) -> Params:
        """A deploy model's scales, which `apply` and `with_params` take beside `params`.

        They are float32: an AscendQuant's as NODE.scale, and a `deq_scale` under its own name.
        """
        return Params({name: scale.value for name, scale in self.compiler.weights.scales.items()})

    def with_params(self, params: Mapping[str, ArrayLike]) -> "Model":
        """Give a model with these weights. One that `params` leaves out keeps its value."""
        return Model(Compiler(self.compiler.weights.source_with(params), self.compiler.options))

    def save(self, path: PathLike) -> None:
        """Write the ONNX file that was loaded, in which only the weights have changed.

        External data goes into `<path>.data`. The file that was loaded is never replaced.
        """
        self.compiler.source.file.save(path)

    def __call__(self, *inputs: Feeds) -> dict[str, np.ndarray]:
        """Run, and give NumPy outputs by name, as ONNX has them. An index out of range raises."""
        by_name = inputs and isinstance(inputs[0], Mapping)
        feeds = self.compiler.feeds(inputs[0] if by_name else inputs)
        require(
            not is_traced(feeds), "under jax.jit, grad or vmap, use model.apply(params, inputs)"
        )
        specialization, env = self.compiler.specialize(feeds)
        last = specialization.stages[-1]
        last.run(env)
        return {n: np.array(env[v.name]) for n, v in zip(self.output_names, last.graph.outputs)}

    def prepare(self, inputs: Feeds) -> Prepared:
        """Give a callable pytree of weights that are made ready for inputs of these shapes.

        Pass it into `jax.jit` as an argument. It also goes through `vmap`, `scan` and derivatives
        in the inputs. It is called like the model, and gives JAX arrays, as `apply` does.
        """
        return Prepared.of(self.compiler, inputs)

    def apply(
        self, params: Mapping[str, ArrayLike], inputs: Feeds, *, key: Array | None = None
    ) -> dict[str, Array]:
        """Run the model as a pure function, for `jax.jit`, `jax.grad` and `jax.vmap`.

        It packs and rounds `params` on each call. A weight that `params` leaves out keeps its
        stored value. An index out of range is clamped. Integers keep 64 bits, even without x64.
        With a `key` from `jax.random`, each Dropout in training draws its mask from that.
        """
        (weights, floats), feeds = (
            self.compiler.weights.conformed(params),
            self.compiler.feeds(inputs),
        )
        weights = {name: x for name, x in weights.items() if name not in feeds}
        traced = is_traced((feeds, weights, floats, key))

        def run(program: Program, env: dict[str, Any]) -> None:
            if traced:
                require_no_float64(program.graph)
            masks = (
                {} if key is None else draw_masks(program.graph, self.compiler.dropout_ratios, key)
            )
            program.apply(env, weights | masks, floats)

        specialization, env = self.compiler.specialize(feeds, run)
        last = specialization.stages[-1]
        run(last, env)
        with x64_scope(True):
            outputs = [jnp.asarray(env[value.name]) for value in last.graph.outputs]
        return dict(zip(self.output_names, outputs))

    def lower(self, inputs: Feeds) -> LoweredGraph:
        """Give the graph of device ops for these inputs, which may be `jax.ShapeDtypeStruct`s.

        Where a size depends on data, the model runs as far as it takes to learn it.
        """
        graph = group_kernels(self.compiler.lower(inputs), self.compiler.options.target)
        return LoweredGraph.of(graph)

    def trace(self, inputs: Feeds) -> Iterator[tuple[Node, tuple[Tensor, ...]]]:
        """Run one lowered node at a time, and yield it with its outputs in their device layouts."""
        graph = self.lower(inputs)
        env = bind_arrays(graph, self.compiler.feeds(inputs))
        visits, x64 = Executor(self.numerics).walk(graph, env), uses_x64(graph)
        for _step in graph.steps:
            with x64_scope(x64):  # It must not stay open while the caller has control.
                node, _, outputs = next(visits)
            if not node.is_weight:
                yield node, tuple(outputs)
