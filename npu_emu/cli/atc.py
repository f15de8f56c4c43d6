"""ATC's command line, so that one can be pasted after a command."""

import os
import re
import unicodedata
from collections.abc import Iterable

from npu_emu.atc import shape_flags
from npu_emu.atc.flags import EMULATION_FLAGS, IGNORED_FLAGS, OPTION_FILE_FLAGS
from npu_emu.errors import require, warn
from npu_emu.storage import expand_home

_EMULATE_NO_MODEL = ("check", "demo", "verify")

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
        name = flag[2:].replace("-", "_")
        if len(kept) == 1 and re.fullmatch(r"(.*/)?atc(\.bin)?", token):
            continue
        reason = _why_ignored(name, command=kept[0] if kept else "")
        if name in OPTION_FILE_FLAGS and not reason:
            path = value if equals or not pending else pending[-1]
            if not os.path.lexists(expand_home(path)):
                reason = f"is left out, since there is no file {path!r}; ATC would refuse that"
        if not flag.startswith("--"):
            kept.append(token)
        elif not reason and name != "framework":
            # A shell leaves the ~ of --model=~/m.onnx as it is.
            kept.append(f"--{name}{equals}{expand_home(value)}")
        else:
            if not equals and pending and not pending[-1].startswith("--"):
                value = pending.pop()
            require(
                name != "framework" or value == "5",
                f"--framework={value} is not ONNX (5); convert the model to ONNX first",
            )
            if reason:
                warn(f"--{name} {reason}")
    return kept


def _why_ignored(flag: str, command: str) -> str | None:
    if command == "convert":
        return None
    if command in _EMULATE_NO_MODEL and flag in EMULATION_FLAGS:
        return "has no effect on this command"
    return IGNORED_FLAGS.get(flag)


def punctuation_hint(arguments: Iterable[str]) -> str | None:
    """Names the first character that only looks like ASCII, outside the names of files."""
    for token in arguments:
        is_file = any(map(os.path.lexists, (token.split("=", n)[-1] for n in range(3))))
        if not is_file and (found := _LOOKALIKES.search(token)):
            character = f"{found[0]!r} ({unicodedata.name(found[0]).lower()})"
            return f"{token!r} holds {character}; flags take ASCII punctuation"
    return None


def parse_input_shape(text: str) -> dict[str, list[int | None]]:
    """Read text such as "a:1,3,8;b:-1,77;scalar:". A -1 or a range such as 1~10 stays free."""
    shapes = shape_flags.parse_input_shape(text).items()
    return {name: [d if isinstance(d, int) else None for d in shape] for name, shape in shapes}


def parse_shape(flag: str, text: str) -> list[int]:
    """Read a shape such as "1,3,8,8", "1x3x8x8" or "(1, 3, 8, 8)"."""
    plain = unicodedata.normalize("NFKC", text).strip("()[] ")
    words = [word for word in re.split(r"[\sx,]+", plain) if word]
    require(all(map(str.isdecimal, words)), f"{flag} looks like 1,3,224,224, not {text!r}")
    return list(map(int, words))


def ignore_output(output: str | None) -> None:
    if output is not None:
        warn("--output has no effect on this command")
