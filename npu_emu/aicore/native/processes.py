"""Runs each core's program as a child process, and makes the calls that it hands over."""

import json
import os
import select
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from npu_emu._base import limits
from npu_emu.aicore import language
from npu_emu.aicore.core import Core
from npu_emu.aicore.findings import SourceLine
from npu_emu.aicore.memory import SLACK, Allocation, Memory
from npu_emu.aicore.patterns import whole_blocks
from npu_emu.aicore.queues import TBuf, TQue
from npu_emu.aicore.tensors import KernelTensor
from npu_emu.errors import NpuEmuError
from npu_emu.target.numerics.dtypes import as_dtype

# As in the header, whose pointers tell by these whose memory they point to.
_ARGUMENT_SPAN = 1 << 34
_ANSWER_WORDS = 4
_BLOCKED_SECONDS = 60


class _Keyword(NamedTuple):
    name: str
    value: Any


def _by_pipes(function: Callable[[str, int], None]) -> Callable[[str, str, int], None]:
    return lambda source, target, event_id: function(f"{source}_{target}", event_id)


_CALLS: dict[str, Callable[..., Any]] = {
    **{name: getattr(language, name) for name in language.__all__},
    **{
        name: method
        for owner in (language.TPipe, TQue, KernelTensor)
        for name, method in vars(owner).items()
        if callable(method) and not name.startswith("_")
    },
    "set_flag_between": _by_pipes(language.set_flag),
    "wait_flag_between": _by_pipes(language.wait_flag),
    "count_queued": len,
    "count_idle": lambda queue: queue.idle,
}


class Processes:
    """The programs of one launch, and their arguments. Global memory is files that both map."""

    def __init__(self, programs: Mapping[str, Path], folder: Path, count: int) -> None:
        self._programs, self._folder = programs, folder
        self._words = [""] * count
        self._structs: dict[int, Allocation] = {}

    def allocate(self, at: int, nbytes: int) -> np.ndarray:
        return np.asarray(np.memmap(self._folder / str(at), np.uint8, "w+", shape=nbytes))

    def pass_by_value(self, at: int, data: bytes) -> None:
        self._words[at] = data.hex()

    def pass_in_memory(self, at: int, data: bytes) -> None:
        size = whole_blocks(len(data))
        memory = Memory("GM", self.allocate(at, size + SLACK), is_written=True)
        memory.data[: len(data)] = np.frombuffer(data, np.uint8)
        self._structs[at] = Allocation(memory, 0, size, f"argument {at}")

    def run(self, arguments: Sequence[Any], core: Core) -> None:
        given = {at: x.allocation for at, x in enumerate(arguments) if isinstance(x, KernelTensor)}
        pointers = {at: x for at, x in given.items() if not self._words[at]} | self._structs
        words = list(self._words)
        for at, allocation in pointers.items():
            # Only what was given may be read through a raw pointer, which the emulator cannot see.
            words[at] = f"{'r' if allocation.memory.is_given else '-'}{self._folder / str(at)}"
        shared, own = core.shared, core.id
        numbers = (
            own.number,
            own.block,
            shared.blocks,
            own.sub,
            shared.cores[1],
            limits.KERNEL_SILENT_SECONDS,
        )
        command = [str(self._programs[own.kind]), *map(str, numbers), *words]
        core.is_native = True
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        ) as child:
            try:
                _Session(core, child, pointers).serve()
            finally:
                child.kill()


