"""What a command works on: a model file, or an operator with its attributes and operands."""

import ast
import dataclasses
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from cyclopts import Group, Parameter

from npu_emu.cli.flags import ChipFlags, ModelFlags
from npu_emu.errors import NpuEmuError, blame, require, require_known, unknown

if TYPE_CHECKING:
    from npu_emu.layout import Tensor, TensorDesc
    from npu_emu.ops import Op
    from npu_emu.runtime import Model
    from npu_emu.target.numerics import Numerics

_SHAPE = re.compile(r"[(\[]?[\d,x ]*[)\]]?")
_FILE = re.compile(r"(.+?\.(?:npy|npz|pb|bin))(?::(.*))?", re.IGNORECASE)


@Parameter(name="*", group=Group.create_ordered("Operator"))
@dataclass(frozen=True, kw_only=True)
class OpFlags:
    attr: Annotated[list[str], Parameter(show_default=False)] = field(default_factory=list)
    "NAME=VALUE, as in group_size=7 or strides=1,1,2,2. May be repeated."
    operand: Annotated[list[str], Parameter(show_default=False)] = field(default_factory=list)
    """One for each input, in order: a shape to fill with seeded data, a file, or `none`. Add a
    dtype and a format after colons: 2,40,6,7:float16:NC1HWC0, x.npy:NC1HWC0, or for raw device
    data x.bin:2,40,6,7:float16:NC1HWC0. With no operands, small ragged ones are made up."""
    dtype: str = "float32"
    "The dtype of seeded operands that name none."

    def plain_formats(self) -> dict[int, str]:
        """By position, the formats of the operands that name a plain one and no other."""
        from npu_emu.layout import Format

        formats = {name.upper(): format for name, format in Format.__members__.items()}
        found = {}
        for at, text in enumerate(self.operand):
            words = (word.strip().upper() for word in text.split(":")[1:])
            named = [formats[word] for word in words if word in formats]
            if named and not any(format.is_blocked for format in named):
                found[at] = named[-1].name
        return found


class Subject(NamedTuple):
    """`inputs` are arrays by name for a model, and Tensors in order for an operator."""

    target: "Model | Op"
    inputs: Any
    numerics: "Numerics"


def find_subject(
    name: str,
    chip: ChipFlags,
    flags: ModelFlags,
    op_flags: OpFlags,
    default: str = "force_fp16",
    *,
    shapes_suffice: bool = False,
    extremes: bool = False,
) -> Subject:
    """Without --precision_mode, a model runs in `default` and an operator keeps its dtypes.

    With `shapes_suffice`, no data is made up. `extremes` is as for `sample_operands`.
    """
    from npu_emu import ops
    from npu_emu.checks.samples import example_operands, sample_operands
    from npu_emu.ops.core.registry import op_classes

    classes = op_classes()
    bare = name.removeprefix("ops.")
    if bare != name and bare in classes:
        name, classes[bare] = bare, getattr(ops, bare, classes[bare])
    if name not in classes and (Path(name).exists() or not name.isidentifier()):
        require(
            op_flags == OpFlags(),
            "--attr, --operand and --dtype describe an operator; a model takes --input",
        )
        model = flags.load(Path(name), chip, default)
        return Subject(model, flags.sample(model, shapes_suffice=shapes_suffice), model.numerics)
    if name not in classes:
        raise unknown("operator or model file", name, classes)
    for flag, value in vars(flags).items():
        require(
            flag == "seed" or value == getattr(ModelFlags(), flag),
            f"--{flag} is for a model; an operator takes --attr and --operand",
        )
    op = _build(classes[name], op_flags.attr)
    operands = [_operand(text, op_flags.dtype) for text in op_flags.operand]
    inputs: Any = operands or example_operands(op, op_flags.dtype)
    if not shapes_suffice:
        inputs = sample_operands(op, inputs, flags.seed, extremes=extremes)
    numerics = chip.options(flags, "must_keep_origin_dtype").target.numerics
    require_known("op type in the mix list", sorted(numerics.mixlist.op_types), classes)
    return Subject(op, inputs, numerics)


