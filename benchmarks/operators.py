"""Single operators."""

import sys
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
from onnx import helper

import npu_emu as npu
from benchmarks.timing import CORES, Row, medians, row, session
from npu_emu import ops
from npu_emu.layout import Tensor, pack, unpack
from tests.support.oracle import make_model, normal

FP16 = npu.Numerics()
_SIXTEEN_MB = {
    "NC1HWC0": (8, 64, 128, 128),
    "NC1HWC0_C04": (8, 4, 512, 512),
    "NDC1HWC0": (2, 64, 16, 64, 64),
    "FRACTAL_NZ": (2048, 4096),
    "FRACTAL_ZZ": (2048, 4096),
    "FRACTAL_Z": (1024, 912, 3, 3),
    "FRACTAL_Z_3D": (608, 512, 3, 3, 3),
    "FRACTAL_Z_C04": (42800, 4, 7, 7),
    "C1HWNCoC0": (64, 912, 3, 3),
}


def rotated_inputs(count: int = 1000) -> tuple[np.ndarray, np.ndarray]:
    """Features (1, 128, 128, 256), and RoIs (6, count) with sides of 4 to 28 pixels on them."""
    rng = np.random.default_rng(0)
    centres, sides = rng.uniform(14, 114, (2, count)), rng.uniform(4, 28, (2, count))
    rois = np.vstack([np.zeros(count), centres, sides, rng.uniform(-3, 3, count)])
    return normal(1, 128, 128, 256), rois.astype(np.float32)


def on_host(op: ops.Op, *inputs: np.ndarray | Tensor) -> np.ndarray:
    return np.asarray(op(*inputs, numerics=FP16).data)


def rois() -> Iterator[Row]:
    features, boxes = rotated_inputs()
    planes, (centres, sides) = features.transpose(0, 3, 1, 2).copy(), np.split(boxes[1:5].T, 2, 1)
    corners = np.hstack([centres - sides / 2, centres + sides / 2])
    upright = {"x": planes, "rois": corners, "images": np.zeros(len(corners), np.int64)}
    for title, samples in {"2 samples": 2, "adaptive": 0}.items():
        attributes = {"output_height": 7, "output_width": 7, "sampling_ratio": samples}
        peer = session(
            make_model([helper.make_node("RoiAlign", upright, ["y"], **attributes)], upright)
        )
        ours = partial(on_host, ops.RoiAlignRotatedV2(1.0, samples, 7, 7), features, boxes)
        transpose = ops.RoiAlignRotatedGradV2(1.0, samples, 7, 7)
        back = partial(on_host, transpose, planes, boxes, ours())
        forward, backward, theirs = medians(ours, back, partial(peer.run, None, upright))
        yield row(
            f"RoiAlignRotatedV2, 1,000 RoIs, {title}", forward, "onnxruntime RoiAlign", theirs
        )
        yield row(f"RoiAlignRotatedGradV2, {title}", backward, "our forward", forward)
    yield from _position_sensitive()


def _position_sensitive() -> Iterator[Row]:
    try:
        import torch
        from torchvision.ops import ps_roi_pool
    except ImportError:
        print("PSROIPoolingV2 is left out: torchvision is not installed", file=sys.stderr)
        return
    torch.set_num_threads(CORES)
    maps, rng = normal(1, 1029, 38, 63), np.random.default_rng(0)
    low = rng.uniform(0, (800, 480), (304, 2))
    high = np.minimum(low + rng.uniform(32, 400, (304, 2)), (1007, 607))
    boxes = np.hstack([np.zeros((304, 1)), low, high]).astype(np.float32)
    blocked = pack(maps.astype(np.float16), "NC1HWC0")
    given = Tensor(np.asarray(blocked.data), blocked.desc), boxes.T[None].astype(np.float16)
    ours, theirs = medians(
        partial(on_host, ops.PSROIPoolingV2(1 / 16, 21, 7), *given),
        lambda: ps_roi_pool(torch.from_numpy(maps), torch.from_numpy(boxes), 7, 1 / 16).numpy(),
    )
    yield row("PSROIPoolingV2, 304 RoIs on 1029x38x63", ours, "torchvision ps_roi_pool", theirs)


def layouts() -> Iterator[Row]:
    for format, shape in _SIXTEEN_MB.items():
        yield _round_trip(format, normal(*shape, dtype=np.float16))


def _round_trip(format: str, x: np.ndarray) -> Row:
    packed = pack(x, format)
    blocked = Tensor(np.array(packed.data), packed.desc)
    packing, unpacking, copying = medians(
        lambda: jax.device_get(pack(x, format).data),
        lambda: jax.device_get(unpack(blocked)),
        blocked.data.copy,
        seconds=1.5,
    )
    ratios = {"pack": packing / copying, "unpack": unpacking / copying}
    cells = {f"{name} / copy": f"{ratio:.2f}" for name, ratio in ratios.items()}
    return {"16 MB of fp16 in": format, "NumPy copy": f"{copying * 1e3:.2f} ms"} | cells
