"""How a model is converted: the one set of options of every function and command."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import DTypeLike

from npu_emu._base.arguments import (
    as_flag,
    as_integer,
    as_names,
    as_path,
    require_type,
    wrong_argument,
)
from npu_emu._base.storage import PathLike, shell_word
from npu_emu.compiler.passes import Target
from npu_emu.errors import atc_requires, blame, require, require_known
from npu_emu.target.atc import fusions
from npu_emu.target.atc.aipp_file import AippBlock, read_aipp_file
from npu_emu.target.atc.command_rules import OUTPUT_TYPES
from npu_emu.target.atc.custom_dtypes import read_custom_dtypes
from npu_emu.target.atc.implementation_modes import MODES, format_modes_file
from npu_emu.target.atc.keywords import FUSION_FLAGS, MODE_FLAGS, keywords_of
from npu_emu.target.atc.shape_flags import (
    ANY_SIZE,
    GEAR_FLAGS,
    format_input_shape,
    parse_gears,
    parse_input_shape,
)
from npu_emu.target.chips import DEFAULT_SOC, Chip
from npu_emu.target.numerics import REFERENCE, Numerics
from npu_emu.target.numerics.dtypes import as_dtype

_TEXTS = "input_shape", "input_format", *GEAR_FLAGS
_LARGEST_EXTENT = 10**18 - 1


class Keywords(TypedDict, total=False):
    """The keyword-only options. `load` says what each means."""

    outputs: Sequence[str] | None
    output_dtype: DTypeLike | Mapping[str, DTypeLike] | None
    mixlist: Mapping[str, Mapping[str, Sequence[str]]] | None
    weight_clip: bool
    saturate: bool | None
    hf32_conv: bool
    hf32_matmul: bool
    rotated_roi_format: Literal["NCHW", "NHWC"] | None
    fusion: bool | PathLike | Mapping[str, bool] | None
    implementation_modes: Mapping[str, str] | None
    aipp: PathLike | None
    customize_dtypes: PathLike | None
    input_fp16_nodes: Sequence[str]
    input_shape: str | None
    input_shapes: Mapping[str, Sequence[int | None]] | None
    input_format: str | None
    dynamic_batch_size: str | None
    dynamic_image_size: str | None
    dynamic_dims: str | None
    seed: int


class AllKeywords(Keywords, total=False):
    """With those that `load` also takes by position."""

    keep_dtype: Iterable[str]
    strict: bool


@dataclass(frozen=True)
class Options:
    """The options, checked, and with their files read.

    Attributes:
        target: what the graph is lowered for.
        output_dtype: one dtype for all outputs, or (output, dtype) pairs.
        typed: the flags that the user wrote in ATC's own words. Those of the shapes are read from
            here once the model's inputs are known.
    """

    target: Target = field(default=Target(REFERENCE))
    strict: bool = False
    outputs: tuple[str, ...] | None = None
    output_dtype: np.dtype | tuple[tuple[str, np.dtype], ...] | None = None
    rotated_roi_format: Literal["NCHW", "NHWC"] | None = None
    seed: int = 0
    fp16_inputs: tuple[str, ...] = ()
    aipp: tuple[AippBlock, ...] = field(default=(), compare=False)
    typed: Mapping[str, str] = field(default_factory=dict, compare=False)

    @classmethod
    def from_keywords(
        cls,
        soc: str | Chip = DEFAULT_SOC,
        precision: str = "force_fp16",
        **given: Unpack[AllKeywords],
    ) -> Self:
        require_known("option", given, AllKeywords.__annotations__)
        numerics = Numerics(
            soc,
            precision,
            saturate=given.get("saturate"),
            hf32_conv=given.get("hf32_conv", True),
            hf32_matmul=given.get("hf32_matmul", False),
            mixlist=given.get("mixlist"),
        )
        atc_requires(
            not numerics.mixlist.changes or "mix" in numerics.precision,
            f"--modify_mixlist needs a mixed precision mode, not {precision} (E10001)",
        )
        roi_format, typed = given.get("rotated_roi_format"), _typed_flags(given)
        require_known("rotated_roi_format", [roi_format or "NCHW"], ["NCHW", "NHWC"])
        custom, aipp = typed.get("customize_dtypes"), typed.get("insert_op_conf")
        target = Target(
            numerics,
            frozenset(as_names("keep_dtype", given.get("keep_dtype"))),
            as_flag("weight_clip", given.get("weight_clip", True)),
            fusions=_fusions(given.get("fusion"), numerics),
            implementation_modes=_modes(given.get("implementation_modes")),
            custom_dtypes=read_custom_dtypes(Path(custom)) if custom else (),
        )
        return cls(
            target,
            as_flag("strict", given.get("strict", False)),
            tuple(filter(None, as_names("outputs", given.get("outputs")))) or None,
            _output_dtypes(given.get("output_dtype")),
            roi_format,
            as_integer("seed", given.get("seed", 0), 0),
            tuple(as_names("input_fp16_nodes", given.get("input_fp16_nodes"))),
            tuple(read_aipp_file(Path(aipp))) if aipp else (),
            typed,
        )

    @classmethod
    def from_flags(cls, flags: Mapping[str, str], **defaults: Any) -> Self:
        """`flags` has the text of ATC's flags by name. `defaults` are further keywords."""
        return replace(cls.from_keywords(**defaults | keywords_of(flags)), typed=dict(flags))

    @property
    def chip(self) -> Chip:
        return self.target.numerics.chip

    def whole(self) -> Self:
        """For a model that is run as its file has it, and so gives every output in its dtype."""
        return replace(self, outputs=None, output_dtype=None, strict=False)

    def retyped(self, **flags: str | None) -> Self:
        """With other texts for these flags, or with none."""
        merged = {**self.typed, **flags}
        return replace(self, typed={flag: text for flag, text in merged.items() if text})

    def atc_flags(self, stem: PathLike) -> tuple[dict[str, str], dict[Path, str]]:
        """The flags that say the same to ATC, and the files that they need, named after `stem`."""
        target, typed, files = self.target, self.typed, {}

        def as_typed(*flags: str) -> dict[str, str]:
            return {flag: typed[flag] for flag in flags if flag in typed}

        def file(flag: str, suffix: str, text: str, *others: str) -> dict[str, str]:
            if as_typed(flag, *others) or not text:
                return as_typed(flag, *others)
            files[path := Path(f"{stem}_{suffix}")] = text
            return {flag: str(path)}

        numerics, mixlist = target.numerics, target.numerics.mixlist.to_mapping()
        shapes = ";".join(as_typed("input_shape", "input_shape_range").values())
        flags = {
            "soc_version": numerics.chip.name,
            "precision_mode": str(numerics.precision),
            "input_shape": format_input_shape(parse_input_shape(shapes)),
            "input_format": typed.get("input_format", "").strip().upper(),
            **{flag: _gears(flag, text) for flag, text in as_typed(*GEAR_FLAGS).items()},
            "input_fp16_nodes": ";".join(self.fp16_inputs),
            "out_nodes": ";".join(self.outputs or ()),
            "output_type": _output_type(self.output_dtype),
            "is_weight_clip": "" if target.weight_clip else "0",
            "allow_hf32": _allow_hf32(numerics),
            **as_typed("insert_op_conf", "customize_dtypes"),
            **(as_typed(*FUSION_FLAGS) or fusions.flags_for(target.fusions)),
            **file("modify_mixlist", "mixlist.json", json.dumps(mixlist) if mixlist else ""),
            **file(
                "op_precision_mode",
                "modes.ini",
                format_modes_file(target.implementation_modes),
                *MODE_FLAGS,
            ),
            **file(
                "keep_dtype", "keep_dtype.cfg", "".join(f"{n}\n" for n in sorted(target.keep_dtype))
            ),
        }
        return {flag: text for flag, text in flags.items() if text}, files

    def atc_command(self, model: PathLike) -> str:
        """The command that converts the file `model`, for a POSIX shell."""
        stem = Path(model).with_suffix("")
        paths = {
            "framework": "5",
            "model": str(model),
            "output": self.typed.get("output", str(stem)),
        }
        flags = paths | self.atc_flags(stem)[0]
        return " ".join(["atc", *(f"--{flag}={shell_word(text)}" for flag, text in flags.items())])