def require_read_formats(op: "Op", inputs: Any, formats: dict[int, str]) -> None:
    """Refuse a plain format, named by position in `formats`, that the kernel does not read."""
    for at, read in enumerate(op.infer(*(x and x.desc for x in inputs)).inputs):
        if read and at in formats and not read.is_plain:
            raise NpuEmuError(
                f"operand {at + 1} is {formats[at]}, but {op.op_type} reads {read.format.name}; "
                f"write {formats[at]}:{read.format.name} to have it converted"
            )


def _build(cls: type["Op"], assignments: list[str]) -> "Op":
    from npu_emu.checks.samples import example_attributes

    fields = {entry.name: entry for entry in dataclasses.fields(cls)}
    attributes = example_attributes(cls)
    for assignment in assignments:
        key, equals, text = map(str.strip, assignment.partition("="))
        require(equals, f"--attr takes NAME=VALUE, not {assignment!r}")
        if key not in fields:
            raise unknown(f"attribute of {cls.__name__}", key, fields)
        attributes[key] = _value(key, text, str(fields[key].type))
    for key, entry in fields.items():
        require(
            key in attributes or entry.default is not entry.default_factory,
            f"{cls.__name__} needs --attr {key}=VALUE",
        )
    return cls(**attributes)


def _value(key: str, text: str, annotation: str) -> Any:
    """A number, a fraction such as 1/16, true or false, a list of those, or a word."""

    def scalar(word: str) -> Any:
        if word.lower() in ("true", "false"):
            return word.lower() == "true"
        top, slash, bottom = word.partition("/")
        try:
            return float(top) / float(bottom) if slash else ast.literal_eval(word)
        except (ValueError, SyntaxError, ZeroDivisionError):
            numeric = re.search(r"\b(int|float|bool)\b", annotation) and "str" not in annotation
            require(not numeric, f"--attr {key} takes numbers, or true or false, not {text!r}")
            return word

    values = tuple(scalar(word.strip()) for word in text.strip("()[]").split(",") if word.strip())
    if re.search(r"Sequence|tuple|list", annotation):
        return values
    require(len(values) == 1, f"--attr {key} takes one value, not {text!r}")
    return values[0]


def _operand(text: str, default_dtype: str) -> "Tensor | TensorDesc | None":
    from npu_emu.checks.data.arrays import read_array, read_raw
    from npu_emu.checks.samples import host_tensor
    from npu_emu.layout import Tensor

    if text.strip().lower() == "none":
        return None
    with blame(f"--operand {text}"):
        file = _FILE.fullmatch(text.strip())
        words = [word.strip() for word in (file[2] or "" if file else text).split(":")]
        if file and not file[1].lower().endswith(".bin"):
            array = read_array(file[1])
            return host_tensor(array, _describe(array.shape, array.dtype, words))
        require(
            words[0] and _SHAPE.fullmatch(words[0]),
            "expected a shape as in 2,40,6,7:float16:NC1HWC0, a .npy file, or FILE.bin:SHAPE",
        )
        desc = _describe(tuple(map(int, re.findall(r"\d+", words[0]))), default_dtype, words[1:])
        data: Any = file and read_raw(file[1], desc)
        return Tensor(data, desc) if file else desc


def _describe(shape: tuple[int, ...], dtype: Any, words: list[str]) -> "TensorDesc":
    """The words are a dtype, an origin format, a device format, c0=N and groups=N, in any order."""
    from npu_emu.layout import Format, TensorDesc
    from npu_emu.layout.formats import as_format
    from npu_emu.layout.tensor import usual_origin
    from npu_emu.target.numerics.dtypes import as_dtype

    options: dict[str, Any] = {"dtype": dtype}
    for word in filter(None, words):
        if number := re.fullmatch(r"(c0|groups)=(\d+)", word.lower()):
            options[number[1]] = int(number[2])
        elif word.upper() in (name.upper() for name in Format.__members__):
            format = as_format(word)
            options["format" if format.is_blocked else "origin_format"] = format
        else:
            try:
                options["dtype"] = as_dtype(word)
            except NpuEmuError:
                raise NpuEmuError(f"{word!r} is no dtype, format, c0=N or groups=N") from None
    options.setdefault("origin_format", usual_origin(options.get("format", Format.ND), len(shape)))
    return TensorDesc(shape, **options)
