"""npu-emu kernel"""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from npu_emu._base.plugins import function_in_file
from npu_emu._base.storage import protect, read_json, scratch_folder
from npu_emu.cli.flags import ChipFlags, Common, ModelFlags
from npu_emu.cli.subject import OpFlags, find_subject
from npu_emu.errors import require

if TYPE_CHECKING:
    from npu_emu.aicore.launch import Kernel


def kernel(
    file: Path,
    *,
    entry: str | None = None,
    op: str | None = None,
    golden: Path | None = None,
    arg: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None,
    blocks: int = 1,
    auto_sync: bool = True,
    define: list[str] | None = None,
    include: list[Path] | None = None,
    intermediates: str | None = None,
    standard: Literal["A", "B", "C"] | None = None,
    trace: Path | None = None,
    seed: int = 0,
    operator: OpFlags = OpFlags(),
    chip: ChipFlags = ChipFlags(),
    common: Common = Common(),
) -> int:
    """Run your kernel on an emulated AI Core, for its results, its faults and its time.

    Example: `npu-emu kernel rows.cpp --entry softmax --op SoftmaxV2 --operand 64,1000:float16
    --arg 64 --arg 1000 --blocks 8`

    Args:
        file: An Ascend C file, or a Python file.
        entry: The kernel's name. A file with only one needs none.
        op: The operator that judges it, on the tensors of --operand, in plain layouts unless those
            name another.
        golden: A golden folder to run it on, in place of that.
        arg: The next argument after the inputs and outputs: a number, workspace:BYTES, null, or a
            tiling struct in a .json or .bin file. If one names a tensor, such as input_x, dy_y or
            gradient_x, they are all the arguments.
        blocks: How many blocks are launched.
        auto_sync: Whether the compiler inserts the sync that it can.
        define: NAME=VALUE for the preprocessor. May be repeated.
        include: A folder of headers, or a header to read first. May be repeated.
        intermediates: What your kernel holds in 16 bits, as for `golden`.
        standard: Let this acceptance standard of Huawei's judge the results.
        trace: Write the timeline of every core to this JSON file, which Perfetto opens.
        seed: The seed of the operands' data.
    """
    from npu_emu.checks.golden.kernels import check_kernel

    require(
        bool(op) != bool(golden), "give either --op NAME or --golden FOLDER, to judge the kernel by"
    )
    require(
        op or (operator == OpFlags() and not intermediates), "a golden folder has its own operands"
    )
    common.start(trace)
    loaded, arguments = (
        _load(file, entry, define or [], include or []),
        list(map(_argument, arg or ())),
    )
    with ExitStack() as stack:
        if op:
            golden = stack.enter_context(scratch_folder())
            has_gradients = any(str(x).startswith(("dy_", "gradient_")) for x in arguments)
            _write_golden(op, golden, operator, chip, seed, has_gradients, intermediates)
        assert golden
        soc = chip.options(ModelFlags()).chip
        report = check_kernel(
            loaded, golden, arguments, standard, blocks=blocks, soc=soc, auto_sync=auto_sync
        )
    if trace:
        report.run.save_trace(trace)
    return common.finish(report)


def _load(file: Path, entry: str | None, defines: list[str], include: list[Path]) -> "Kernel":
    from npu_emu import aicore

    if file.suffix.lower() != ".py":
        macros = {name: value or 1 for name, _, value in (text.partition("=") for text in defines)}
        return aicore.load(file, entry, defines=macros, include=include)
    require(not (defines or include), "--define and --include are for Ascend C files")
    return function_in_file(file, entry)


def _argument(text: str) -> Any:
    from npu_emu.layout import TensorDesc

    for number in int, float:
        with suppress(ValueError):
            return number(text)
    word, _, size = text.partition(":")
    if word == "workspace":
        require(size.isdecimal(), "a workspace has a size in bytes, as in workspace:4096")
        return TensorDesc((int(size),), "uint8")
    if text.lower().endswith(".json"):
        require(isinstance(struct := read_json(text), dict), f"{text} must hold the fields by name")
        return struct
    if text.lower().endswith(".bin") and Path(text).is_file():
        protect(Path(text))
        return Path(text).read_bytes()
    return None if text == "null" else text.removesuffix(".bin")


def _write_golden(
    name: str,
    folder: Path,
    operator: OpFlags,
    chip: ChipFlags,
    seed: int,
    gradients: bool,
    intermediates: str | None,
) -> None:
    from npu_emu.checks.golden import write_golden
    from npu_emu.ops import Op

    op, inputs, numerics = find_subject(name, chip, ModelFlags(seed=seed), operator, extremes=True)
    require(isinstance(op, Op), "--op names an operator; for a model, write a golden folder")
    plain = [at for at, x in enumerate(inputs) if x and x.desc.is_plain]
    write_golden(
        op,
        inputs,
        folder,
        numerics=numerics,
        gradients=gradients,
        seed=seed,
        intermediates=intermediates,
        keep_layout=plain,
    )
