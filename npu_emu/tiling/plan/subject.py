"""A model or a single operator with its inputs, as one lowered graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from npu_emu._base.jax_internals import is_traced
from npu_emu.compiler.graph import Graph, Names, Node, Value
from npu_emu.compiler.passes import Lowering, Target
from npu_emu.errors import NpuEmuError, require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.padding import fill_padding
from npu_emu.layout.tensor import abstract_tensor, as_tensor
from npu_emu.ops import Op
from npu_emu.ops.core.op import with_inputs
from npu_emu.ops.core.operands import Descs, used_outputs
from npu_emu.ops.cube.matmul import MatrixProduct
from npu_emu.runtime import Model
from npu_emu.target.numerics import REFERENCE, Numerics
from npu_emu.target.numerics.dtypes import scope_for


@dataclass(frozen=True)
class BoundSubject:
    """What is tiled, lowered for the shapes of the inputs that were `given`."""

    source: Model | Op
    graph: Graph
    numerics: Numerics
    given: Any = field(default=None, compare=False, repr=False)

    @property
    def nodes(self) -> list[Node]:
        """The nodes that a plan covers, which leaves out the conversions around one operator."""
        is_model = isinstance(self.source, Model)
        return [node for node in self.graph.nodes if is_model or not node.inserted]

    def unfused(self) -> "BoundSubject":
        """The same with fusion off."""
        if not isinstance(self.source, Model):
            return self
        compiler = self.source.compiler
        model = Model(compiler.retarget(replace(compiler.options.target, fusions=frozenset())))
        return bind(model, self.given, self.numerics)

    def stored_inputs(self, node: Node) -> Descs:
        """The layouts of its inputs in global memory. A lone matmul reads ND as it is given."""
        if isinstance(self.source, Model) or not isinstance(node.op, MatrixProduct):
            return node.inputs
        given = {value.name: value.desc for value in self.graph.inputs}
        return tuple(
            desc.plain() if desc and given[f"x{index}"].is_plain else desc
            for index, desc in enumerate(node.inputs)
        )

    def feeds(self, inputs: Any) -> dict[str, Any]:
        """Device data by the names of the graph's inputs."""
        if isinstance(self.source, Model):
            feeds = self.source.compiler.feeds(as_shapes(inputs))
        else:
            operands = enumerate(_operands(self.source, inputs)[1])
            feeds = {f"x{i}": _with_zero_padding(x).data for i, x in operands if x}
        abstract = any(isinstance(x, jax.ShapeDtypeStruct) for x in feeds.values())
        require(not abstract, "running takes arrays; shapes alone are enough only to plan")
        return feeds

    def results(self, env: Mapping[str, Any]) -> Any:
        """A model's outputs by name, or an operator's as a tuple of Tensors."""
        arrays = [env[value.name] for value in self.graph.outputs]
        if isinstance(self.source, Model):
            convert: Any = jnp.asarray if is_traced(arrays) else np.array
            return dict(zip(self.source.output_names, map(convert, arrays)))
        return tuple(Tensor(x, value.desc) for x, value in zip(arrays, self.graph.outputs))


def bind(source: Model | Op, inputs: Any, numerics: Numerics | None = None) -> BoundSubject:
    require(isinstance(numerics, Numerics | None), "numerics takes an npu_emu.Numerics")
    if isinstance(source, Model):
        require(
            numerics in (None, source.numerics),
            "a model has its own chip and precision; give them to npu.load",
        )
        return BoundSubject(
            source, source.compiler.lower(as_shapes(inputs)), source.numerics, inputs
        )
    if not isinstance(source, Op):
        raise NpuEmuError(
            f"expected a model from npu.load, or an operator such as ops.Relu(), not {source!r}"
        )
    numerics = numerics or REFERENCE
    return BoundSubject(source, _graph_of(*_operands(source, inputs), numerics), numerics)


def as_shapes(inputs: Any) -> Any:
    """A model's inputs, with each TensorDesc as the `jax.ShapeDtypeStruct` that a model takes."""
    if isinstance(inputs, Mapping):
        return {name: _as_shape(x) for name, x in inputs.items()}
    return list(map(_as_shape, inputs)) if isinstance(inputs, list | tuple) else _as_shape(inputs)


def _as_shape(x: Any) -> Any:
    return jax.ShapeDtypeStruct(x.origin_shape, x.dtype) if isinstance(x, TensorDesc) else x


def _operands(source: Op, inputs: Any) -> tuple[Op, list[Tensor | None]]:
    op, given = with_inputs(source, inputs)

    def operand(x: Any) -> Tensor:
        if isinstance(x, jax.ShapeDtypeStruct):
            x = TensorDesc(x.shape, x.dtype)
        return abstract_tensor(x) if isinstance(x, TensorDesc) else as_tensor(x)

    return op, [None if x is None else operand(x) for x in given]


def _with_zero_padding(tensor: Tensor) -> Tensor:
    if isinstance(tensor.data, jax.ShapeDtypeStruct):
        return tensor
    with scope_for(tensor):
        return fill_padding(tensor)


def _graph_of(op: Op, operands: list[Tensor | None], numerics: Numerics) -> Graph:
    """One node, between the conversions that a direct call would make."""
    sources = tuple(Value(f"x{index}", x.desc) if x else None for index, x in enumerate(operands))
    with jax.enable_x64(True):
        shapes = [value and abstract_tensor(value.desc) for value in sources]
        found = jax.eval_shape(lambda tensors: op(*tensors, numerics=numerics), shapes)
    results = tuple(Value(f"y{index}", y.desc) for index, y in enumerate(used_outputs(found)))
    node = Node(op.op_type, op, sources, results, origins=(op.op_type,), origin_types=(op.op_type,))
    graph = Graph(node.reads, (), (node,), results)
    return Lowering(Target(numerics), Names([node.name]))(graph)
