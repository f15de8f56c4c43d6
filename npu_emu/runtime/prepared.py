"""A model with its weights made ready, for a caller's own JAX transformations."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from npu_emu._base.jax_internals import is_traced
from npu_emu.errors import require
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.runtime.compiler import Compiler
from npu_emu.runtime.inputs import Feeds, by_name
from npu_emu.runtime.program import Program
from npu_emu.runtime.straight_through import Unrounded
from npu_emu.runtime.width import require_no_float64
from npu_emu.target.numerics.dtypes import needs_x64, x64_scope

Arrays = dict[str, Any]


@dataclass(frozen=True)
class _Signature:
    """The static part. It is equal for one model and one set of shapes, so a jit traces once."""

    program: Program
    inputs: tuple[Declared, ...]
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    output_names: tuple[str, ...]


@partial(
    jax.tree_util.register_dataclass, data_fields=["packed", "stored"], meta_fields=["signature"]
)
@dataclass(frozen=True, eq=False, repr=False)
class Prepared:
    """A model for one set of input shapes, as a callable pytree. `Model.prepare` makes one.

    Attributes:
        packed: the weights, rounded and laid out as the kernels read them.
        stored: the model's own arrays, which only a derivative reads.
    """

    packed: list[list[Array]]
    stored: Arrays
    signature: _Signature

    @classmethod
    def of(cls, compiler: Compiler, inputs: Feeds) -> "Prepared":
        feeds = compiler.feeds(inputs)
        abstract = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in feeds.items()}
        program = compiler.specialize(abstract)[0].stages[-1]
        shapes = tuple((name, x.shape) for name, x in feeds.items())
        signature = _Signature(program, compiler.accepted_inputs, shapes, (*compiler.output_names,))
        # A caller's jit would cut 64 bits to 32, so such weights stay with the program.
        narrow = (value.name for value in program.graph.weights if not needs_x64(value.dtype))
        return cls(program.prepared, {n: program.graph.arrays[n] for n in narrow}, signature)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {list(shape)}" for name, shape in self.signature.shapes)
        return f"<Prepared ({inputs}) -> {', '.join(self.signature.output_names)}>"

    def __call__(self, *inputs: Feeds) -> dict[str, Array]:
        """Run, and give JAX arrays by name. An index out of range is clamped."""
        signature = self.signature
        is_mapping = inputs and isinstance(inputs[0], Mapping)
        feeds = by_name(signature.inputs, inputs[0] if is_mapping else inputs)
        require(
            tuple((name, x.shape) for name, x in feeds.items()) == signature.shapes,
            f"these inputs do not have the shapes of {self}; prepare the model for them",
        )
        if is_traced((self, feeds)):
            require_no_float64(signature.program.graph)
            outputs = _differentiable(signature.program, self.packed, self.stored, feeds)
        else:
            outputs = _run(signature.program, self.packed, self.stored, feeds)
        return dict(zip(signature.output_names, outputs))


def _run(program: Program, packed: list[list[Array]], stored: Arrays, feeds: Arrays) -> list[Array]:
    program.run_on(packed, env := dict(feeds))
    return _outputs(program, env)


def _outputs(program: Program, env: Arrays) -> list[Array]:
    with x64_scope(True):
        return [jnp.asarray(env[value.name]) for value in program.graph.outputs]


_differentiable = jax.custom_jvp(_run, nondiff_argnums=(0,))


@partial(_differentiable.defjvp, symbolic_zeros=True)
def _jvp(program: Program, primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    """Hoisting inlines the operators' own derivatives, so these come from the stored weights."""
    (_, stored, feeds), (*of_weights, of_feeds) = primals, tangents
    require(
        all(isinstance(x, SymbolicZero) for x in jax.tree.leaves(of_weights)),
        "prepared weights have no gradient; differentiate model.apply(params, inputs)",
    )
    moving = {name: x for name, x in of_feeds.items() if not isinstance(x, SymbolicZero)}

    def run(varied: Arrays) -> list[Array]:
        program.apply(env := feeds | varied, stored, Unrounded({}, {}, {}))
        return _outputs(program, env)

    return jax.jvp(run, ({name: feeds[name] for name in moving},), (moving,))
