"""`check_conversion`, and the checks of its arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

from npu_emu._base.arguments import as_integer, require_type, wrong_argument
from npu_emu.frontend.onnx_io.file import ModelLike, read_proto
from npu_emu.frontend.precheck.inspection import find_all
from npu_emu.frontend.precheck.report import ConversionReport
from npu_emu.target.chips import DEFAULT_SOC, Chip, find_chip

_LARGEST_EXTENT = 2**63 - 1


def check_conversion(
    model: ModelLike,
    soc: str | Chip = DEFAULT_SOC,
    *,
    input_shapes: Mapping[str, Sequence[int | None]] | None = None,
) -> ConversionReport:
    """List what ATC would refuse, silently change or run on the AI CPU.

    It needs no input data, compiles nothing and reads no external data. The model need not be
    one that `load` can run.

    Args:
        model: a path or an `onnx.ModelProto`.
        soc: a --soc_version name.
        input_shapes: shapes by input name, as --input_shape gives them. They replace those of
            the file. None or -1 keeps a dimension dynamic.

    Returns:
        A report with `ok`, which says that there is no error, and `findings`.

    Examples:
        >>> import onnx.parser, npu_emu as npu
        >>> network = onnx.parser.parse_model('''
        ...     <ir_version: 8, opset_import: ["": 17]>
        ...     rectify (float[batch, 8] x) => (float[batch, 8] y) { y = Relu(x) }
        ... ''')
        >>> npu.check_conversion(network, "Ascend310P3", input_shapes={"x": (4, 8)}).ok
        True
    """
    chip, shapes = find_chip(soc), as_input_shapes(input_shapes)
    return ConversionReport(chip.name, tuple(find_all(read_proto(model), chip, shapes)))


def as_input_shapes(given: Any) -> dict[str, tuple[int | None, ...]]:
    require_type("input_shapes", given, Mapping | None, "shapes by input name")
    return {name: _as_shape(name, shape) for name, shape in (given or {}).items()}


def _as_shape(name: str, shape: Any) -> tuple[int | None, ...]:
    argument = f"input_shapes[{name!r}]"
    require_type(argument, shape, list | tuple, "a list of sizes")
    sizes = [-1 if size is None else as_integer(argument, size, -1) for size in shape]
    if max(sizes, default=0) > _LARGEST_EXTENT:
        raise wrong_argument(argument, "sizes that fit 64 bits", shape)
    return tuple(None if size == -1 else size for size in sizes)
