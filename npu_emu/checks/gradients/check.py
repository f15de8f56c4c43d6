"""`check_gradients`, for an operator, a function or a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import jax
import numpy as np

from npu_emu._base.arguments import as_integer, as_integers, require_type, wrong_argument
from npu_emu.checks.gradients.judge import Findings, judge
from npu_emu.checks.gradients.models import check_model
from npu_emu.checks.gradients.problem import Problem
from npu_emu.checks.gradients.report import GradientReport
from npu_emu.checks.gradients.search import THOROUGH
from npu_emu.checks.judging import Demands, OpCall
from npu_emu.checks.samples import (
    argument_names,
    on_device,
    operand_names,
    sample_operands,
    saved_statistics,
    takes_gradient,
)
from npu_emu.errors import require, unknown
from npu_emu.layout import Tensor
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops import Op
from npu_emu.ops.core.op import with_inputs
from npu_emu.ops.core.operands import descs_of
from npu_emu.runtime import Model
from npu_emu.runtime.inputs import Feeds
from npu_emu.target.numerics import REFERENCE, Numerics
from npu_emu.target.numerics.dtypes import is_float


def check_gradients(
    subject: Model | Op | Callable[..., Any],
    inputs: Feeds,
    backward: Callable[..., Any] | None = None,
    *,
    layout: Literal["origin", "device"] = "origin",
    numerics: Numerics | None = None,
    no_gradient: Sequence[int] = (),
    rtol: float | None = None,
    seed: int = 0,
    intermediates: str | Sequence[str] | None = None,
    standard: Literal["A", "B", "C"] | None = None,
) -> GradientReport:
    """Compare a backward kernel with central differences of its forward function in float64.

    Args:
        subject: an operator, a model, or a function of arrays and Tensors. With `backward`, a
            NumPy function will do, if it computes in the dtype of its inputs.
        inputs: a sequence, or a model's inputs. An operator also takes them by name, and a
            TensorDesc for seeded data.
        backward: your own kernel; by default, JAX's gradient is checked. `backward(*inputs, *dy)`
            gets NumPy arrays, with one dy for each float output, and returns a tuple with one
            gradient for each input that has one.
        layout: the layout of the arrays that `backward` takes and returns.
        numerics: the chip and mode of an operator; "reference" by default.
        no_gradient: the positions of float inputs to leave out, beside an operator's own.
        rtol: let an element be off by this share of its size plus the typical size. By default,
            it may lose what a correct kernel would on these inputs.
        seed: decides dy, the seeded inputs and every other draw.
        intermediates: what `backward` holds in 16 bits: some of "operands", "steps", "products"
            and "sums", or "none" or "all". The default is the first two.
        standard: let this acceptance standard of Huawei's judge `backward`.

    Returns:
        A report with `ok`, `failures` and `set_aside`.

    Examples:
        The second kernel forgets the mask of Relu.

        >>> import numpy as np, npu_emu as npu
        >>> x = np.float32([-1, 2, -3, 4])
        >>> npu.check_gradients(npu.ops.Relu(), [x], lambda x, dy: (dy * (x > 0),)).ok
        True
        >>> npu.check_gradients(npu.ops.Relu(), [x], lambda x, dy: (dy,)).ok
        False
    """
    if layout not in ("origin", "device"):
        raise unknown("layout", layout, ["origin", "device"])
    demands = Demands.of(rtol, None, intermediates, standard)
    require(demands.rtol != 0, "rtol must be above 0")
    require(
        backward is not None or not demands.needs_kernel,
        "intermediates and standard are for your own kernel; give it as backward=",
    )
    seed = as_integer("seed", seed, 0)
    no_gradient = () if no_gradient is None else as_integers("no_gradient", no_gradient)
    if not callable(subject) or isinstance(subject, type):
        wanted = "an operator, as in ops.Relu(), a loaded model or a function"
        raise wrong_argument("subject", wanted, subject)
    require_type("numerics", numerics, Numerics | None, "a Numerics(soc, precision)")
    require(backward is None or callable(backward), "backward takes a function")
    require(
        numerics is None or isinstance(subject, Op),
        "numerics= is for an operator; a model has the chip and mode that it was loaded with",
    )
    rng = np.random.default_rng([seed, 1])
    with jax.enable_x64(True), np.errstate(all="ignore"):
        if isinstance(subject, Model):
            require(
                backward is None and not no_gradient,
                "backward= and no_gradient= are for one operator or function, not for a model",
            )
            return _report(
                f"model: {subject.numerics}", [*check_model(subject, inputs, rng, demands)]
            )
        given: Any = inputs if isinstance(inputs, list | tuple | Mapping) else [inputs]
        numerics = numerics or REFERENCE
        if isinstance(subject, Op):
            op, given = with_inputs(subject, given)
            title, problem = f"{op}: {numerics}", _of_op(op, given, numerics, seed, bool(backward))
        else:
            require(not isinstance(given, Mapping), "give the inputs as a sequence, in their order")
            title, problem = getattr(subject, "__name__", "function"), _of_function(subject, given)
        count = len(given)
        require(
            all(at in range(-count, count) for at in no_gradient),
            f"no_gradient takes positions among the {count} inputs, not {list(no_gradient)}",
        )
        positions = [at for at in problem.positions if not {at, at - count} & {*no_gradient}]
        require(positions, "no input gets a gradient, so there is nothing to check")
        problem = replace(
            problem, positions=positions, backward=backward, on_device=layout == "device"
        )
        require(problem.outputs, "no output holds floats, so there is nothing to check")
        report = _report(title, [judge(problem, THOROUGH, rng, demands)])
        return replace(report, standard=demands.standard)


def _of_op(
    op: Op, given: Sequence[Any], numerics: Numerics, seed: int, has_kernel: bool
) -> Problem:
    inputs = on_device(op, sample_operands(op, given, seed, extremes=has_kernel), numerics)
    descs = descs_of(inputs)
    outputs = op.infer(*descs).outputs
    floats = [at for at, desc in enumerate(outputs) if is_float(desc.dtype)]
    saved = saved_statistics(op, descs) if has_kernel else []
    return Problem(
        OpCall(op, numerics),
        inputs,
        operand_names(op, len(inputs)),
        takes_gradient(op, descs),
        linear=op.linear,
        on_chip=not numerics.is_reference,
        statistics=[place for place, at in enumerate(floats) if at in saved],
    )


def _of_function(function: Callable[..., Any], given: Sequence[Any]) -> Problem:
    """Arrays become Tensors for the check, and reach the function as arrays again."""
    arrays = [
        at for at, x in enumerate(given) if isinstance(x, np.ndarray | np.generic | jax.Array)
    ]
    inputs = [as_tensor(x) if at in arrays else x for at, x in enumerate(given)]
    floats = [at for at, x in enumerate(inputs) if isinstance(x, Tensor) and is_float(x.desc.dtype)]

    def on_tensors(*tensors: Any) -> Any:
        return function(*(x.data if at in arrays else x for at, x in enumerate(tensors)))

    return Problem(on_tensors, inputs, argument_names(len(inputs), function), floats)


def _report(title: str, findings: Sequence[Findings]) -> GradientReport:
    results = [result for part in findings for result in part.results]
    notes = [note for part in findings for note in part.notes]
    return GradientReport(title, results, sum(part.set_aside for part in findings), notes)
