"""The flags that several commands share, and what they stand for."""

import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Parameter

from npu_emu._base.plugins import run_plugin
from npu_emu._base.reporting.reports import Report, print_blocks
from npu_emu._base.storage import expand_home, reserve, write_json
from npu_emu.cli import compile_cache
from npu_emu.cli.fusion_flags import FusionFlags
from npu_emu.errors import require, warn
from npu_emu.target.atc.flags import ALL_FLAGS
from npu_emu.target.atc.keywords import FUSION_FLAGS
from npu_emu.target.chips import DEFAULT_SOC

if TYPE_CHECKING:
    from npu_emu.frontend.options import Options
    from npu_emu.runtime import Model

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

    def options(
        self, model_flags: "ModelFlags", default: str = "force_fp16", **typed: str
    ) -> "Options":
        """`default` is the precision mode, and `typed` has further flags of ATC's."""
        from npu_emu.checks.data.datasets import protect_samples
        from npu_emu.frontend.options import Options

        for entry in model_flags.input:  # A report may be written although the model does not load.
            for text in filter(None, {entry, entry.partition("=")[2]}):
                protect_samples(Path(expand_home(text)))
        given = asdict(self) | asdict(model_flags)
        given |= given.pop("fusion_flags")
        require(
            not (self.allow_hf32 and self.hf32),
            "--hf32 and --allow_hf32 exclude each other; give one",
        )
        require(
            given["fusion"] is not False or not any(given[flag] for flag in FUSION_FLAGS),
            "--fusion=false leaves no pass to switch",
        )
        return Options.from_flags(
            {flag: str(x) for flag, x in given.items() if flag in ALL_FLAGS and x not in (None, "")}
            | typed,
            precision=default,
            saturate=self.saturate or None,
            hf32_conv=self.hf32 in (None, "conv", "both"),
            hf32_matmul=self.hf32 in ("matmul", "both"),
            **{key: given[key] for key in ("strict", "seed", "rotated_roi_format", "fusion")},
        )


@Parameter(name="*", group=_MODEL)
@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    input: Annotated[list[str], Parameter(show_default=False)] = field(default_factory=list)
    "NAME=FILE, as .npy, .npz, .pb or raw .bin. May be repeated. With none, inputs are random."
    input_shape: str | None = None
    'The shapes of inputs, as in "a:1,3,224,224;b:-1,1~77". A -1 is a gear, or else any size.'
    input_shape_range: Annotated[str | None, Parameter(show=False)] = None
    input_format: str | None = None
    "NCHW, NCDHW or ND. It tells --dynamic_image_size where H and W are, and moves no data."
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
        from npu_emu.runtime.loading import load_with
        from npu_emu.target.atc.command_rules import spelling_breaches

        options = chip.options(self, default)
        typed = {flag: text for flag, text in options.typed.items() if text != "reference"}
        for breach in spelling_breaches(typed, options.chip):
            warn(f"{breach.message}; {breach.cure}")
        return load_with(path, options)

    def draws(self, model: "Model") -> bool:
        """Whether the inputs are made up."""
        return bool(model.compiler.inputs) and not self.input

    def samples(self, model: "Model", shapes_suffice: bool = False) -> list[dict[str, Any]]:
        """Where shapes suffice, nothing is drawn, and a ShapeDtypeStruct stands for each input."""
        from npu_emu.checks.data.inputs import placeholders, random_sample, read_samples
        from npu_emu.frontend.entry import example_inputs
        from npu_emu.runtime.inputs import by_name

        if not self.draws(model):
            accepted = model.compiler.accepted_inputs
            return [by_name(accepted, sample) for sample in read_samples(accepted, self.input)]
        declared = model.compiler.inputs
        examples = example_inputs(declared, model.compiler.source.shapes)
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
