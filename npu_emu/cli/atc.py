"""ATC's command line, so that one can be pasted after a command."""

import os
import re
import unicodedata
from collections.abc import Iterable

from npu_emu._base.storage import expand_home
from npu_emu.errors import require, warn
from npu_emu.target.atc.flags import ALL_FLAGS, IGNORED_FLAGS, UNMODELLED_FLAGS

# What a Chinese keyboard or a word processor puts in place of a flag's punctuation.
_LOOKALIKES = re.compile(
    "[\uff0c\uff0d\uff0e\uff1a\uff1b\uff1d\uff5e\u3001\u3002\xd7\u2013\u2014\u2018-\u201d]"
)


def normalise_arguments(arguments: Iterable[str]) -> list[str]:
    """Spell flags with underscores, and take out what only ATC needs, with a warning for each."""
    pending, kept = list(arguments)[::-1], list[str]()
    while pending:
        token = pending.pop()
        flag, equals, value = token.partition("=")
        flag = (
            f"-{flag}" if flag[:1] == "-" and flag[1:] in ALL_FLAGS else flag
        )  # ATC takes one dash.
        name = flag[2:].replace("-", "_")
        if len(kept) == 1 and re.fullmatch(r"(.*/)?atc(\.bin)?", token):
            continue
        is_atcs = name in IGNORED_FLAGS or name in UNMODELLED_FLAGS or name == "framework"
        if not flag.startswith("--"):
            kept.append(token)
        elif not is_atcs or kept[:1] == ["convert"]:
            # A shell leaves the ~ of --model=~/m.onnx as it is.
            kept.append(f"--{name}{equals}{expand_home(value)}")
        else:
            if not equals and pending and not pending[-1].startswith("--"):
                value = pending.pop()
            _leave_out(name, value)
            kept += [f"--ignored={name}={value}"] * (kept[:1] == ["check"])
    return kept


def _leave_out(flag: str, value: str) -> None:
    if flag == "framework":
        require(value == "5", f"--framework={value} is not ONNX (5); convert the model first")
        return
    require(
        flag in IGNORED_FLAGS or value.lower() in ("0", "false"),
        f"--{flag} can change a device's results, and is not modelled; leave it out to emulate "
        "the model without it",
    )
    warn(f"--{flag} has no effect on the emulation")


def punctuation_hint(arguments: Iterable[str]) -> str | None:
    """Names the first character that only looks like ASCII, outside the names of files."""
    for token in arguments:
        is_file = any(map(os.path.lexists, (token.split("=", n)[-1] for n in range(3))))
        if not is_file and (found := _LOOKALIKES.search(token)):
            character = f"{found[0]!r} ({unicodedata.name(found[0]).lower()})"
            return f"{token!r} holds {character}; flags take ASCII punctuation"
    return None


def parse_shape(flag: str, text: str) -> list[int]:
    """Read a shape such as "1,3,8,8", "1x3x8x8" or "(1, 3, 8, 8)"."""
    plain = unicodedata.normalize("NFKC", text).strip("()[] ")
    words = [word for word in re.split(r"[\sx,]+", plain) if word]
    require(all(map(str.isdecimal, words)), f"{flag} looks like 1,3,224,224, not {text!r}")
    return list(map(int, words))


def ignore_output(output: str | None) -> None:
    if output is not None:
        warn("--output has no effect on this command")
