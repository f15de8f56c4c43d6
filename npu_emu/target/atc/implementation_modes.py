"""ATC's implementation modes, which choose between an operator's accurate and fast kernels.

Only Gelu's two formulas are known. Its default is the accurate one, even under the flag's default
of high_performance, as read from CANN 8.1.
"""

import configparser
from collections.abc import Collection, Sequence

from npu_emu._base.storage import PathLike, read_text
from npu_emu.errors import NpuEmuError, blame, require_known

MODES = (
    "high_precision",
    "high_performance",
    "super_performance",
    "keep_fp16",
    "support_out_of_bound_index",
    "enable_float_32_execution",
    "enable_hi_float_32_execution",
)
_SECTIONS = {"ByOpType": "OpType::", "ByNodeName": ""}


def modes_of_flags(mode: str, op_types: Sequence[str]) -> dict[str, str]:
    """What --op_select_implmode and --optypelist_for_implmode set, by "OpType::<type>"."""
    choices = [name + suffix for name in MODES[:2] for suffix in ("", "_for_all")]
    require_known("--op_select_implmode", [mode], choices)
    if mode.endswith("_for_all"):
        op_types = ["Gelu"]
    return {f"OpType::{name}": mode.removesuffix("_for_all") for name in op_types}


def read_modes_file(path: PathLike) -> dict[str, str]:
    """An --op_precision_mode file, as modes by node name or by "OpType::<type>"."""
    parser = configparser.ConfigParser(
        delimiters=["="], inline_comment_prefixes=["#"], interpolation=None, default_section=""
    )
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    lines = [line.strip() for line in read_text(path).splitlines()]
    # The older form of the file has types alone, and no section.
    has_sections = any(line.startswith("[") for line in lines)
    try:
        parser.read_file(lines if has_sections else ["[ByOpType]", *lines], str(path))
    except configparser.Error as error:
        number = getattr(error, "lineno", None) or error.errors[0][0]  # type: ignore[attr-defined]
        number -= 0 if has_sections else 1
        repeats = isinstance(
            error, configparser.DuplicateOptionError | configparser.DuplicateSectionError
        )
        cause = "is given twice" if repeats else "is not NAME=MODE under [ByOpType] or [ByNodeName]"
        raise NpuEmuError(f"{path}, line {number}: {lines[number - 1]!r} {cause}") from None
    modes = {}
    for section in parser.sections():
        with blame(str(path)):
            require_known("section", [section], _SECTIONS)
        for key, mode in parser[section].items():
            number = next(
                n for n, line in enumerate(lines, 1) if line.partition("=")[0].strip() == key
            )
            with blame(f"{path}, line {number}"):
                require_known("mode", [mode.lower()], MODES)
            modes[_SECTIONS[section] + key] = mode.lower()
    return modes


def format_modes_file(modes: Collection[tuple[str, str]]) -> str:
    """The text of which `read_modes_file` gives `modes`."""
    lines = []
    for section, prefix in _SECTIONS.items():
        own = [
            (key, mode) for key, mode in sorted(modes) if key.startswith("OpType::") == bool(prefix)
        ]
        lines += [f"[{section}]"] * bool(own)
        lines += [f"{key.removeprefix(prefix)}={mode}" for key, mode in own]
    return "".join(f"{line}\n" for line in lines)
