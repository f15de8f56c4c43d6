"""The rules that ATC applies to its flags before it reads the model (CANN 9's sources)."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from npu_emu.target.atc.flags import split_entries
from npu_emu.target.atc.shape_flags import GEAR_FLAGS
from npu_emu.target.chips import Chip

OUTPUT_TYPES = {"float32": "FP32", "float16": "FP16", "uint8": "UINT8", "int8": "INT8"}

_CHOICES = {
    "precision_mode": """force_fp16 force_fp32 cube_fp16in_fp32out allow_fp32_to_fp16
        allow_fp32_to_bf16 must_keep_origin_dtype allow_mix_precision allow_mix_precision_fp16
        allow_mix_precision_bf16""",
    "precision_mode_v2": "fp16 origin cube_fp16in_fp32out mixed_float16 mixed_bfloat16",
    "input_format": "NCHW NCDHW ND",
    "log": "debug info warning error null",
}
_RESOLVED_PATHS = "model", "insert_op_conf", "keep_dtype", "op_precision_mode"
_TYPED_PATHS = "output", "check_report"
_ADVISED_PATHS = "modify_mixlist", "fusion_switch_file"
_NOT_IN_A_PATH = re.compile("[^A-Za-z0-9./_\u4e00-\u9fa5-]")
_RENAME = "use only letters, digits, Chinese characters and . / _ -"


class Breach(NamedTuple):
    """A broken rule. ATC stops at one that `is_fatal`, and prints `code` if that is known."""

    flag: str
    message: str
    cure: str
    code: str = "E10001"
    is_fatal: bool = True


def is_plain_path(path: str | Path) -> bool:
    return not _NOT_IN_A_PATH.search(str(path))


def spelling_breaches(flags: Mapping[str, str], chip: Chip) -> Iterator[Breach]:
    """`flags` has the text of each by its name."""
    for flag, words in _CHOICES.items():
        if flag in flags and flags[flag] not in words.split():
            cure, code = (
                f"use one of {', '.join(words.split())}",
                "E10010" if flag == "log" else "E10001",
            )
            yield Breach(flag, f"ATC does not take --{flag}={flags[flag]}", cure, code)
    if "auto_tune_mode" in flags:
        yield Breach("auto_tune_mode", "ATC refuses --auto_tune_mode", "leave it out")
    for flag, code in (("dynamic_batch_size", "E10003"), ("dynamic_dims", "E10001")):
        if " " in flags.get(flag, ""):
            yield Breach(flag, f"--{flag} takes no spaces", "remove them", code)
    for flag in ("input_shape", *GEAR_FLAGS):
        if not all(entry.rpartition(":")[2].isascii() for entry in flags.get(flag, "").split(";")):
            yield Breach(flag, f"--{flag} takes only ASCII digits and punctuation", "retype it")
    if "input_shape_range" in flags and (gears := [flag for flag in GEAR_FLAGS if flag in flags]):
        message = f"--{gears[0]} excludes --input_shape_range"
        yield Breach("input_shape_range", message, "give the -1 in --input_shape", "E10009")
    if "allow_hf32" in flags and not chip.architecture.takes_hf32_flag:
        message = f"the guide does not give {chip.name} --allow_hf32"
        yield Breach("allow_hf32", message, "leave it out", "", is_fatal=False)
    yield from _output_type_breaches(flags)


def _output_type_breaches(flags: Mapping[str, str]) -> Iterator[Breach]:
    listed = split_entries(flags.get("out_nodes", ""))
    for name, _, dtype in (e.rpartition(":") for e in split_entries(flags.get("output_type", ""))):
        if dtype not in OUTPUT_TYPES.values():
            cure = f"use {', '.join(OUTPUT_TYPES.values())}, or end the model with a Cast"
            yield Breach("output_type", f"ATC does not take {dtype} in --output_type", cure)
        if name and not (name in listed and ":" in name):
            message = f"--output_type names {name}, which is no NODE:INDEX in --out_nodes"
            yield Breach("output_type", message, "list it so in both flags")


def path_breaches(flags: Mapping[str, str]) -> Iterator[Breach]:
    """The folders above a file may differ on the machine where ATC runs."""
    for flag in filter(flags.__contains__, (*_RESOLVED_PATHS, *_TYPED_PATHS, *_ADVISED_PATHS)):
        typed = flags[flag]
        whole = os.path.realpath(typed) if flag in _RESOLVED_PATHS else typed
        own = typed if flag in _TYPED_PATHS else Path(typed).name
        if found := _NOT_IN_A_PATH.search(own) or _NOT_IN_A_PATH.search(whole):
            is_fatal = not (is_plain_path(own) or flag in _ADVISED_PATHS)
            message = f"ATC refuses {found[0]!r} in the path of --{flag}, {whole}"
            yield Breach(flag, message, _RENAME, is_fatal=is_fatal)
    if flags.get("output", "").endswith("/"):
        yield Breach("output", "--output is a folder", "add the name of the file", "E10022")
