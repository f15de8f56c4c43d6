"""The flags that several commands share, and what they stand for."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Parameter

from npu_emu._base.reporting.reports import Report, print_blocks
from npu_emu._base.storage import expand_home, read_json, read_text, reserve, write_json
from npu_emu.cli import compile_cache
from npu_emu.cli.fusion_flags import FusionFlags
from npu_emu.cli.plugins import run_plugin
from npu_emu.errors import NpuEmuError, blame, require, warn
from npu_emu.target.atc.flags import OUTPUT_TYPES, split_entries
from npu_emu.target.chips import DEFAULT_SOC

if TYPE_CHECKING:
    from npu_emu.runtime import Model
    from npu_emu.target.numerics import Numerics

_CHIP, _MODEL, _GENERAL = map(Group.create_ordered, ("Chip", "Model", "General"))


@Parameter(name="*", group=_GENERAL)
@dataclass(frozen=True, kw_only=True)
class Common:
    plugin: Annotated[list[Path], Parameter(show_default=False)] = field(default_factory=list)
    "A Python file that registers your own operators and parsers. May be repeated."
    json: Path | None = None
    "Also write the whole report to this JSON file."

    def start(self, *outputs: Path | None) -> None:
        """Call it before anything is loaded, with the other files that the user named to write."""
        for path in filter(None, (*outputs, self.json)):
            reserve(path)
        compile_cache.turn_on()
        for path in self.plugin:
            run_plugin(path)

    def finish(self, report: Report) -> int:
        """Print and save `report`; gives the exit status."""
        try:
            if self.json:
                write_json(self.json, report.to_dict())
        finally:
            print_blocks(report._blocks(), sys.stdout)
        return 0 if getattr(report, "ok", True) else 1


@Parameter(name="*", group=_CHIP)
@dataclass(frozen=True, kw_only=True)
class ChipFlags:
    soc_version: str = DEFAULT_SOC
    "The chip, such as Ascend310P3."
    precision_mode: str | None = None
    "One of ATC's modes (force_fp16 by default), or `reference` for the model's own dtypes."
    precision_mode_v2: str | None = None
    "The same in ATC's newer names, such as fp16 or origin."
    modify_mixlist: Path | None = None
    "A JSON file of changes to the lists of the mixed modes."
    saturate: Annotated[bool, Parameter(show_default=False)] = False
    "Saturate on overflow, also on a chip that has inf and NaN."
    hf32: Literal["conv", "matmul", "both", "off"] | None = None
    "Which fp32 cube operators round their operands to HF32; conv by default."
    allow_hf32: Literal["true", "false"] | None = None
    "ATC's name for --hf32 both or off."

    def numerics(self, default: str = "force_fp16") -> "Numerics":
        from npu_emu.target.numerics import Numerics

        return Numerics(**self.load_options(default))

    def load_options(self, default: str = "force_fp16") -> dict[str, Any]:
        from npu_emu.target.numerics import MixList
        from npu_emu.target.numerics.modes import find_precision

        require(
            not (self.precision_mode and self.precision_mode_v2),
            "--precision_mode and --precision_mode_v2 exclude each other; give one",
        )
        require(
            not (self.allow_hf32 and self.hf32),
            "--hf32 and --allow_hf32 exclude each other; give one",
        )
        hf32 = {"true": "both", "false": "off", None: self.hf32 or "conv"}[self.allow_hf32]
        mixlist = read_json(self.modify_mixlist) if self.modify_mixlist else {}
        with blame(str(self.modify_mixlist)):
            MixList.from_mapping(mixlist)
        precision = self.precision_mode or self.precision_mode_v2 or default
        require(
            not self.modify_mixlist or "mix" in find_precision(precision),
            f"--modify_mixlist needs a mixed precision mode, not {precision}",
        )
        return {
            "soc": self.soc_version,
            "precision": precision,
            "saturate": self.saturate or None,
            "hf32_conv": hf32 in ("conv", "both"),
            "hf32_matmul": hf32 in ("matmul", "both"),
            "mixlist": mixlist,
        }


@Parameter(name="*", group=_MODEL)
@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    input: Annotated[list[str], Parameter(show_default=False)] = field(default_factory=list)
    "NAME=FILE, as .npy, .npz, .pb or raw .bin. May be repeated. With none, inputs are random."
    input_shape: str | None = None
    'The shapes of inputs, as in "a:1,3,224,224;b:-1,1~77". A -1 is a gear, or else any size.'
    input_shape_range: Annotated[str | None, Parameter(show=False)] = None
    input_format: str | None = None
    "NCHW, NHWC or ND. It tells --dynamic_image_size where H and W are, and moves no data."
    dynamic_batch_size: str | None = None
    'The gears of a -1 on axis 0, as in "1,2,4".'
    dynamic_image_size: str | None = None
    'The gears of a -1 on H and W, as in "416,416;832,832".'
    dynamic_dims: str | None = None
    'Gears with one size for each -1, as in "20,1;40,2".'
    input_fp16_nodes: str | None = None
    'Inputs that take fp16, as in "a;b".'
    insert_op_conf: Path | None = None
    "A static AIPP file. Its inputs then take the bytes of images."
    seed: int = 0
    "The seed of random inputs, and of random nodes."
    keep_dtype: Path | None = None
    "A file of nodes that keep the model's dtype, one name or OpType::NAME on each line."
    customize_dtypes: Path | None = None
    "A file of lines such as NAME::InputDtype:float16,float16,OutputDtype:float32."
    is_weight_clip: Literal[0, 1] = 1
    "Whether weights are clamped to the range that they are narrowed to."
    out_nodes: str | None = None
    'End the model at these tensors or node outputs, as in "conv1:0;logits".'
    output_type: str | None = None
    'The dtype of all outputs, as in FP16, or of some, as in "node:0:FP16".'
    rotated_roi_format: Literal["NCHW", "NHWC"] | None = None
    "The layout of a rotated RoIAlign's features, where six RoIs leave it open."
    strict: Annotated[bool, Parameter(show_default=False)] = False
    "Refuse a model in which `check` finds an error."
    fusion_flags: FusionFlags = field(default_factory=FusionFlags)

    def load(self, path: Path, chip: ChipFlags, default: str = "force_fp16") -> "Model":
        from npu_emu.checks.data.datasets import protect_samples
        from npu_emu.runtime import load

        for entry in self.input:  # A report may be written although the model does not load.
            for text in filter(None, {entry, entry.partition("=")[2]}):
                protect_samples(Path(expand_home(text)))
        lines = read_text(self.keep_dtype).splitlines() if self.keep_dtype else []
        try:
            self.require_atc_takes_output_type()
        except NpuEmuError as error:
            warn(str(error))
        shapes = filter(None, (self.input_shape, self.input_shape_range))
        return load(
            path,
            keep_dtype=[line.strip() for line in lines if line.strip()],
            strict=self.strict,
            outputs=split_entries(self.out_nodes) if self.out_nodes else None,
            output_dtype=_output_dtype(self.output_type) if self.output_type else None,
            weight_clip=bool(self.is_weight_clip),
            rotated_roi_format=self.rotated_roi_format,
            aipp=self.insert_op_conf,
            customize_dtypes=self.customize_dtypes,
            input_fp16_nodes=split_entries(self.input_fp16_nodes or ""),
            input_shape=";".join(entry for text in shapes for entry in split_entries(text)),
            input_format=self.input_format,
            dynamic_batch_size=self.dynamic_batch_size,
            dynamic_image_size=self.dynamic_image_size,
            dynamic_dims=self.dynamic_dims,
            seed=self.seed,
            fusion=self.fusion_flags.switches(),
            implementation_modes=self.fusion_flags.implementation_modes(),
            **chip.load_options(default),
        )

    def require_atc_takes_output_type(self) -> None:
        for name, _, dtype in (e.rpartition(":") for e in split_entries(self.output_type or "")):
            with blame("ATC would refuse --output_type"):
                require(dtype in OUTPUT_TYPES, f"{dtype} is none of {', '.join(OUTPUT_TYPES)}")
                is_listed = not name or name in split_entries(self.out_nodes or "")
                require(is_listed, f"{name} is not in --out_nodes")

    def draws(self, model: "Model") -> bool:
        """Whether the inputs are made up."""
        return bool(model.compiler.inputs) and not self.input

    def samples(self, model: "Model", shapes_suffice: bool = False) -> list[dict[str, Any]]:
        """Where shapes suffice, nothing is drawn, and a ShapeDtypeStruct stands for each input."""
        from npu_emu.checks.data.inputs import placeholders, random_sample, read_samples
        from npu_emu.runtime.inputs import by_name, example_inputs

        if not self.draws(model):
            accepted = model.compiler.accepted_inputs
            return [by_name(accepted, sample) for sample in read_samples(accepted, self.input)]
        declared = model.compiler.inputs
        examples = example_inputs(declared, model.compiler.options.frontend.shapes)
        sample = placeholders(examples) if shapes_suffice else random_sample(examples, self.seed)
        shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in sample.items())
        if not shapes_suffice:
            warn(f"no --input is given, so the inputs are random (seed {self.seed}): {shapes}")
        elif any(entry.shape != sample[entry.name].shape for entry in declared):
            warn(f"of the shapes that the model takes, this is for {shapes}")
        return [sample]

    def sample(self, model: "Model", shapes_suffice: bool = False) -> dict[str, Any]:
        first, *others = self.samples(model, shapes_suffice)
        require(not others, "this command takes one sample; give each input once")
        return first


def _output_dtype(text: str) -> str | dict[str, str]:
    entries = [entry.rpartition(":") for entry in split_entries(text)]
    if len(entries) == 1 and not entries[0][0]:
        return entries[0][2]
    return {name: dtype for name, _, dtype in entries}
