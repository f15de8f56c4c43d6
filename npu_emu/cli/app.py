"""Finds the command, and turns its report or its error into an exit status."""

import importlib
import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from cyclopts import App, CycloptsError, Parameter
from cyclopts.help import DefaultFormatter

import npu_emu
from npu_emu._base.reporting.reports import PipeConsole, printable
from npu_emu._base.storage import guarded
from npu_emu.cli import compile_cache
from npu_emu.cli.atc import normalise_arguments, punctuation_hint
from npu_emu.errors import NpuEmuError, NpuEmuWarning

# Each is the function of that name in the module of that name.
COMMANDS = (
    "demo",
    "check",
    "adapt",
    "quantise",
    "run",
    "inspect",
    "compare",
    "estimate",
    "tile",
    "gradcheck",
    "golden",
    "verify",
    "kernel",
    "convert",
)

BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 2, 130, 141

_NO_MEMORY = "the machine ran out of memory; try smaller inputs"


class _Help(DefaultFormatter):
    def render_description(self, console: Any, options: Any, description: Any) -> None:
        """Its example must paste whole, so only the terminal wraps it."""
        console.print(description, soft_wrap=True)


def _version() -> str:
    import jax

    return f"npu-emu {npu_emu.__version__}, jax {jax.__version__} on {jax.default_backend()}"


def build_app() -> App:
    app = App(
        name="npu-emu",
        help="Emulate Huawei Ascend NPU operators and ONNX models on a CPU or GPU.",
        help_epilogue="Start with `npu-emu demo`. Flags take hyphens or underscores. "
        "Exit status: 0 fine, 1 a check failed, 2 bad input.",
        version=_version,
        console=PipeConsole(),
        help_formatter=_Help(),
        default_parameter=Parameter(negative=False, name_transform=lambda name: name),
    )
    for position, name in enumerate(COMMANDS):
        module = importlib.import_module(f"npu_emu.cli.{name}")
        app.command(getattr(module, name), sort_key=position, help_epilogue="")
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command; gives the exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    with warnings.catch_warnings():
        warnings.simplefilter("default", NpuEmuWarning)
        warnings.filterwarnings("always", compile_cache.FAULT)
        warnings.showwarning = _show_warning
        try:
            return _run(arguments)
        except (NpuEmuError, CycloptsError) as error:
            _say(f"error: {error}")
            if hint := punctuation_hint(arguments):
                _say(f"note: {hint}")
        except KeyboardInterrupt:
            _say("interrupted")
            return INTERRUPTED
        except BrokenPipeError:
            _discard(sys.stdout)
            return BROKEN_PIPE
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            _say(f"error: {place}{error.strerror or error}")
            _flush(sys.stdout)
        except Exception as error:
            if not _is_out_of_memory(error):
                raise
            _say(f"error: {_NO_MEMORY}")
        return BAD_INPUT


@guarded()
def _run(arguments: Sequence[str]) -> int:
    command, bound, _ = build_app().parse_args(
        normalise_arguments(arguments), print_error=False, exit_on_error=False, verbose=False
    )
    status = command(*bound.args, **bound.kwargs)
    sys.stdout.flush()
    return status or 0


def _is_out_of_memory(error: Exception) -> bool:
    """XLA has no class of error for it."""
    words = re.search("RESOURCE_EXHAUSTED|Out of memory|bad_alloc", str(error))
    return isinstance(error, MemoryError) or bool(words)


def _show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    fault = re.match(compile_cache.FAULT, str(message))
    if text := compile_cache.mend(fault) if fault else message:
        _say(f"warning: {text}")


def _say(message: str) -> None:
    with suppress(OSError):
        print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)
    _flush(sys.stderr)


def _flush(stream: IO[str]) -> None:
    try:
        stream.flush()
    except OSError:
        _discard(stream)


def _discard(stream: IO[str]) -> None:
    """Python flushes a stream again as it exits, and a failure there would change the status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
