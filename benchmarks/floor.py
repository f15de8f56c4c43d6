"""What XLA takes for a model's convolutions and matrix products, with nothing between them."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import jax
from jax import Array, lax

import npu_emu as npu
from benchmarks.models import further_networks, light, networks, slopes_of
from benchmarks.peer import with_roundings
from benchmarks.timing import Row, duration, medians, row, session
from npu_emu._base.jax_internals import CPU_OPTIONS, Options, apply_equation, equations
from tests.support.oracle import normal

# A user's jit has XLA's own choice of library. Only the barriers below need an option.
_DEFAULT_LIBRARY = {"xla_disable_hlo_passes": "cse_barrier_expander"}


def bare_products(function: Callable[..., Any], options: Options, *arguments: Any) -> Any:
    """A call that runs the products of `function` in turn. Those of one shape share operands."""
    traced = (equation for equation, _ in equations(jax.make_jaxpr(function)(*arguments)))
    products = [e for e in traced if e.primitive in (lax.dot_general_p, lax.conv_general_dilated_p)]
    shapes = {x.aval.shape for product in products for x in product.invars}

    def run(arrays: dict[tuple[int, ...], Array]) -> Array:
        total = 0.0
        for product in products:
            operands = [arrays[x.aval.shape] for x in product.invars]
            operands, total = lax.optimization_barrier((operands, total))
            [result] = lax.optimization_barrier(apply_equation(product, operands))
            total += result.ravel()[0]
        return total

    arrays = jax.device_put({shape: normal(*shape) for shape in shapes})
    return partial(jax.jit(run, compiler_options=dict(options)), arrays)


def of_models() -> Iterator[Row]:
    for title, (network, inputs) in chain(networks(), further_networks()):
        model = npu.load(network)
        tuned, default, theirs = medians(
            *(
                bare_products(model.apply, options, model.params, inputs)
                for options in ({**CPU_OPTIONS, **_DEFAULT_LIBRARY}, _DEFAULT_LIBRARY)
            ),
            partial(session(with_roundings(network)).run, None, inputs),
        )
        yield {
            "The products of": title,
            "All of the peer's work": duration(theirs),
            "With our options": f"{tuned / theirs:.2f}",
            "With XLA's": f"{default / theirs:.2f}",
        }


def of_gradient() -> Iterator[Row]:
    network, inputs = light("resnet50", 8)
    model = npu.load(network)
    bare = bare_products(slopes_of(model), _DEFAULT_LIBRARY, model.params, inputs)
    backward, forward = medians(bare, partial(model, inputs))
    yield row("The products of ResNet-50's gradient, batch 8", backward, "our forward", forward)
