"""Whole models under force_fp16, with NumPy arrays in and out."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx

import npu_emu as npu
from benchmarks.peer import with_roundings
from benchmarks.timing import Row, duration, medians, row, session
from tests.support.data import data_path
from tests.support.networks import download_minilm, image_input, light_network, token_inputs

Network = tuple[onnx.ModelProto, dict[str, np.ndarray]]


def light(name: str, batch: int = 1) -> Network:
    network = light_network(name, batch)
    return network, image_input(network)


def export_at(variable: str) -> Path | None:
    """The exported model that an environment variable names. Its input lies beside it as .npz."""
    if path := os.environ.get(variable):
        return Path(path)
    print(f"A model is left out: {variable} is not set", file=sys.stderr)
    return None


def networks() -> Iterator[tuple[str, Network]]:
    yield "ResNet-50, batch 1", light("resnet50")
    yield "ResNet-50, batch 8", light("resnet50", 8)
    for title, file in {"UltraFace": "version-RFB-320", "YuNet": "yunet_n_320_320"}.items():
        if folder := data_path("models", title.lower()):
            yield (
                title,
                (onnx.load(folder / f"{file}.onnx"), {"input": np.load(folder / "astronaut.npy")}),
            )
        else:
            print(f"{title} is left out: NPU_EMU_TEST_DATA is not set", file=sys.stderr)
    yield "ShuffleNet", light("shufflenet")
    yield "MiniLM 8x128", (onnx.load(download_minilm()), token_inputs(8, 128))


def further_networks() -> Iterator[tuple[str, Network]]:
    """NPU_EMU_MODELS lists ONNX files, each with its inputs beside it as .npz."""
    for path in map(Path, filter(None, os.environ.get("NPU_EMU_MODELS", "").split(os.pathsep))):
        yield path.stem, (onnx.load(path), dict(np.load(path.with_suffix(".npz"))))


def against_onnxruntime() -> Iterator[Row]:
    """The user's own `jax.jit` has XLA's default options, and the weights as an argument."""
    for title, (network, inputs) in chain(networks(), further_networks()):
        model = npu.load(network)
        ours = partial(model, inputs)
        peer, limit = (
            partial(session(each).run, None, inputs) for each in (with_roundings(network), network)
        )
        for actual, rounded, exact in zip(ours().values(), peer(), limit(), strict=True):
            errors = [np.linalg.norm(y - exact) / np.linalg.norm(exact) for y in (actual, rounded)]
            assert 0 < min(errors) <= max(errors) < 0.02, (title, errors)
        prepared = partial(jax.jit(lambda f, x: f(x)), model.prepare(inputs), inputs)
        applied = partial(jax.jit(model.apply), jax.device_put(model.params), inputs)
        time, theirs, least, *jitted = medians(ours, peer, limit, prepared, applied, seconds=6)
        yield {
            "Model": title,
            "Time": duration(time),
            "Against the peer": f"{time / theirs:.2f}",
            "Against float32": f"{time / least:.2f}",
            "`prepare` under jit, against a call": f"{jitted[0] / time:.2f}",
            "`apply`": f"{jitted[1] / time:.2f}",
        }


def saturation() -> Iterator[Row]:
    for title, (network, inputs) in networks():
        chips = (partial(npu.load(network, soc), inputs) for soc in ("Ascend310P3", "Ascend910B1"))
        saturating, ieee = medians(*chips)
        yield row(f"{title} on a 310P3", saturating, "a 910B1", ieee)


def fusion() -> Iterator[Row]:
    for title, (network, inputs) in networks():
        both = (partial(npu.load(network, fusion=fusion), inputs) for fusion in (True, False))
        fused, unfused = medians(*both)
        yield row(f"{title}, fused", fused, "unfused", unfused)


def slopes_of(model: npu.Model) -> Callable[..., Any]:
    return jax.grad(lambda params, x: sum(y.mean() for y in model.apply(params, x).values()))


def gradient() -> Iterator[Row]:
    network, inputs = light("resnet50", 8)
    model = npu.load(network)
    slopes = jax.jit(slopes_of(model))
    backward, forward = medians(
        lambda: jax.device_get(slopes(model.params, inputs)), partial(model, inputs)
    )
    yield row("Gradient of ResNet-50 in all weights, batch 8", backward, "our forward", forward)
