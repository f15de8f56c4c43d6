"""How an operator finds the form that its kernel takes on a chip, and runs that form's steps."""

import copy
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu._base.frozen import set_fields
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.core.vector_unit import VectorUnit
from npu_emu.target.atc.implementation_modes import default_mode
from npu_emu.target.kernel_steps import AS_USUAL, FORMULA, ByMode
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, is_float


class Forms(NamedTuple):
    """The forms of one kernel.

    Attributes:
        field: where `KernelForms` names its usual form.
        steps: the function of each form that has steps of its own.
        in_float32: the forms that float32 and bf16 take too, with float32 steps.
    """

    field: str
    steps: Mapping[str, Callable[..., Any]]
    in_float32: Collection[str] = ()


class KernelChoice(NamedTuple):
    """What decides a kernel's form, besides the chip and the operands.

    Attributes:
        mode: its implementation mode; None for ATC's default.
        joins_cube: whether it runs in the kernel of the cube operator that gives its input.
        stays_plain: whether ATC keeps it out of FRACTAL_NZ, whatever its layout is here.
        whole: for a tile, the operator and the inputs that it is a part of.
    """

    mode: str | None = None
    joins_cube: bool = False
    stays_plain: bool = False
    whole: tuple["WithForms", Descs] | None = None


class WithForms(Op):
    """Some chips do not compute its formula, but take the steps of one of its `forms`.

    Attributes:
        form_follows_shape: whether shapes or layouts decide the form, so that a tile must be told.
    """

    forms: ClassVar[Forms]
    form_follows_shape: ClassVar[bool] = False
    choice: ClassVar[KernelChoice] = KernelChoice()

    def choosing(self, **changes: Any) -> Self:
        """A copy with these fields of its `choice`."""
        twin = copy.copy(self)
        set_fields(twin, choice=self.choice._replace(**changes))
        return twin

    def form(self, inputs: Descs, numerics: Numerics) -> str:
        """Name the form that it takes for these operands."""
        if self.choice.whole:
            op, inputs = self.choice.whole
            return op.form(inputs, numerics)
        dtype = None if numerics.is_reference else self._dtype_of_steps(inputs)
        name = FORMULA if dtype is None else self.fp16_form(inputs, numerics)
        return name if dtype == FLOAT16 or name in self.forms.in_float32 else FORMULA

    def fp16_form(self, inputs: Descs, numerics: Numerics) -> str:
        """Name the form that it would take in fp16. An operator with special cases overrides it."""
        return self.listed_form(numerics)

    def listed_form(self, numerics: Numerics, special_case: str | None = None) -> str:
        """Look up the form in its mode: that of the field `special_case`, or else the usual one."""
        entry = getattr(numerics.forms, special_case or self.forms.field)
        if isinstance(entry, ByMode):
            entry = getattr(entry, self.choice.mode or default_mode(self.op_type))
        return self.listed_form(numerics) if entry == AS_USUAL else entry

    def steps(self, inputs: Descs, numerics: Numerics) -> Callable[..., Any] | None:
        """Give the function of its form, with its unit filled in; None for the formula."""
        name, dtype = self.form(inputs, numerics), self._dtype_of_steps(inputs)
        if name == FORMULA or dtype is None:
            return None
        return partial(self.forms.steps[name], VectorUnit(dtype, numerics))

    def _dtype_of_steps(self, inputs: Descs) -> np.dtype | None:
        """None for integers and float64, which no vector kernel with steps takes."""
        own = (desc for at, desc in enumerate(inputs) if desc and at not in self.fp32_inputs)
        dtypes = [desc.dtype for desc in own]
        floats = set(filter(is_float, dtypes))
        if not (dtypes and is_float(dtypes[0]) and floats <= {FLOAT16, BFLOAT16, FLOAT32}):
            return None
        return FLOAT16 if floats == {FLOAT16} else FLOAT32


def as_part_of(whole: Op, inputs: Descs, part: Op) -> Op:
    """`part`, which computes a tile of `whole`, with the form that `whole` takes for `inputs`."""
    if not (isinstance(whole, WithForms) and isinstance(part, WithForms)):
        return part
    choice = whole.choice
    if whole.form_follows_shape and not choice.whole:
        choice = choice._replace(whole=(whole, inputs))
    return part if choice == part.choice else part.choosing(**choice._asdict())


def by_steps(formula: Any, steps: Callable[..., Any] | None, *arrays: Any) -> Any:
    """The values of `steps(*arrays)`, with the derivatives of `formula`, which is their ideal.

    Both are an array or a tuple of arrays. XLA drops the formula where only values are wanted.
    """
    if steps is None:
        return formula

    def joined(ideal: Array, found: Array) -> Array:
        return _valued_as(ideal, jnp.broadcast_to(found, ideal.shape).astype(ideal.dtype))

    return jax.tree.map(joined, formula, steps(*lax.stop_gradient(arrays)))


@jax.custom_jvp
def _valued_as(ideal: Array, found: Array) -> Array:
    return found


_valued_as.defjvp(lambda primals, tangents: (_valued_as(*primals), tangents[0]))
