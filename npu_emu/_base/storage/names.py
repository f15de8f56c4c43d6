"""A user's text as a path, as the name of a file, or as a word of a command."""

import os
import re
import shlex
from collections.abc import Iterable

PathLike = str | os.PathLike[str]

_LONGEST_STEM = 160


def expand_home(text: str) -> str:
    """Replace a leading ~/ or ~user/ by the home folder. Any other ~ is part of a name."""
    # pathlib's expanduser raises on a name such as ~x.npy.
    return os.path.expanduser(text)  # noqa: PTH111


def file_stems(names: Iterable[str], unsafe: str = r"[^\w.-]|^[.-]") -> dict[str, str]:
    """For each of a user's names, a file name of its own that cannot leave its folder."""
    stems: dict[str, str] = {}
    taken: set[str] = set()
    for name in dict.fromkeys(names):
        stem = base = re.sub(unsafe, "_", name).encode()[-_LONGEST_STEM:].decode(errors="ignore")
        number = 1
        while not stem or stem.casefold() in taken:
            number += 1
            stem = f"{base}-{number}"
        taken.add(stem.casefold())
        stems[name] = stem
    return stems


def shell_word(text: str) -> str:
    """Quoted for a shell, and still the same once a report has escaped what it cannot print."""
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(text)) + "'"
