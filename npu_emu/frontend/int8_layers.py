"""The standard nodes between a deploy model's AscendQuant and its AscendDequant.

The file does not say that such a layer subtracts the offset of its data, nor on which axis its
result has its channels. Both facts follow the tensors from node to node while they are parsed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npu_emu import ops
from npu_emu.compiler.graph import Value
from npu_emu.errors import NpuEmuError, require, warn
from npu_emu.frontend.emitter import Emitter, NodeContext
from npu_emu.ops.cube.conv_transpose import Conv3DTranspose
from npu_emu.ops.cube.int8 import QuantBatchMatmul, QuantConv2D, QuantConv2DTranspose
from npu_emu.ops.cube.matmul import GemmV2
from npu_emu.ops.nn.int8_pooling import QuantSumPool

_KEEP_THE_OFFSET = """
    Concat DepthToSpace Expand Flatten Gather GlobalMaxPool Identity MaxPool Reshape Slice
    SpaceToDepth Split Squeeze Tile Transpose Unsqueeze
"""


@dataclass(frozen=True)
class Steps:
    """8-bit data in which `offset` stands for 0. If that is None, `obstacle` says why."""

    offset: float | None
    obstacle: str = ""


@dataclass(frozen=True, eq=False)
class Sums:
    """The int32 result of a layer. `areas` divides those of a pooling, to give means."""

    channel_axis: int | None
    areas: np.ndarray | None = None


Meaning = Steps | Sums


def pass_on_meanings(context: NodeContext, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    """Say what the integers mean that a node makes of quantised ones, unless its parser has."""
    meanings, node = context.meanings, context.node
    for y in outputs:
        if not isinstance(y, Value) or y.name in meanings:
            continue
        alike = [x for x in inputs if isinstance(x, Value) and x.dtype == y.dtype]
        known = {meanings[x.name]: x for x in alike if x.name in meanings}
        if not known:
            continue
        meaning, x = next(iter(known.items()))
        if isinstance(meaning, Sums):
            keeps_axes = node.op_type in ("Add", "Identity") and x.shape == y.shape
            require(
                meaning.areas is None or node.op_type == "Identity",
                "the sums of an int8 pooling must go straight to AscendDequant or AscendRequant",
            )
            meanings[y.name] = meaning if keeps_axes else Sums(None)
        elif node.op_type not in _KEEP_THE_OFFSET.split():
            meanings[y.name] = Steps(None, f"{node} lies between it and its AscendQuant")
        elif len(known) > 1:
            meanings[y.name] = Steps(None, f"{node} joins data of several offsets")
        else:
            meanings[y.name] = meaning


class Int8Emitter(Emitter):
    """Lets a layer's usual parser run, and emits the integer operator in place of the float one."""

    def emit(self, op: ops.Op, *inputs: Value | None) -> Any:
        if op.moves_data:
            return self._moved(super().emit(op, *inputs), inputs[0])
        x, *others = inputs
        assert x is not None
        if isinstance(op, ops.AvgPoolV2 | ops.ReduceMean):
            return self._pooling(op, x)
        w, bias = (*others, None)[:2]
        require(w and w.dtype == np.int8, f"its data is int8, but its weights are {w and w.dtype}")
        if bias:
            require(bias.dtype == np.int32, f"its data is int8, but its bias is {bias.dtype}")
        assert w is not None
        offset, axis = self.constant(self._offset(x), np.int8), 1
        of_w = self.constant(self._offset(w), np.int8) if w.name in self.context.meanings else None
        if isinstance(op, ops.Conv2D | ops.Conv3D):
            y = super().emit(QuantConv2D(*op.geometry), x, w, bias, offset, of_w)
        elif isinstance(op, ops.Conv2DTranspose | Conv3DTranspose):
            require(not of_w, "its weights come from AscendQuant, but must be stored as int8")
            y = super().emit(QuantConv2DTranspose(op.input_size, *op.geometry), x, w, bias, offset)
        else:
            require(not isinstance(op, GemmV2), "on int8 data, its alpha and beta must be 1")
            assert isinstance(op, ops.MatMulV2 | ops.BatchMatMulV2)
            y, axis = super().emit(QuantBatchMatmul(*op.transposed), x, w, offset, of_w), -1
            y = super().emit(ops.Add(), y, bias) if bias else y
        self.context.meanings[y.name] = Sums(axis)
        return y

    def _moved(self, y: Value, x: Value | None) -> Value:
        if x and x.name in self.context.meanings:
            self.context.meanings[y.name] = self.context.meanings[x.name]
        return y

    def _pooling(self, op: ops.AvgPoolV2 | ops.ReduceMean, x: Value) -> Value:
        if isinstance(op, ops.ReduceMean):
            ksize = (1,) * max(2, 6 - x.rank) + x.shape[2:]
            pads, format = (0, 0) * (len(ksize) - 2), "NCDHW" if x.rank == 5 else "NCHW"
            op = ops.AvgPoolV2(ksize, (1,) * len(ksize), pads, data_format=format)
        pool = QuantSumPool(*op.geometry, offset_x=self._offset(x))
        y = super().emit(pool, x)
        self.context.meanings[y.name] = Sums(1, pool.areas(x.desc, exclusive=op.exclusive))
        return y

    def _offset(self, x: Value) -> int:
        meaning = self.context.meanings.get(x.name)
        if not isinstance(meaning, Steps):
            message = f"no AscendQuant feeds {self.context.node}, so its data's offset counts as 0"
            warn(message)
            return 0
        if meaning.offset is None:
            raise NpuEmuError(f"the offset of its int8 data is unknown: {meaning.obstacle}")
        require(
            meaning.offset in range(-128, 128),
            f"its data has the offset {meaning.offset:g}, which is not an int8",
        )
        return int(meaning.offset)
