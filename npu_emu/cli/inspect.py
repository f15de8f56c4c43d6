"""npu-emu inspect"""

from pathlib import Path

from npu_emu._base.reporting.reports import Listing
from npu_emu.cli.flags import ChipFlags, Common, ModelFlags
from npu_emu.errors import NpuEmuError


def inspect(
    model: Path,
    *,
    chip: ChipFlags = ChipFlags(),
    flags: ModelFlags = ModelFlags(),
    common: Common = Common(),
) -> int:
    """Show a model as the device holds it, or all its unsupported nodes.

    Example: `npu-emu inspect model.onnx --input_shape "x:1,3,224,224"`

    Args:
        model: The ONNX file.
    """
    from npu_emu.frontend.reading import UnsupportedNodes

    common.start()
    try:
        loaded = flags.load(model, chip)
    except UnsupportedNodes as error:
        if common.json:
            rows = [{"type": kind, "nodes": names} for kind, names in error.nodes.items()]
            Listing("unsupported", {"model": model}, "unsupported", rows).save(common.json)
        raise
    try:
        graph = loaded.lower(flags.sample(loaded, shapes_suffice=True))
    except NpuEmuError:  # A size may be open, or depend on data.
        if not flags.draws(loaded):
            raise
        graph = loaded.lower(flags.sample(loaded))
    return common.finish(graph)
