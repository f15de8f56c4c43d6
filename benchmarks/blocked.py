"""The CPU time of each `blocked_kernel` against its operator's `kernel`."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

import npu_emu as npu
from benchmarks.timing import Row, row
from npu_emu import ops
from npu_emu._base.jax_internals import tuned_jit
from npu_emu.layout import Tensor, pack
from npu_emu.layout.padding import fill_padding
from npu_emu.ops.core.operands import as_tuple, convert_dtype
from npu_emu.ops.nn.pooling import LpPool, MaxPoolWithArgmaxV2
from tests.support.oracle import normal

FP16 = npu.Numerics()
_WINDOW = {"ksize": (1, 1, 3, 3), "strides": (1, 1, 2, 2), "pads": (1, 1, 1, 1)}
_LARGE, _SMALL = (1, 64, 112, 112), (1, 64, 56, 56)
_ROUNDS = 25

Step = Callable[[Tensor], Tensor]


def packed(format: str, *shape: int) -> Tensor:
    return pack(normal(*shape, dtype=np.float16), format)


def rounded(kernel: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """The first result of `kernel` in fp16, as a model passes it on."""
    y = as_tuple(kernel(*inputs, numerics=FP16))[0]
    return fill_padding(convert_dtype(y, np.dtype(np.float16), FP16))


def least_cpu_times(steps: Sequence[Callable[..., Any]], *inputs: Tensor) -> list[float]:
    """CPU seconds of the fastest call of each step. The steps take turns."""
    compiled = [tuned_jit(step) for step in steps]

    def once(step: Callable[..., Any]) -> float:
        start = time.process_time()
        jax.block_until_ready(step(*inputs))
        return time.process_time() - start

    return list(np.min([[once(step) for step in compiled] for _ in range(_ROUNDS)], axis=0))


def in_stem(step: Step, stride: int) -> Step:
    """`step` between the first two convolutions of ResNet-50."""
    first = ops.Conv2D((1, 1, stride, stride), (3, 3, 3, 3))
    filters = packed("FRACTAL_Z", 64, 3, 7, 7), packed("FRACTAL_Z", 64, 64, 1, 1)
    return lambda image: rounded(
        ops.Conv2D().kernel, step(rounded(first.kernel, image, filters[0])), filters[1]
    )


def pooling() -> Iterator[Row]:
    large, image = packed("NC1HWC0", *_LARGE), packed("NC1HWC0", 1, 3, 224, 224)
    small = packed("NC1HWC0", *_SMALL)
    cases = [
        (ops.MaxPoolV3(**_WINDOW), large, lambda x: (x,)),
        (MaxPoolWithArgmaxV2(**_WINDOW), large, lambda x: (x,)),
        (ops.AvgPoolV2(**_WINDOW), large, lambda x: (x,)),
        (LpPool(**_WINDOW), large, lambda x: (x,)),
        (ops.MaxPoolV3Grad(**_WINDOW), large, lambda x: (x, small, small)),
        (ops.AvgPoolV2Grad(**_WINDOW, orig_input_shape=_LARGE), small, lambda x: (x,)),
    ]
    for op, x, operands in cases:
        steps = [
            partial(lambda kernel, operands, x: rounded(kernel, *operands(x)), kernel, operands)
            for kernel in (op.blocked_kernel, op.kernel)
        ]
        stems = [in_stem(step, 2 if x is large else 4) for step in steps]
        for place, contenders, first in (("alone", steps, x), ("in a stem", stems, image)):
            blocked, default = least_cpu_times(contenders, first)
            yield row(f"{op.op_type}, blocked, {place}", blocked, "channels last", default)


def cube() -> Iterator[Row]:
    cases = {
        "Conv2D 3x3, 64 channels, 56x56": (
            ops.Conv2D(pads=(1, 1, 1, 1)),
            packed("NC1HWC0", *_SMALL),
            packed("FRACTAL_Z", 64, 64, 3, 3),
        ),
        "MatMulV2 512^3": (ops.MatMulV2(), *[packed("FRACTAL_NZ", 512, 512)] * 2),
    }
    for title, (op, *factors) in cases.items():
        steps = [partial(rounded, kernel) for kernel in (op.blocked_kernel, op.kernel)]
        blocked, default = least_cpu_times(steps, *factors)
        yield row(f"{title}, by fractals", blocked, "the host's GEMM", default)


def blocked_kernels() -> Iterator[Row]:
    yield from cube()
    yield from pooling()