def _typed_flags(given: Mapping[str, Any]) -> dict[str, str]:
    for flag in _TEXTS:
        require_type(flag, given.get(flag), str | None, f"the text of ATC's --{flag}")
    typed = {flag: given[flag] for flag in _TEXTS if given.get(flag)}
    require_type("input_shapes", given.get("input_shapes"), Mapping | None, "shapes by input name")
    if shapes := given.get("input_shapes"):
        require("input_shape" not in typed, "give input_shape or input_shapes, and not both")
        typed["input_shape"] = format_input_shape({n: _shape(n, shapes[n]) for n in shapes})
    for flag, key in (("insert_op_conf", "aipp"), ("customize_dtypes", "customize_dtypes")):
        if given.get(key) is not None:
            typed[flag] = str(as_path(key, given[key]))
    if isinstance(given.get("fusion"), str | os.PathLike):
        typed["fusion_switch_file"] = str(given["fusion"])
    return typed


def _shape(name: str, shape: Any) -> tuple[Any, ...]:
    argument = f"input_shapes[{name!r}]"
    require_type(argument, shape, list | tuple, "a list of sizes")
    sizes = [-1 if size is None else as_integer(argument, size, -1) for size in shape]
    if max(sizes, default=0) > _LARGEST_EXTENT:
        raise wrong_argument(argument, "sizes that fit 64 bits", shape)
    return tuple(ANY_SIZE if size == -1 else size for size in sizes)


