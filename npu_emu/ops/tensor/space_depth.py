"""SpaceToDepth and DepthToSpace, which move the blocks and lanes of NC1HWC0 without unpacking."""

from dataclasses import dataclass

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.cuttable import TileOp
from npu_emu.ops.core.images import as_image, axis_of, extent, resized
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs
from npu_emu.slicing import Cut
from npu_emu.slicing.cuts import Range
from npu_emu.slicing.windows import scale_range
from npu_emu.target.numerics import Numerics


class _Shuffle(Op):
    """For b = `block_size`, element (c, h * b + i, w * b + j) in space is (k, h, w) in depth.

    k is (i * b + j) * C + c in `mode` DCR, and (c * b + i) * b + j in CRD, PyTorch's order.
    `data_format` names the axes of an ND input; a Tensor's own origin format comes first.
    """

    block_size: int
    mode: str
    data_format: str

    linear = moves_data = True

    def validate(self) -> None:
        require(
            isinstance(self.block_size, int) and self.block_size > 0,
            f"block_size must be a positive integer, not {self.block_size}",
        )
        require(self.mode in ("DCR", "CRD"), f"mode is DCR or CRD, not {self.mode!r}")
        require(
            self.data_format in ("NCHW", "NHWC"),
            f"data_format is NCHW or NHWC, not {self.data_format!r}",
        )

    def layouts(self, x: TensorDesc) -> Descs:
        require(x.rank == 4, f"it takes a tensor of rank 4, not shape {x.origin_shape}")
        return (as_image(x, self.data_format),)

    def cuts(self, x: TensorDesc) -> list[Cut]:
        return free_cuts(axis_of(x, letter) for letter in "NHW")

    def _factor(self, cut: Cut, x: TensorDesc) -> int:
        return 1 if cut.inputs[0] == (axis_of(x, "N"),) else self.block_size


@dataclass(frozen=True)
class SpaceToDepth(_Shuffle):
    """Move square blocks of pixels into channels.

    x (N, C, H, W) gives y (N, C * b^2, H / b, W / b), for b = `block_size`:

        y[n, k, h, w] = x[n, c, h * b + i, w * b + j]

    k is `(i * b + j) * C + c` in `mode` DCR, and `(c * b + i) * b + j` in CRD, PyTorch's order.
    An ND array is read as `data_format`.
    """

    block_size: int
    data_format: str = "NHWC"
    mode: str = "DCR"

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        desc, b = self._result(x.desc), self.block_size
        chex.assert_rank(x.data, 5)
        (n, blocks, _, _, lanes), (height, width) = x.desc.shape, desc.shape[2:4]
        cells = x.data.reshape(n, blocks, height, b, width, b, lanes)
        if self.mode == "CRD":  # Each block of x gives b^2 consecutive blocks.
            runs = cells.transpose(0, 1, 2, 4, 6, 3, 5)
            y = jnp.moveaxis(runs.reshape(n, blocks, height, width, b * b, lanes), 4, 2)
        elif not x.desc.padding:  # Whole blocks move.
            y = cells.transpose(0, 3, 5, 1, 2, 4, 6)
        else:  # Each lane gathers its own channel; those in the padding wrap around.
            depths = np.arange(desc.shape[1] * lanes, dtype=np.int32).reshape(-1, lanes)
            cell, channel = np.divmod(depths % extent(desc, "C"), extent(x.desc, "C"))
            (block, lane), (i, j) = np.divmod(channel, lanes), np.divmod(cell, b)
            return Tensor.like(desc, cells[:, block, :, i, :, j, lane].transpose(2, 0, 3, 4, 1))
        y = y.reshape(n, blocks * b * b, height, width, lanes)
        return Tensor.like(desc, y[:, : desc.shape[1]])

    def _result(self, x: TensorDesc) -> TensorDesc:
        (channels, height, width), b = (extent(x, letter) for letter in "CHW"), self.block_size
        require(height % b == width % b == 0, f"{b} does not divide H = {height} and W = {width}")
        return resized(x, C=channels * b * b, H=height // b, W=width // b)

    def tile(self, cut: Cut, span: Range, inputs: tuple[TensorDesc, ...]) -> TileOp:
        return TileOp(self, {0: scale_range(span, 1, self._factor(cut, inputs[0]))})


@dataclass(frozen=True)
class DepthToSpace(_Shuffle):
    """Move channels into square blocks of pixels. It is SpaceToDepth's inverse and gradient.

    x (N, C * b^2, H, W) gives y (N, C, H * b, W * b), for b = `block_size`.
    """

    block_size: int
    mode: str = "DCR"
    data_format: str = "NHWC"

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        desc, b = self._result(x.desc), self.block_size
        chex.assert_rank(x.data, 5)
        (n, given, height, width, lanes), blocks = x.desc.shape, desc.shape[1]
        if self.mode == "CRD":  # Each run of b^2 consecutive blocks of x gives one block.
            whole = jnp.pad(x.data, [(0, 0), (0, blocks * b * b - given), (0, 0), (0, 0), (0, 0)])
            runs = jnp.moveaxis(whole.reshape(n, blocks, b * b, height, width, lanes), 2, 4)
            y = runs.reshape(n, blocks, height, width, lanes, b, b).transpose(0, 1, 2, 5, 3, 6, 4)
        elif not desc.padding:  # Whole blocks move.
            y = x.data.reshape(n, b, b, blocks, height, width, lanes).transpose(0, 3, 4, 1, 5, 2, 6)
        else:  # The channels of a cell start in the middle of a block.
            channels = extent(desc, "C")
            cells = [_channels_from(x.data, cell * channels, blocks) for cell in range(b * b)]
            y = jnp.stack(cells, 4).reshape(n, blocks, height, width, b, b, lanes).swapaxes(3, 4)
        return Tensor.like(desc, y.reshape(desc.shape))

    def _result(self, x: TensorDesc) -> TensorDesc:
        (depth, height, width), b = (extent(x, letter) for letter in "CHW"), self.block_size
        require(depth % b**2 == 0, f"{b}^2 = {b**2} does not divide the {depth} channels")
        return resized(x, C=depth // b**2, H=height * b, W=width * b)

    def grain(self, cut: Cut, inputs: tuple[TensorDesc, ...]) -> int:
        return self._factor(cut, inputs[0])

    def tile(self, cut: Cut, span: Range, inputs: tuple[TensorDesc, ...]) -> TileOp:
        return TileOp(self, {0: scale_range(span, self._factor(cut, inputs[0]), 1)})


def _channels_from(data: Array, first: int, blocks: int) -> Array:
    """`blocks` blocks of NC1HWC0 data, shifted so that channel `first` comes to lane 0."""
    block, lane = divmod(first, data.shape[-1])
    missing = max(block + blocks + 1 - data.shape[1], 0)
    data = jnp.pad(data, [(0, 0), (0, missing), (0, 0), (0, 0), (0, 0)])
    own, following = (data[:, start : start + blocks] for start in (block, block + 1))
    return jnp.concatenate([own[..., lane:], following[..., :lane]], -1)
