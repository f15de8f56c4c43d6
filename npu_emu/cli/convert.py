"""npu-emu convert"""

from pathlib import Path

from npu_emu._base.reporting.reports import Listing
from npu_emu.cli.atc import parse_shape
from npu_emu.cli.flags import Common


def convert(
    source: Path,
    output: Path,
    *,
    to: str | None = None,
    to_dtype: str | None = None,
    to_c0: int | None = None,
    to_groups: int = 1,
    format: str | None = None,
    origin_shape: str | None = None,
    origin_format: str | None = None,
    dtype: str | None = None,
    c0: int | None = None,
    groups: int = 1,
    tensor: str | None = None,
    common: Common = Common(),
) -> int:
    """Turn a dump, .npy or raw .bin file from one layout into another.

    Example: `npu-emu convert y.bin y.npy --format NC1HWC0 --origin_shape 1,3,8,8 --dtype fp16`

    Args:
        source: A device dump, or a .npy, .npz, .pb or raw .bin file.
        output: The .npy or .bin file to write.
        to: The format to write; by default the origin format.
        to_dtype: The dtype to write, such as fp16 or bf16.
        to_c0: The C0 to write, if not the usual one.
        to_groups: The groups of the filter to write in FRACTAL_Z.
        format: The format of the source, unless it is plain or a dump.
        origin_shape: The shape that the model knows, as in 1,3,224,224.
        origin_format: The names of those axes; by default NCHW, NCDHW or ND.
        dtype: The dtype of a raw source.
        c0: The C0 of a raw source, if not the usual one.
        groups: The groups of a source that is a filter in FRACTAL_Z.
        tensor: Which tensor of a dump (output:0, input:1), or which array of a .npz file.
    """
    from npu_emu.checks.data.conversion import converted, read_tensor, write_tensor

    common.start(output)
    shape = None if origin_shape is None else parse_shape("--origin_shape", origin_shape)
    given = read_tensor(
        source,
        format,
        shape,
        origin_format=origin_format,
        dtype=dtype,
        c0=c0,
        groups=groups,
        name=tensor,
    )
    result = converted(given, to, to_dtype, to_c0, to_groups)
    write_tensor(output, result)
    files = (source, given), (output, result)
    rows = [{"file": str(path), "tensor": str(held.desc)} for path, held in files]
    notes = []
    if output.suffix.lower() == ".npy" and result.desc.dtype.type.__module__ != "numpy":
        notes.append(
            f"A .npy file cannot name {result.desc.dtype}, so it holds the values widened."
        )
    return common.finish(Listing("convert", {}, "files", rows, notes))