def _fusions(fusion: Any, numerics: Numerics) -> frozenset[str]:
    """The names of the passes that are on."""
    if isinstance(fusion, str | os.PathLike):
        with blame("fusion"):
            return fusions.enabled_passes(fusions.read_switch_file(fusion))
    if isinstance(fusion, Mapping):
        names = as_names("fusion", fusion)
        return fusions.enabled_passes((None, n, as_flag("fusion", fusion[n])) for n in names)
    is_on = not numerics.is_reference if fusion is None else as_flag("fusion", fusion)
    return fusions.ALL_PASSES if is_on else frozenset()


def _modes(modes: Any) -> frozenset[tuple[str, str]]:
    require_type("implementation_modes", modes, Mapping | None, "modes by node name or op type")
    pairs = {name: modes[name] for name in as_names("implementation_modes", modes)}
    require_known("implementation mode", pairs.values(), MODES)
    return frozenset(pairs.items())


@blame("output_dtype")
def _output_dtypes(given: Any) -> np.dtype | tuple[tuple[str, np.dtype], ...] | None:
    if isinstance(given, Mapping):
        return tuple((name, as_dtype(dtype)) for name, dtype in given.items())
    return None if given is None else as_dtype(given)


def _output_type(dtypes: np.dtype | tuple[tuple[str, np.dtype], ...] | None) -> str:
    def word(dtype: np.dtype) -> str:
        return OUTPUT_TYPES.get(dtype.name, dtype.name.upper())

    if isinstance(dtypes, np.dtype):
        return word(dtypes)
    return ";".join(f"{name}:{word(dtype)}" for name, dtype in dtypes or ())


def _gears(flag: str, text: str) -> str:
    between = "," if flag == "dynamic_batch_size" else ";"
    return between.join(",".join(map(str, gear)) for gear in parse_gears(flag, text))


def _allow_hf32(numerics: Numerics) -> str:
    usual = Numerics(numerics.chip, numerics.precision)
    return "true" if numerics.hf32_matmul else "false" * (usual.hf32_conv > numerics.hf32_conv)
