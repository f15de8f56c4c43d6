"""The flags that turn folders and images into a data set."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cyclopts import Group, Parameter

from npu_emu._base.storage import expand_home
from npu_emu.cli.flags import ModelFlags
from npu_emu.errors import NpuEmuError, require

if TYPE_CHECKING:
    from npu_emu.checks.data.datasets import Dataset
    from npu_emu.checks.data.images import Preprocess
    from npu_emu.runtime import Model


@Parameter(name="*", group=Group.create_ordered("Images"))
@dataclass(frozen=True, kw_only=True)
class ImageFlags:
    mean: str | None = None
    "Taken from pixels of 0 to 255: one number, or three, as in 123.675,116.28,103.53."
    scale: str | None = None
    "What pixels are then multiplied by: one number or three, as in 1/255."
    channels: Literal["RGB", "BGR"] | None = None
    "The order of the colours that the model takes; RGB by default."
    resize: Literal["stretch", "crop", "letterbox"] | None = None
    "How an image gets the model's size, or that of --input_shape; stretch by default."

    def preprocess(self) -> "Preprocess | None":
        from npu_emu.checks.data.images import Preprocess

        if self == ImageFlags():
            return None
        return Preprocess(
            mean=_numbers("--mean", self.mean or "0"),
            scale=_numbers("--scale", self.scale) if self.scale else None,
            channels=self.channels or "RGB",
            resize=self.resize or "stretch",
        )


def open_dataset(model: "Model", flags: ModelFlags, images: ImageFlags) -> "Dataset":
    """--input is a folder, NAME=FOLDER for each input, or files as for any command."""
    from npu_emu.checks.data.datasets import Dataset
    from npu_emu.checks.data.images import IMAGE_SUFFIXES

    declared, preprocess = model.compiler.accepted_inputs, images.preprocess()
    entries = [_entry(text, [entry.name for entry in declared]) for text in flags.input]
    names, paths = [name for name, _ in entries], [path for _, path in entries]
    has_folder = any(path.is_dir() for path in paths)
    has_one_input = len(model.input_names) == 1 and {*names} <= {None, *model.input_names}
    if has_one_input and len(paths) > 1 and not has_folder and all(map(Path.exists, paths)):
        return Dataset(declared, paths, preprocess)
    if not has_folder and not any(path.suffix.lower() in IMAGE_SUFFIXES for path in paths):
        require(
            preprocess is None or (flags.insert_op_conf and not images.resize),
            "--mean, --scale, --channels and --resize are for images",
        )
        return Dataset(declared, flags.samples(model), preprocess, is_random=flags.draws(model))
    if names == [None]:
        return Dataset(declared, paths[0], preprocess)
    require(
        None not in names and len(set(names)) == len(names),
        "give one folder, or --input NAME=PATH once for each input",
    )
    return Dataset(declared, dict(entries), preprocess)


def _entry(text: str, input_names: list[str]) -> tuple[str | None, Path]:
    name = max((name for name in input_names if text.startswith(f"{name}=")), key=len, default=None)
    return name, Path(expand_home(text if name is None else text.removeprefix(f"{name}=")))


def _numbers(flag: str, text: str) -> list[float]:
    def number(part: str) -> float:
        numerator, _, denominator = part.partition("/")
        return float(Fraction(numerator) / Fraction(denominator or 1))

    try:
        return list(map(number, text.strip("[]() ").replace(",", " ").split()))
    except (ValueError, ArithmeticError):
        raise NpuEmuError(f"{flag} takes numbers such as 0.5 or 1/255, not {text!r}") from None
