"""What a device operator is, and the one path by which every operator runs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache, partial
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from npu_emu._base.frozen import set_fields
from npu_emu._base.jax_internals import tuned_jit
from npu_emu.errors import NpuEmuError, blame, require, warn
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.padding import fill_padding
from npu_emu.layout.tensor import abstract_tensor, as_tensor, relayout
from npu_emu.ops.core.attributes import as_attribute, state_of
from npu_emu.ops.core.calling import in_order, parameter_names
from npu_emu.ops.core.cuttable import Cuttable
from npu_emu.ops.core.operands import (
    Descs,
    Signature,
    Tensors,
    as_tuple,
    conform,
    convert_dtype,
    convert_layout,
    descs_of,
    following,
    without_absent_tail,
    zeros,
)
from npu_emu.target.chips import Chip
from npu_emu.target.numerics import REFERENCE, Numerics, Precision
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, is_float, scope_for

ResultDtype = np.dtype | None


class Backward(NamedTuple):
    """A backward operator, and how it is wired to the forward one.

    Attributes:
        reads: its operands in order. "x0" is the forward operator's input 0, "y0" its output
            0, "dy0" the gradient of that output, and "" an operand that is absent.
        gives: for each of its outputs, the forward input whose gradient that is.
    """

    op: "Op"
    reads: tuple[str, ...]
    gives: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Op(Cuttable):
    """An `Op` is a device operator: a frozen dataclass whose fields are its attributes.

    An operator on plain arrays defines only its formula, `compute`:

        @dataclass(frozen=True)
        class Scale(Op):
            factor: float

            def compute(self, x):
                return x * self.factor

    One that works on device layouts defines `layouts` and `kernel` instead. Either way it
    returns float32 results: they are rounded, and their padding is cleared, in `run`. Output
    shapes are found by tracing, so a kernel checks its inputs with `require` as it goes.

    One that can be tiled also states its `cuts`.

    Operators of one class are equal, and share compiled code, if all their attributes are.

    Attributes:
        unit: the part of the chip that runs it, which precision modes and tile sizes go by.
        main_input: the input whose format the outputs of a direct call follow.
        bias_input: an input that is added once to a sum: it has the dtype of the result, and
            joins only one of several partial sums.
        input_names: for an operator whose methods take `*inputs` and so do not name them.
        fp32_inputs: float inputs that the kernel keeps in float32 in every precision mode, such
            as a norm's statistics.
        fp32_outputs: float outputs that it keeps so.
        no_gradient: inputs that get no gradient although they are floats, such as RoIs.
        linear: whether the outputs are linear in the inputs that get one, taken together.
        moves_data: whether it only copies elements, which are then neither widened nor rounded.
        converts: whether it is a conversion, whose dtypes no precision mode changes.
        exact: whether each result is one of its inputs' elements, as in a maximum.
        selects: whether it picks candidates, so that a small error may change which rows follow.
        suppresses: whether it selects by non-maximum suppression.
        transcendental: whether a device approximates its function, such as exp or sqrt.
    """

    unit: ClassVar[Literal["cube", "vector"]] = "vector"
    main_input: ClassVar[int] = 0
    bias_input: ClassVar[int | None] = None
    input_names: ClassVar[tuple[str, ...]] = ()
    fp32_inputs: ClassVar[tuple[int, ...]] = ()
    fp32_outputs: ClassVar[tuple[int, ...]] = ()
    no_gradient: ClassVar[tuple[int, ...]] = ()
    linear: ClassVar[bool] = False
    moves_data: ClassVar[bool] = False
    converts: ClassVar[bool] = False
    exact: ClassVar[bool] = False
    selects: ClassVar[bool] = False
    suppresses: ClassVar[bool] = False
    transcendental: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # `dataclass` would otherwise add methods that see the fields alone.
        for name in ("__eq__", "__hash__"):
            if name not in vars(cls):
                setattr(cls, name, getattr(cls, name))

    def __eq__(self, other: object) -> bool:
        return self is other or (type(self) is type(other) and state_of(self) == state_of(other))

    def __hash__(self) -> int:
        return hash(state_of(self))

    def __post_init__(self) -> None:
        set_fields(self, **{f.name: as_attribute(getattr(self, f.name)) for f in fields(self)})
        with blame(self.op_type):
            try:
                self.validate()
            except TypeError as error:
                raise NpuEmuError(f"an attribute has the wrong type ({error})") from error

    @property
    def op_type(self) -> str:
        """The device's name for the operator, which is that of its class."""
        return type(self).__name__

    # What an operator states. Each names its own inputs in place of `*inputs`.

    def validate(self) -> None:
        """Raise `NpuEmuError` if the attributes make no sense."""

    def compute(self, *arrays: Any) -> Array | Sequence[Array]:
        """Apply the formula to origin arrays. Floats narrower than float32 arrive widened."""
        raise NpuEmuError("an operator must define compute or kernel")

    def layouts(self, *inputs: Any) -> Descs:
        """Choose the kernel's layouts, given the TensorDescs that its producers offer."""
        return tuple(desc and (desc if desc.is_plain else desc.plain()) for desc in inputs)

    def kernel(self, *inputs: Any, numerics: Numerics) -> Tensor | Sequence[Tensor]:
        """Compute unrounded Tensors from inputs that are in `layouts`, with zeros as padding."""
        results = self.compute(*self.arrays(inputs, numerics))
        return [as_tensor(result) for result in as_tuple(results)]

    def dtypes(self, chip: Chip) -> Collection[np.dtype]:
        """List the float dtypes for which `chip` has a kernel."""
        return chip.kernel_dtypes(self.op_type, self.unit)

    def result_dtype(self, *inputs: Any) -> ResultDtype | tuple[ResultDtype, ...]:
        """Give the dtype that float results are rounded to, or a tuple with one for each output.

        None leaves a result as it was computed.
        """
        main_first = (*inputs[self.main_input :], *inputs)
        return next((desc.dtype for desc in main_first if desc and is_float(desc.dtype)), None)

    def bad_index(self, *inputs: Any) -> Array | None:
        """Give a bool scalar that says if an index is out of range, or None if it takes none."""
        return None

    def backward(self, *inputs: Any) -> Sequence[Backward]:
        """List the device's backward operators for these TensorDescs, if it has any."""
        return ()

    # How an operator runs.

    def __call__(self, /, *inputs: Any, numerics: Numerics = REFERENCE, **named: Any) -> Any:
        """Run on Tensors in any layout or on ND arrays, and give a Tensor or a tuple of them.

        Any input may be given by its name. The outputs follow the format and C0 of the main input.
        """
        require(isinstance(numerics, Numerics), "numerics takes an npu_emu.Numerics")
        op, operands = self.with_operands(*inputs, **named)
        tensors = tuple(None if x is None else as_tensor(x) for x in operands)
        signature = op.signature(descs_of(tensors), numerics)
        if not numerics.is_reference and numerics.chip.lacks(self.op_type):
            warn(f"{numerics.chip.name} has no {self.op_type}; it runs here, but not there")
        with scope_for(tensors, tuple(desc.dtype for desc in signature.outputs)):
            return op.as_returned(_call(op, tensors, signature, numerics), signature.inputs)

    def with_operands(self, /, *inputs: Any, **named: Any) -> tuple[Self, Sequence[Any]]:
        """Put the arguments of a call in one row, and give the operator that takes that row."""
        row: Sequence[Any] = inputs
        if named:
            stated = parameter_names(self.kernel, self.compute, self.layouts)
            with blame(self.op_type):
                row = in_order(self.input_names or max(stated, key=len), inputs, named)
        return self, row

    def as_returned(self, outputs: Sequence[Tensor | None], inputs: Descs) -> Any:
        """Arrange `outputs` as a call gives them: a lone one bare."""
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def blocked(self) -> Self:
        """Give a copy whose kernel computes on the blocks as they lie.

        Only an operator whose default kernel unpacks its operands for speed has such a twin.
        """
        raise NpuEmuError(f"{self.op_type} has no second, blocked kernel")

    def unrounded(self, inputs: Tensors, numerics: Numerics) -> Tensor | Sequence[Tensor]:
        """Call the kernel."""
        return self.kernel(*inputs, numerics=numerics)

    def arrays(self, inputs: Tensors, numerics: Numerics) -> list[Any]:
        """Give the data of `inputs` as a formula takes it."""
        read = (lambda x: x) if self.moves_data else numerics.widen
        return [None if tensor is None else read(tensor.data) for tensor in inputs]

    def infer(self, *inputs: TensorDesc | None) -> Signature:
        """Find the layouts in which it would read and write, with every dtype as it is."""
        return _infer(self, without_absent_tail(inputs))

    def signature(
        self,
        inputs: Descs,
        numerics: Numerics,
        *,
        previous: np.dtype | None = None,
        keep: bool = False,
        alias: str = "",
    ) -> Signature:
        """Find the layouts as `infer` does, and the dtype that `numerics` gives each operand.

        `previous` is the dtype of the operator before this one, `keep` says that keep_dtype
        names it, and `alias` is its ONNX type.
        """
        declared = self.infer(*inputs)
        operands = (*declared.inputs, *declared.outputs)
        numerics.require_dtypes(self.op_type, (desc.dtype for desc in operands if desc))
        if self.converts or numerics.is_reference:
            return declared
        choose = partial(
            numerics.choose_dtype,
            op_types=(self.op_type, alias),
            cube=self.unit == "cube",
            kernels=self.dtypes(numerics.chip),
            previous=previous,
            keep=keep,
        )
        forces_fp32 = numerics.precision is Precision.FORCE_FP32 and not keep
        wide_results = self.unit == "cube" and forces_fp32

        def assigned(desc: TensorDesc, in_fp32: bool, is_result: bool) -> TensorDesc:
            is_wide = in_fp32 or (is_result and wide_results)
            if is_wide and desc.dtype in (FLOAT16, BFLOAT16, FLOAT32):
                return desc.with_dtype(FLOAT32)
            return desc.with_dtype(choose(desc.dtype))

        return Signature(
            tuple(
                desc and assigned(desc, at in self.fp32_inputs, at == self.bias_input)
                for at, desc in enumerate(declared.inputs)
            ),
            tuple(
                assigned(desc, at in self.fp32_outputs, True)
                for at, desc in enumerate(declared.outputs)
            ),
        )

    @partial(tuned_jit, static_argnums=(0, 2, 3))
    def run(
        self, inputs: Tensors, dtypes: tuple[np.dtype, ...], numerics: Numerics
    ) -> tuple[Tensor, ...]:
        """Run the kernel on inputs that fit it, and round its results to `dtypes`.

        Asking for float32 gives the results as they are before the device rounds them.
        """
        results = as_tuple(self.unrounded(inputs, numerics))
        return tuple(
            fill_padding(convert_dtype(result, dtype, numerics))
            for result, dtype in zip(results, dtypes, strict=True)
        )

    def laid_out(self, inputs: Tensors) -> Tensors:
        """Convert `inputs` to the layouts that the kernel wants for them."""
        wanted = self.layouts(*descs_of(inputs))
        return tuple(convert_layout(x, d) if x and d else None for x, d in zip(inputs, wanted))

    def run_in(
        self, inputs: Tensors, outputs: Sequence[TensorDesc], numerics: Numerics
    ) -> tuple[Tensor, ...]:
        """Run between given layouts. On a tile, a kernel may want others than on the whole."""
        results = self.run(self.laid_out(inputs), tuple(desc.dtype for desc in outputs), numerics)
        for result, desc in zip(results, outputs):
            require(
                result.desc.origin_shape == desc.origin_shape,
                f"a tile of {self.op_type} should have the shape {desc.origin_shape}, but its "
                f"cuts() and tile() give {result.desc.origin_shape}",
            )
        return tuple(map(convert_layout, results, outputs))


