"""ATC's implementation modes, which choose between an operator's accurate and fast kernels.

The defaults and the flags' tables are as read from CANN 8.1.
"""

import configparser
from collections.abc import Collection, Sequence

from npu_emu._base.storage import PathLike, read_text
from npu_emu.errors import NpuEmuError, blame, require_known
from npu_emu.target.chips import Chip
from npu_emu.target.kernel_steps import ByMode

MODELLED_MODES = "high_precision", "high_performance"
MODES = (
    *MODELLED_MODES,
    "super_performance",
    "keep_fp16",
    "support_out_of_bound_index",
    "enable_float_32_execution",
    "enable_hi_float_32_execution",
)
_SECTIONS = {"ByOpType": "OpType::", "ByNodeName": ""}

# The operators whose mode can matter, each with the field of `KernelForms` that it chooses from.
_BY_MODE = {
    "AvgPoolV2": "whole_image_pool",
    "Gelu": "gelu",
    "LayerNorm": "layer_norm",
    "Mish": "mish",
    "ReduceMean": "reduce_mean",
    "Sigmoid": "sigmoid",
    "SoftmaxV2": "softmax_in_nz",
    "Sqrt": "sqrt",
    "SquareSumV1": "square_sum",
}
_PRECISE_BY_DEFAULT = "Gelu", "Sigmoid"


def default_mode(op_type: str) -> str:
    """The flag's default is called high_performance, but is a table with exceptions."""
    return "high_precision" if op_type in _PRECISE_BY_DEFAULT else "high_performance"


def high_precision_is_sounder(op_type: str, chip: Chip) -> bool:
    """Whether high_precision gives a device operator a sounder kernel there than its default."""
    if op_type not in _BY_MODE:
        return False
    forms: ByMode[str] = getattr(chip.architecture.forms, _BY_MODE[op_type])
    return forms.high_precision != getattr(forms, default_mode(op_type))


def modes_of_flags(mode: str, op_types: Sequence[str]) -> dict[str, str]:
    """What --op_select_implmode and --optypelist_for_implmode set, by "OpType::<type>".

    Without types, high_precision is for all of them, and high_performance is the default.
    """
    choices = [name + suffix for name in MODELLED_MODES for suffix in ("", "_for_all")]
    require_known("--op_select_implmode", [mode], choices)
    if mode.endswith("_for_all") or (mode == "high_precision" and not op_types):
        op_types = [name for name in _BY_MODE if not mode.startswith(default_mode(name))]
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
