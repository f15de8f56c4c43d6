"""Turns the text of ATC's flags into the keywords of `load`."""

from collections.abc import Mapping
from typing import Any

from npu_emu._base.storage import read_json, read_text
from npu_emu.errors import atc_requires, blame, require_known, warn
from npu_emu.target.atc import fusions
from npu_emu.target.atc.flags import split_entries
from npu_emu.target.atc.implementation_modes import modes_of_flags, read_modes_file

FUSION_FLAGS = "fusion_switch_file", "optimization_switch", "oo_level"
MODE_FLAGS = "op_select_implmode", "optypelist_for_implmode"


def keywords_of(flags: Mapping[str, str]) -> dict[str, Any]:
    """One keyword for each option that `flags` set, but for the shapes, which stay text."""
    atc_requires(
        not {"precision_mode", "precision_mode_v2"} <= flags.keys(),
        "--precision_mode and --precision_mode_v2 exclude each other; give one (E10056)",
    )
    precision = flags.get("precision_mode") or flags.get("precision_mode_v2")
    atc_requires(
        "modify_mixlist" not in flags or "mix" in (precision or "").lower(),
        f"--modify_mixlist needs a mixed precision mode, not {precision or 'the default'} (E10001)",
    )
    hf32 = flags["allow_hf32"] == "true" if "allow_hf32" in flags else None
    lines = read_text(flags["keep_dtype"]).splitlines() if "keep_dtype" in flags else ()
    keywords = {
        "soc": flags.get("soc_version"),
        "precision": precision,
        "hf32_conv": hf32,
        "hf32_matmul": hf32,
        "mixlist": read_json(flags["modify_mixlist"]) if "modify_mixlist" in flags else None,
        "keep_dtype": [line.strip() for line in lines if line.strip()],
        "weight_clip": flags.get("is_weight_clip") != "0",
        "outputs": split_entries(flags.get("out_nodes", "")),
        "output_dtype": _output_dtype(flags.get("output_type", "")),
        "input_fp16_nodes": split_entries(flags.get("input_fp16_nodes", "")),
        "aipp": flags.get("insert_op_conf"),
        "customize_dtypes": flags.get("customize_dtypes"),
        "fusion": _switches(flags) if flags.keys() & FUSION_FLAGS else None,
        "implementation_modes": _implementation_modes(flags),
    }
    return {key: value for key, value in keywords.items() if value is not None}


def _output_dtype(text: str) -> str | dict[str, str] | None:
    entries = [entry.rpartition(":") for entry in split_entries(text)]
    if len(entries) == 1 and not entries[0][0]:
        return entries[0][2]
    return {name: dtype for name, _, dtype in entries} or None


def _switches(flags: Mapping[str, str]) -> dict[str, bool]:
    require_known("--oo_level", [flags.get("oo_level", "O3")], ["O1", "O3"])
    enabled = fusions.UNSWITCHABLE if flags.get("oo_level") == "O1" else fusions.ALL_PASSES
    if path := flags.get("fusion_switch_file"):
        enabled = fusions.enabled_passes(fusions.read_switch_file(path), enabled)
    with blame("--optimization_switch"):
        entries = split_entries(flags.get("optimization_switch", ""))
        enabled = fusions.enabled_passes(map(fusions.parse_switch, entries), enabled)
    return {name: name in enabled for name in fusions.ALL_PASSES}


def _implementation_modes(flags: Mapping[str, str]) -> dict[str, str]:
    mode = flags.get("op_select_implmode")
    op_types = flags.get("optypelist_for_implmode", "").replace(",", " ").split()
    atc_requires(
        mode or not op_types, "--optypelist_for_implmode needs --op_select_implmode (E10001)"
    )
    if path := flags.get("op_precision_mode"):
        if mode:
            warn("--op_precision_mode silences --op_select_implmode, as it does in ATC")
        return read_modes_file(path)
    return modes_of_flags(mode, op_types) if mode else {}
