"""JAX's persistent cache of compiled code, which the command turns on."""

import glob
import os
import re
from pathlib import Path

from platformdirs import user_cache_path

FAULT = r"Error (reading|writing) persistent compilation cache entry for '(.*?)': (.*)"
"""The warning that JAX gives for an entry that it cannot use."""


def turn_on() -> None:
    """JAX's own variables move the cache, or turn it off."""
    import jax

    from npu_emu._base.jax_internals import config_value

    folder = user_cache_path("npu-emu")
    existing = next(filter(os.path.exists, (folder, *folder.parents)))
    if config_value("jax_compilation_cache_dir") is None and os.access(existing, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def mend(fault: re.Match[str]) -> str | None:
    """Act on a match of `FAULT`; gives a warning if the user has something to do.

    JAX never overwrites an entry, so a damaged one has to go before it is compiled again. The
    warning names only the function, so all entries of that function go.
    """
    from npu_emu._base.jax_internals import config_value

    action, function, cause = fault.groups()
    folder = Path(config_value("jax_compilation_cache_dir"))
    if action == "writing":
        return f"cannot write to the compile cache in {folder}: {cause}"
    try:
        for entry in folder.glob(f"{glob.escape(function)}-*-cache"):
            entry.unlink(missing_ok=True)
    except OSError:
        return f"the compile cache in {folder} is damaged; delete that folder"
    return None
