"""A user's own Python files."""

import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from npu_emu._base.storage import protect
from npu_emu.errors import NpuEmuError, require, require_known

_PLUGINS: list[dict[str, Any]] = []


def run_plugin(path: Path) -> dict[str, Any]:
    """Run the file; gives the names that it defines."""
    require(path.is_file(), f"the plugin {path} is not a file")
    protect(path)
    loaded = set(sys.modules)
    sys.path.append(str(path.resolve().parent))
    try:
        # Operators are found as live subclasses, so the plugin's names must stay referenced.
        _PLUGINS.append(runpy.run_path(str(path), run_name=f"npu_emu_plugin_{len(_PLUGINS)}"))
    except (Exception, SystemExit) as error:  # Its exit(0) must not pass for ours.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" at line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        where = lines[-1] if lines else ""
        raise NpuEmuError(
            f"the plugin {path} failed{where}: {type(error).__name__}: {error}"
        ) from error
    for name in sys.modules.keys() - loaded:
        if isinstance(file := getattr(sys.modules[name], "__file__", None), str):
            protect(file)
    return _PLUGINS[-1]


def function_in_file(path: Path, name: str | None) -> Callable[..., Any]:
    """Without a name, the only function that the file itself defines."""
    names = run_plugin(path)
    functions = {key: value for key, value in names.items() if callable(value)}
    own = [key for key, f in functions.items() if getattr(f, "__module__", "") == names["__name__"]]
    require(
        name or len(own) == 1, f"name one of the functions of {path}: {', '.join(own) or 'none'}"
    )
    require_known(f"function in {path}", [name or own[0]], functions)
    return functions[name or own[0]]
