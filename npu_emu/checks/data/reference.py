"""Every node's outputs, as the reference files of Huawei's comparison tools."""

import time
from typing import Any

from npu_emu._base.reporting.progress import track
from npu_emu._base.storage import PathLike, file_stems, staged_folder
from npu_emu.checks.data.arrays import write_npy
from npu_emu.compiler.passes.fusion import group_kernels
from npu_emu.layout.tensor import to_numpy
from npu_emu.runtime import Model
from npu_emu.runtime.stepping import Stepper


def write_reference(model: Model, inputs: Any, folder: PathLike) -> list[str]:
    """Write <node>.<output>.<timestamp>.npy, in ONNX layouts; gives the files' names."""
    stepper, files = Stepper(model.compiler, model.compiler.feeds(inputs)), []
    nodes = [node for node in stepper.graph.nodes if not node.inserted]
    stems = file_stems(
        (name for node in nodes for name in node.origins), unsafe=r'[ ./\\<>:"|?*\x00-\x1f]'
    )
    kernels = group_kernels(stepper.graph, model.compiler.options.target).nodes
    dumped = {held for node in kernels for held in node.onnx_outputs if held}
    started = time.time_ns() // 1000
    with staged_folder(folder) as scratch:
        for at, step in enumerate(track(stepper.steps(), "Writing tensors", len(nodes))):
            for held, tensor in zip(step.node.onnx_outputs, step.outputs):
                if held and held in dumped:
                    files.append(f"{stems[held.node]}.{held.output}.{started + at}.npy")
                    write_npy(scratch / files[-1], to_numpy(tensor))
    return files
