"""`run`: puts the arguments into global memory, and a kernel onto its cores."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np

from npu_emu._base import limits
from npu_emu._base.arguments import as_flag, as_integer, wrong_argument
from npu_emu._base.jax_internals import is_traced
from npu_emu.aicore import sync
from npu_emu.aicore.core import Core, Shared, describe_origin
from npu_emu.aicore.cross_core import Rendezvous
from npu_emu.aicore.memory import SLACK, Allocation, Memory
from npu_emu.aicore.native import NativeKernel
from npu_emu.aicore.report import KernelRun
from npu_emu.aicore.tensors import KernelTensor
from npu_emu.aicore.timeline import schedule
from npu_emu.aicore.trace import CoreId
from npu_emu.errors import NpuEmuError, require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.runtime.collection import collection_paused
from npu_emu.target.chips import DEFAULT_SOC, Chip, find_chip

Kernel = Callable[..., Any] | NativeKernel
_Function = TypeVar("_Function", bound=Callable[..., Any])


def cores(cubes: int = 0, vectors: int = 0) -> Callable[[_Function], _Function]:
    """Declare the cores of a block, as `__cube__` and `__mix__` do. Else it has one vector core.

    Examples:
        >>> from npu_emu import aicore
        >>> from npu_emu.aicore import language as asc
        >>> @aicore.cores(cubes=1, vectors=2)
        ... def kernel(seen):
        ...     if not asc.is_aic():
        ...         seen.set_value(16 * asc.get_block_idx(), 1)
        >>> import numpy as np
        >>> int(aicore.run(kernel, np.zeros(64, "int32"), blocks=2).arrays[0].sum())
        4
    """
    require(
        cubes in (0, 1) and vectors in (0, 1, 2) and cubes + vectors,
        "a block has at most one cube core and two vector cores, and at least one core",
    )

    def declared(kernel: _Function) -> _Function:
        kernel.cores = cubes, vectors  # type: ignore[attr-defined]
        return kernel

    return declared


def run(
    kernel: Kernel,
    *arguments: Any,
    blocks: int = 1,
    soc: str | Chip = DEFAULT_SOC,
    auto_sync: bool = True,
) -> KernelRun:
    """Run a kernel on an emulated AI Core: its results, its faults and its time.

    Args:
        kernel: from `load`, or a Python function.
        *arguments: an array or a Tensor is global memory with that content, and does not change.
            A TensorDesc is unwritten global memory. A number takes the type of its parameter. A
            tiling struct is a dict or bytes.
        blocks: how many blocks are launched.
        soc: a 910B1 to 910B4 or a 910_93, or a `Chip` of that generation.
        auto_sync: whether the compiler orders the vector unit's instructions, and the scalar unit
            of a vector core with its other pipes, as it does by default.

    Returns:
        A report with `ok`, `findings`, `arrays` and `microseconds`.

    Examples:
        Nothing makes the store wait for the load.

        >>> import numpy as np
        >>> from npu_emu import aicore
        >>> from npu_emu.aicore import language as asc
        >>> def kernel(x, y):
        ...     tile = asc.local_tensor("VECIN", 0, 8, x.dtype)
        ...     asc.data_copy(tile, x, 8)
        ...     asc.data_copy(y, tile, 8)
        >>> [finding] = aicore.run(kernel, np.ones(8, "f"), np.zeros(8, "f")).findings
        >>> finding.message.split(": ")[-1]
        'no MTE2_MTE3 event between lines 3 and 4'
    """
    return launch(kernel, arguments, blocks, soc, auto_sync)


@collection_paused()
def launch(
    kernel: Kernel,
    arguments: Sequence[Any],
    blocks: int,
    soc: str | Chip,
    auto_sync: bool,
    is_in_callback: bool = False,
) -> KernelRun:
    chip = find_chip(soc)
    require(
        chip.architecture.has_emulated_core,
        f"the AI Core is that of the 910B1 to 910B4 and the 910_93, not of {chip.name}",
    )
    if not (callable(kernel) or isinstance(kernel, NativeKernel)):
        raise wrong_argument("kernel", "a Python function, or one from aicore.load", kernel)
    require(
        not is_traced([x for x in arguments if isinstance(x, jax.Array | Tensor)]),
        "under jax.jit, use aicore.function",
    )
    count = as_integer("blocks", blocks, 1)
    require(count <= limits.KERNEL_BLOCKS, f"a launch has at most {limits.KERNEL_BLOCKS:,} blocks")
    shared = Shared(chip, count, getattr(kernel, "cores", (0, 1)), as_flag("auto_sync", auto_sync))
    shared.is_in_callback = is_in_callback
    shared.rendezvous = rendezvous = Rendezvous(shared, list(_core_ids(shared)))
    descs = list(map(desc_of, arguments))
    with ExitStack() as stack:
        if isinstance(kernel, NativeKernel):
            process = stack.enter_context(kernel.prepared(arguments, descs))
            given = _placed(arguments, descs, process.allocate)
            body = partial(process.run, given)
        else:
            given = _placed(arguments, descs, lambda at, nbytes: np.zeros(nbytes, np.uint8))
            body = partial(_run_python, kernel, given)
        tensors = [x for x in given if isinstance(x, KernelTensor)]
        shared.global_memories += [x.allocation.memory for x in tensors]
        finished: list[Core] = []

        def on_core(core: Core) -> None:
            with np.errstate(all="ignore"):
                body(core)
            sync.finish(core)
            core.memories.clear()
            finished.append(core)

        rendezvous.run(on_core)
        arrays = [_contents(x) for x in tensors]
    unwritten = [_report_unwritten(shared, x) for x in tensors]
    is_complete = len(finished) == len(rendezvous.cores)
    return KernelRun(
        arrays, shared.findings.folded(), schedule(shared), chip.name, is_complete, unwritten
    )


def desc_of(argument: Any) -> TensorDesc | None:
    """Of an argument that is global memory."""
    if isinstance(argument, Tensor | TensorDesc):
        return argument.desc if isinstance(argument, Tensor) else argument
    is_array = hasattr(argument, "__array__") and not isinstance(argument, np.generic)
    return TensorDesc(np.shape(argument), np.asarray(argument).dtype) if is_array else None


def _core_ids(shared: Shared) -> Iterator[CoreId]:
    for block in range(shared.blocks):
        for kind, count in zip(("cube", "vector"), shared.cores):
            yield from (CoreId(kind, block * count + sub, block, sub) for sub in range(count))


def _placed(
    arguments: Sequence[Any],
    descs: Sequence[TensorDesc | None],
    allocate: Callable[[int, int], np.ndarray],
) -> list[Any]:
    placed = list(arguments)
    for at, (argument, desc) in enumerate(zip(arguments, descs)):
        if desc is None:
            continue
        nbytes, is_given = int(np.prod(desc.shape)) * desc.dtype.itemsize, argument is not desc
        limits.check_fits_memory(f"argument {at}", 2 * nbytes)
        memory = Memory("GM", allocate(at, nbytes + SLACK), is_given)
        if is_given:
            array = np.asarray(argument.data if isinstance(argument, Tensor) else argument)
            memory.data[:nbytes] = array.astype(desc.dtype, copy=False).ravel().view(np.uint8)
        placed[at] = KernelTensor(
            Allocation(memory, 0, nbytes, f"argument {at}"), 0, desc.dtype, desc
        )
    return placed


def _run_python(kernel: Callable[..., Any], arguments: Sequence[Any], core: Core) -> None:
    try:
        kernel(*arguments)
    except Exception as error:  # A user's kernel may raise anything.
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [frame for frame in frames if frame.filename == core.where.file] or frames[:1]
        where = "".join(f"{frame.filename}:{frame.lineno}: " for frame in own[-1:])
        cause = str(error) if isinstance(error, NpuEmuError) else f"the kernel raised {error!r}"
        raise NpuEmuError(f"{where}{cause}") from error


def _contents(x: KernelTensor) -> np.ndarray:
    return x.allocation.memory.data[: x.allocation.high].copy().view(x.dtype).reshape(x.shape)


def _report_unwritten(shared: Shared, x: KernelTensor) -> int:
    """Report what stems from unwritten memory and is still there. Gives how many are unwritten."""
    memory = x.allocation.memory
    for (address, pattern), (origin, where, name) in memory.taints.items():
        if pattern.any(memory.unwritten, address):
            message = describe_origin(
                origin, where, f"{name} puts what stems from them into {x.allocation.name}"
            )
            shared.findings.add("uninitialised", where, message, origin.where)
    for address, pattern in memory.taints:
        pattern.clear(memory.unwritten, address)
    left = np.count_nonzero(memory.unwritten[: memory.size]) if memory.may_be_unwritten else 0
    return int(left) // x.dtype.itemsize