def with_inputs(op: Op, inputs: Any) -> tuple[Op, Sequence[Any]]:
    """`Op.with_operands` for the `inputs` of a check or a plan: a list, or a mapping by name."""
    if isinstance(inputs, Mapping):
        return op.with_operands(**{str(name): x for name, x in inputs.items()})
    require(
        isinstance(inputs, list | tuple),
        "an operator's inputs are a list, such as [x, w], or a dict by their names",
    )
    return op.with_operands(*inputs)


@lru_cache(maxsize=8192)
def _infer(op: Op, offered: Descs) -> Signature:
    with blame(op.op_type), jax.enable_x64(True):
        try:
            reads = without_absent_tail(op.layouts(*offered))
            return Signature(reads, _results(op, reads))
        except (TypeError, ValueError, IndexError, ArithmeticError, AssertionError) as error:
            require(any(offered), "it is given no inputs")
            given = ", ".join(str(desc) for desc in offered if desc)
            cause = str(error).partition("\n")[0]
            raise NpuEmuError(f"cannot run on {given}: {cause}") from error


@lru_cache(maxsize=8192)
def _results(op: Op, reads: Descs) -> tuple[TensorDesc, ...]:
    abstract = [desc and abstract_tensor(desc) for desc in reads]
    results = as_tuple(jax.eval_shape(lambda xs: op.kernel(*xs, numerics=REFERENCE), abstract))
    stated = op.result_dtype(*reads)
    dtypes = stated if isinstance(stated, tuple) else (stated,) * len(results)

    def rounded(index: int, desc: TensorDesc, dtype: ResultDtype) -> TensorDesc:
        if dtype is None or not is_float(desc.dtype):
            return desc
        stays_fp32 = index in op.fp32_outputs and np.dtype(dtype).itemsize < 4
        return desc.replace(dtype=FLOAT32 if stays_fp32 else dtype)

    return tuple(
        rounded(index, result.desc, dtype)
        for index, (result, dtype) in enumerate(zip(results, dtypes, strict=True))
    )


@partial(tuned_jit, static_argnums=(0, 2, 3))
def _call(op: Op, given: Tensors, signature: Signature, numerics: Numerics) -> tuple[Tensor, ...]:
    if all(desc.size == 0 for desc in signature.outputs):
        outputs = tuple(map(zeros, signature.outputs))
    else:
        inputs = tuple(
            conform(tensor, desc, numerics) if tensor and desc else None
            for tensor, desc in zip(given, signature.inputs)
        )
        outputs = op.run(inputs, tuple(desc.dtype for desc in signature.outputs), numerics)
    if not given or op.converts:
        return outputs
    offered, read = descs_of(given)[op.main_input], signature.inputs[op.main_input]
    if offered is None or read is None or (not offered.is_plain and offered.same_layout(read)):
        return outputs
    return tuple(relayout(output, following(output.desc, offered)) for output in outputs)
