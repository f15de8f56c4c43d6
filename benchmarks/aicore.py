"""What the emulated AI Core costs, in CPU time."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.timing import Row, duration, row
from examples.kernels.elementwise import add
from examples.kernels.products import matmul
from npu_emu import aicore
from npu_emu.layout import TensorDesc
from tests.support.oracle import normal


def _cpu_seconds(work: Callable[[], Any]) -> float:
    """The least of five, with BLAS on one thread, since its idle threads spin."""
    times = []
    with threadpool_limits(1):
        for _ in range(5):
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
    return min(times)


def _peak_bytes(work: Callable[[], Any]) -> int:
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def product() -> Iterator[Row]:
    size = 1024
    a, b = normal(2, size, size)
    operands = a.astype("f2"), b.astype("f2"), TensorDesc((size, size), "f2")
    run = partial(aicore.run, matmul, *operands, size, size, size, 128, 256, 64, blocks=24)
    title = f"A {size}-cubed matmul in {len(run().timeline.instructions):,} instructions"
    yield row(title, _cpu_seconds(run), "NumPy's float32 product", _cpu_seconds(lambda: a @ b))


def growth() -> Iterator[Row]:
    def adding(tiles: int) -> Callable[[], aicore.KernelRun]:
        x = np.ones(128 * tiles, "float16")
        return partial(aicore.run, add, x, x, TensorDesc(x.shape, x.dtype), x.size, 128, blocks=8)

    runs = adding(1000), adding(10_000)
    few, many = (len(run().timeline.instructions) for run in runs)
    (short, long), (small, large) = map(_cpu_seconds, runs), map(_peak_bytes, runs)
    yield {
        "Work": f"An add in {few:,} and {many:,} instructions",
        "An instruction": duration(long / many),
        "Time": f"{long / short:.1f} times",
        "Memory": f"{large / small:.1f} times",
    }
