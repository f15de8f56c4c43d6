"""How much each layer's own error moves the model's outputs, by one backward pass."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from npu_emu.editing.int8.layers import Layer
from npu_emu.errors import NpuEmuError
from npu_emu.runtime import Model
from npu_emu.target.numerics.dtypes import is_float


def by_sensitivity(
    model: Model, layers: Mapping[str, Layer], errors: Mapping[str, float], feeds: Mapping[str, Any]
) -> list[str]:
    """The layers of `errors`, the most harmful first.

    A layer's squared relative error counts as so much noise in its weights. The gradient of a
    random projection of the outputs says what that does. Without one, the error alone decides.
    """
    sources = {name: _source_of(layers[name]) for name in errors}
    weights = {name: x for name, x in model.params.items() if name in sources.values()}
    rng = np.random.default_rng(0)

    def projected(weights: Mapping[str, Any]) -> Any:
        floats = (y for y in model.apply(weights, feeds).values() if is_float(y.dtype))
        return sum(((y * rng.normal(size=y.shape)).sum() for y in floats), 0.0)

    try:
        slopes = jax.grad(projected)(weights)
    except (NpuEmuError, ValueError):  # A size that depends on data, or a loop with no gradient.
        slopes = {}
    gains = {
        name: np.square(slope, dtype=float).sum() * np.square(weights[name], dtype=float).mean()
        for name, slope in slopes.items()
    }
    harms = {name: np.nan_to_num(gains.get(sources[name], 0) * errors[name]) for name in errors}
    return sorted(errors, key=lambda name: (harms[name], errors[name]), reverse=True)


def _source_of(layer: Layer) -> str | None:
    """The stored tensor behind its weights."""
    value = layer.node.inputs[1]
    while value and (node := value.producer()) and node.inputs:
        value = node.inputs[0]
    return value.name if value else None
