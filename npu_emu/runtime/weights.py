"""A source's weights and scales, and those that a caller gives in their place."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from npu_emu._base.jax_internals import is_traced
from npu_emu.errors import require, require_known
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.frontend.params import find_params, find_statistics
from npu_emu.frontend.scales import Scale, find_scales, with_scales
from npu_emu.frontend.source import Source
from npu_emu.runtime.inputs import conform
from npu_emu.runtime.params import Params
from npu_emu.runtime.straight_through import Unrounded
from npu_emu.target.numerics.dtypes import FLOAT32, is_float


class Weights:
    """`stored` has each weight that may be replaced, running statistics included."""

    def __init__(self, source: Source) -> None:
        self._source, self.stored = source, find_params(source.graph)

    @cached_property
    def trainable(self) -> Params:
        statistics = find_statistics(self._source.graph)
        return Params({n: _as_floats(x) for n, x in self.stored.items() if n not in statistics})

    @cached_property
    def scales(self) -> dict[str, Scale]:
        return find_scales(self._source.graph)

    def conformed(self, params: Any) -> tuple[dict[str, Any], Unrounded]:
        """A caller's weights in their stored dtypes, and the floats that stand behind integers."""
        require(isinstance(params, Mapping), "params takes arrays by name, like model.params")
        require_known("parameter", params, [*self.stored, *self.scales])
        weights, floats = {}, Unrounded({}, {}, {})
        for name, given in params.items():
            scale = self.scales.get(name)
            stored = scale.value if scale else self.stored[name]
            dtype = stored.dtype if is_float(stored.dtype) else FLOAT32
            x = conform("parameter", Declared(name, dtype, stored.shape), given)
            if scale:
                by_node = floats.attributes if scale.is_attribute else floats.operands
                by_node.update((node.name, x) for node in scale.nodes)
            elif dtype != stored.dtype:
                weights[name], floats.weights[name] = x.round().clip(-128, 127).astype(np.int8), x
            else:
                weights[name] = x
        return weights, floats

    def source_with(self, params: Any) -> Source:
        """The source in which these are the stored weights and scales."""
        require(not is_traced(params), "under jax.jit or grad, use model.apply(params, inputs)")
        arrays = {name: np.array(x) for name, x in self.conformed(params)[0].items()}
        for name, array in arrays.items():
            array.flags.writeable = False
            is_sound = np.isfinite(np.asarray(params[name], FLOAT32)) & np.isfinite(array)
            require(
                (is_sound | (array == self.stored[name]) & ~np.isfinite(array)).all(),
                f"parameter {name!r} holds inf or NaN; fp16 gradients need loss scaling",
            )
        scales = {name: np.array(x, FLOAT32) for name, x in params.items() if name in self.scales}
        for name, x in scales.items():
            is_sound = np.isfinite(x) & (np.sign(x) == np.sign(self.scales[name].value))
            require(is_sound.all(), f"scale {name!r} is not finite, or has changed its sign")
        return with_scales(self._source.with_weights(arrays), scales)


def _as_floats(weight: np.ndarray) -> np.ndarray:
    if is_float(weight.dtype):
        return weight
    steps = weight.astype(FLOAT32)
    steps.flags.writeable = False
    return steps