class _Session:
    """Of one core with its child."""

    def __init__(
        self, core: Core, child: "subprocess.Popen[bytes]", pointers: Mapping[int, Allocation]
    ) -> None:
        self._core, self._child, self._pointers = core, child, pointers
        self._objects: list[Any] = []
        self._handles: dict[int, int] = {}
        self._decoder = json.JSONDecoder(object_hook=lambda tagged: tagged.popitem())

    def serve(self) -> None:
        core = self._core
        for line in self._lines():
            try:
                wants_answer, file, number, name, *given = self._decoder.decode(os.fsdecode(line))
            except ValueError:  # A crash has cut the line short.
                continue
            core.where = SourceLine(file, number)
            if name == "ended":
                return
            if name not in _CALLS:
                self._stop(name, *given)
            arguments = list(map(self._decoded, given))
            keywords = (
                dict([arguments.pop()]) if arguments and type(arguments[-1]) is _Keyword else {}
            )
            try:
                result = _CALLS[name](*arguments, **keywords)
            except NpuEmuError as error:
                if core.shared.findings.calls > limits.KERNEL_INSTRUCTIONS:
                    raise
                core.halt("unsupported", str(error))
            if wants_answer:
                words = [*self._encoded(result), *[0] * _ANSWER_WORDS][:_ANSWER_WORDS]
                self._child.stdin.write(b"%d %d %d %d\n" % tuple(words))  # type: ignore[union-attr]
        core.halt("misuse", "the kernel's process has ended after this call, before the kernel did")

    def _lines(self) -> Iterator[bytes]:
        pipe, rest = self._child.stdout, b""
        assert pipe
        waiting = select.poll()
        waiting.register(pipe)
        while waiting.poll(1000 * _BLOCKED_SECONDS):
            if not (chunk := pipe.read(1 << 16)):
                return
            *lines, rest = (rest + chunk).split(b"\n")
            yield from lines
        self._stop("spun", _BLOCKED_SECONDS)

    def _stop(self, event: str, detail: Any) -> None:
        core, after = self._core, "after this call, the kernel"
        if event == "unsupported":
            core.halt("unsupported", f"{detail} is not modelled")
        if event == "spun":
            core.halt("hang", f"{after} has run for {detail} s without another")
        if event == "crashed":
            kind = "bounds" if detail in (signal.SIGSEGV, signal.SIGBUS) else "misuse"
            cause = (
                "divides by zero"
                if detail == signal.SIGFPE
                else f"crashes: {signal.strsignal(detail)}"
            )
            core.halt(kind, f"{after} {cause}")  # type: ignore[arg-type]
        allocation, offset = self._pointed_at(detail)
        if not 0 <= offset < allocation.high:
            core.halt(
                "bounds", f"{after} follows a pointer to byte {offset:,} of {allocation.name}"
            )
        core.halt(
            "unsupported",
            f"{after} writes {allocation.name} through a raw pointer, or so reads what was "
            "not given; use GetValue and SetValue",
        )

    def _pointed_at(self, address: int) -> tuple[Allocation, int]:
        at = (address + _ARGUMENT_SPAN // 2) // _ARGUMENT_SPAN
        if at not in self._pointers:
            self._core.halt(
                "bounds",
                "a GlobalTensor points to no argument: SetGlobalBuffer is missing, or got null",
            )
        return self._pointers[at], address - at * _ARGUMENT_SPAN

    def _decoded(self, given: Any) -> Any:
        if type(given) is not tuple:
            if type(given) is list:
                return list(map(self._decoded, given))
            return given.removeprefix("PIPE_") if type(given) is str else given
        tag, fields = given
        if tag == "global":
            allocation, start = self._pointed_at(fields[0])
            return KernelTensor(allocation, start + fields[1], self._dtype(fields[2]))
        if tag in ("local", "object"):
            if not 0 <= fields[0] < len(self._objects):
                self._core.halt(
                    "misuse", "this call uses a queue, buffer or tensor that has no InitBuffer"
                )
            found = self._objects[fields[0]]
            return (
                found if tag == "object" else KernelTensor(found, fields[1], self._dtype(fields[2]))
            )
        return _Keyword(tag[1:], *fields) if tag[0] == "=" else _CALLS[tag](*fields)

    def _dtype(self, name: str) -> np.dtype:
        if not name:
            self._core.halt("unsupported", "tensors of int4 or of structs are not modelled")
        return _dtype_named(name)

    def _encoded(self, result: Any) -> Sequence[int]:
        if isinstance(result, TBuf):
            result = result.get("uint8")
        if isinstance(result, KernelTensor):
            return (
                self._handle(result.allocation),
                result.address,
                result.allocation.high - result.address,
            )
        if isinstance(result, np.generic):
            return [int.from_bytes(result.tobytes(), "little")]
        if isinstance(result, int | list | None):
            return result if isinstance(result, list) else [result or 0]
        return [self._handle(result)]

    def _handle(self, thing: Any) -> int:
        if id(thing) not in self._handles:
            self._handles[id(thing)] = len(self._objects)
            self._objects.append(thing)
        return self._handles[id(thing)]


_dtype_named = cache(as_dtype)
