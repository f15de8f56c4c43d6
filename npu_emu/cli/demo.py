"""npu-emu demo"""

import sys
from pathlib import Path
from typing import Any

from npu_emu._base.reporting.reports import Block, Table, Verdict, print_blocks
from npu_emu._base.storage import document, shell_word, staged_folder, write_json
from npu_emu.cli.flags import Common
from npu_emu.target.chips import DEFAULT_SOC

_TILED_NODES = ("backbone/conv1", "backbone/conv2", "rfcn/pool", "diamond/align", "diamond/vote")


def demo(
    *, soc_version: str = DEFAULT_SOC, output: Path | None = None, common: Common = Common()
) -> int:
    """Emulate a small detector, check a tiling of it, and mend what fp16 breaks in it.

    Example: `npu-emu demo --output demo/`

    Args:
        soc_version: The chip.
        output: A folder for the model and its input, to try the other commands on.
    """
    import npu_emu as npu
    from npu_emu.checks.data.arrays import write_npy
    from npu_emu.demo import CLASSES, inputs, sizing_detector

    common.start()
    network, image = sizing_detector(), inputs()
    model = npu.load(network, soc_version)
    if output:
        with staged_folder(output) as scratch:
            (scratch / "detector.onnx").write_bytes(network.SerializeToString())
            write_npy(scratch / "image.npy", image["image"])
    _show(f"1. Emulating a two-stage detector of coloured rectangles on {model.numerics}")
    outputs = model(image)
    found = [
        [
            CLASSES[scores.argmax()],
            float(scores.max()),
            box.round().astype(int).tolist(),
            float(size),
        ]
        for box, scores, size in zip(outputs["boxes"], outputs["scores"], outputs["sizes"])
        if scores.argmax()
    ]
    _show(Table("", ["class", "score", "box", "size in the photo"], found))

    _show("2. Cutting the main nodes into three tiles, to check them against the whole run")
    tiling = npu.check_tiling(model, image, tiles=3, nodes=_TILED_NODES)
    _show(*(block for block in tiling._blocks() if isinstance(block, Verdict)))

    _show("3. Those sizes look wrong. Comparing each node with the model's own float32")
    comparison = npu.compare(model, image)
    _show(*comparison._summary(most=3))
    kept = npu.suggest_keep_dtype(model, image)
    mended = npu.compare(npu.load(network, soc_version, keep_dtype=kept), image)
    _show(f"4. The fix is to keep {' and '.join(kept)} in float32 (ATC's --keep_dtype)")
    _show(mended._verdict())

    if output:
        _show(f"Next: npu-emu inspect {shell_word(str(output / 'detector.onnx'))}")
    if common.json:
        reports: dict[str, Any] = {"tiling": tiling, "comparison": comparison, "mended": mended}
        content = {name: report.to_dict() for name, report in reports.items()}
        write_json(
            common.json, document("demo", 1, {"outputs": outputs, "keep_dtype": kept, **content})
        )
    return 0 if tiling.ok and mended.ok else 1


def _show(*blocks: Block) -> None:
    print_blocks(blocks, sys.stdout)
    print(flush=True)
